"""The Catalog's rows, digested into features."""
