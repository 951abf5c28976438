"""What every app builds on. It knows no model."""
