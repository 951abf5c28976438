"""The model that a new site serves, and how it is trained on public measurements."""
