"""Users, projects and the secrets that prove who someone is."""
