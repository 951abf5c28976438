"""What users and admins do, where that crosses apps. The API, pages and commands share it."""
