"""The stored Catalog, the networks trained from it and their forecasts."""
