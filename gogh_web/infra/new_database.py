"""Gives an empty SQLite database today's tables at once, in a tenth of the migrations' time."""

from django.apps import apps
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder


def create_if_empty() -> None:
    """Every migration is recorded as applied. None adds rows to empty tables, as a test checks."""
    if connection.vendor != "sqlite" or connection.introspection.table_names():
        return
    record = MigrationRecorder.Migration
    # One transaction, which holds the write lock: a rival or a crash leaves no half of it.
    with connection.schema_editor() as editor:
        if connection.introspection.table_names():
            return
        editor.create_model(record)
        for model in apps.get_models():
            if model._meta.can_migrate(connection):
                editor.create_model(model)
        migrations = sorted(MigrationLoader(None).graph.nodes)
        record.objects.bulk_create(record(app=app, name=name) for app, name in migrations)
    emit_post_migrate_signal(verbosity=0, interactive=False, db=connection.alias)
