"""The longest names that a Catalog file may hold, so that every row fits the database."""

MAX_MODEL_LENGTH = 200
MAX_UNIT_LENGTH = 32
MAX_PROJECT_LENGTH = 64
