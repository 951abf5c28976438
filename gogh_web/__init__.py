"""The Django project: state, API, pages and background work around the core."""
