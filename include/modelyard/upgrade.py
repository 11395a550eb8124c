"""Bring what an installation has stored up to this release."""

import contextlib
from dataclasses import dataclass
from typing import TYPE_CHECKING

from modelyard.db import migrations
from modelyard.db.database import Database

if TYPE_CHECKING:
    from modelyard.installation import Installation


@dataclass(frozen=True)
class Upgrade:
    database: str
    previous_schema: str | None
    """None if the database was empty."""
    schema: str
    changed: bool


def upgrade(installation: "Installation") -> Upgrade:
    """The only way that a schema is migrated. Every start repeats it, so each step must be safe to repeat."""
    with contextlib.closing(Database(installation.settings.database_url, check=False)) as database:
        previous = database.migrate()
    return Upgrade(database.name, previous, migrations.HEAD, changed=previous != migrations.HEAD)


def open_database(installation: "Installation") -> Database:
    """SQLite belongs to one machine, so it upgrades by itself. An older release may still use PostgreSQL."""
    url = installation.settings.database_url
    try:
        return Database(url)
    except migrations.OlderSchema:
        if not url.startswith("sqlite"):
            raise
    upgrade(installation)
    return installation.database
