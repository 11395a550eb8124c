"""Bring what an installation has stored up to this release."""

import contextlib
import logging
from dataclasses import dataclass

from modelyard.artifacts.files import add_missing_marks
from modelyard.connections import Connections
from modelyard.costs.meter import Meter
from modelyard.db import migrations
from modelyard.db.database import Database
from modelyard.db.reserve import keep_reserve
from modelyard.errors import ModelyardError
from modelyard.lifecycle.gpu_queue import fix_default_replicas
from modelyard.services import uses
from modelyard.settings.schema import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Upgrade:
    database: str
    previous_schema: str | None
    """None if the database was empty."""
    schema: str
    changed: bool


def upgrade(settings: Settings, connections: Connections) -> Upgrade:
    """The only way that a schema is migrated. Every start repeats it, so each step must be safe to repeat."""
    with contextlib.closing(Database(settings.database_url, check=False)) as database:
        previous = database.migrate()
        keep_reserve(settings.database_url)
        fix_default_replicas(database, settings)
        _start_metering(database, settings)
        try:
            add_missing_marks(database, connections, settings.mirror_url)
        except (ModelyardError, OSError) as error:
            log.warning(
                "Cannot mark this installation's files as in use. The reaper will try again. %s", error
            )
    return Upgrade(database.name, previous, migrations.HEAD, changed=previous != migrations.HEAD)


def _start_metering(database: Database, settings: Settings) -> None:
    """The services that an earlier release started count from the upgrade on."""
    meter = Meter(database, settings)
    for name in {use.service_name for use in uses.active(database)}:
        if not meter.has_seen(name) and (spec := uses.wanted_spec(database, name)):
            meter.service_runs(spec)


def open_database(settings: Settings, connections: Connections) -> Database:
    """SQLite belongs to one machine, so it upgrades by itself. An older release may still use PostgreSQL."""
    url = settings.database_url
    try:
        return Database(url)
    except migrations.OlderSchema:
        if not url.startswith("sqlite"):
            raise
    upgrade(settings, connections)
    return Database(url)
