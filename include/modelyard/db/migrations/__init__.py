"""Bring a database up to this release's schema. Revisions are numbered, and only go up."""

from pathlib import Path

import sqlalchemy as sa

from modelyard.errors import NonRetryableError

VERSION_TABLE = "modelyard_version"  # Not Alembic's default, which Airflow's own schema uses.
_FOLDER = Path(__file__).parent
HEAD = max(path.name[1:5] for path in (_FOLDER / "versions").glob("v*.py"))


def is_current(connection: sa.Connection) -> bool:
    """Answers without importing Alembic, since every task asks."""
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return False
    found: str = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}")) or ""
    if found > HEAD:
        raise NonRetryableError(
            f"The database was written by a newer Modelyard (schema {found}; this one knows {HEAD}). "
            "Upgrade Modelyard."
        )
    return found == HEAD


def upgrade(connection: sa.Connection) -> None:
    """Under a lock. Whoever had it before us may have done the work, or have been a newer release."""
    if is_current(connection):
        return
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    command.upgrade(config, "head")
