"""What an admin bills from: periods, a project's bill, energy by price band, and reports as CSV."""
