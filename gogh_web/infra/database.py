"""Opens the site's database, with this release's tables."""

from django.apps import apps
from django.core.management import call_command
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from gogh_web.infra import home, release
from scheduler.errors import InputError


def open_database(*, may_migrate: bool) -> None:
    """The embedded database migrates itself. A shared one waits for its admin to do that."""
    home.prepare()
    if may_migrate:
        create_if_empty()
    executor = MigrationExecutor(connection)
    if unknown := release.unknown_migration(executor.loader, executor.loader.applied_migrations):
        raise InputError(f"a newer release has migrated this database ({unknown}): upgrade GOGH")
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        if not may_migrate:
            raise InputError("the database is not up to date: run `gogh-server migrate`")
        call_command("migrate", verbosity=0, skip_checks=True)


def create_if_empty() -> None:
    """Give an empty SQLite database its tables at once, in a tenth of the migrations' time.

    Every migration is recorded as applied. None adds rows to empty tables, as a test checks.
    """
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
