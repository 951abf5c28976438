"""What an admin bills from: periods, a project's bill, reports as CSV, and tariffs as typed."""
