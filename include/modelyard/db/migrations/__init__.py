"""The schema's version, and its migrations. Revisions are numbered, and only go up."""

from pathlib import Path

import sqlalchemy as sa

from modelyard.errors import ModelyardError, NonRetryableError

VERSION_TABLE = "modelyard_version"  # Not Alembic's default, which Airflow's own schema uses.
_FOLDER = Path(__file__).parent
HEAD = max(path.name[1:5] for path in (_FOLDER / "versions").glob("v*.py"))


class SchemaMismatch(ModelyardError):
    """The database belongs to another release."""


class OlderSchema(SchemaMismatch):
    """Tasks retry it, since a starting scheduler may be migrating."""

    def __init__(self, found: str) -> None:
        super().__init__(
            f"The database is that of an older Modelyard (schema {found}; this one needs {HEAD}). "
            "Use that release here, or upgrade the whole installation: back the database up, "
            "then restart Airflow's scheduler on this release or run `modelyard migrate`."
        )


class NewerSchema(SchemaMismatch, NonRetryableError):
    def __init__(self, found: str) -> None:
        super().__init__(
            f"The database was written by a newer Modelyard (schema {found}; this one knows {HEAD}). "
            "Upgrade Modelyard."
        )


def version(connection: sa.Connection) -> str | None:
    """None for an empty database. It does not import Alembic, since every task asks."""
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found and found > HEAD:
        raise NewerSchema(found)
    return found


def upgrade(connection: sa.Connection, *, only_if_empty: bool = False) -> str | None:
    """Return the version before. The caller holds a lock, whose last holder may have been any release."""
    if (found := version(connection)) == HEAD:
        return found
    if found and only_if_empty:
        raise OlderSchema(found)
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
    return found
