"""Background work, run by Celery or by a local worker."""
