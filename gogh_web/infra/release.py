"""Which release of GOGH this is, and what is from a later one."""

from collections.abc import Iterable

from django.db.migrations.loader import MigrationLoader


def version() -> str:
    from importlib import metadata  # slow to load, and seldom needed

    try:
        return metadata.version("gogh-server")
    except metadata.PackageNotFoundError:
        return "unknown"


def unknown_migration(loader: MigrationLoader, migrations: Iterable[tuple[str, str]]) -> str:
    """The first of them that this release does not have, or empty."""
    unknown = sorted(set(migrations) - set(loader.graph.nodes))
    return ".".join(unknown[0]) if unknown else ""
