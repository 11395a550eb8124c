"""`modelyard migrate`."""

from dataclasses import asdict

from modelyard.cli.output import Json, console, print_json
from modelyard.connections import Connections
from modelyard.settings.schema import load_settings


def migrate(as_json: Json = False) -> None:
    """Upgrade the database to this release. Back it up first: older releases cannot use it afterwards."""
    from modelyard.upgrade import upgrade

    settings = load_settings()
    done = upgrade(settings, Connections(settings))
    if as_json:
        print_json(asdict(done))
    elif done.changed:
        console.print(
            f"Migrated {done.database} from schema {done.previous_schema or 'none'} to {done.schema}."
        )
    else:
        console.print(f"{done.database} already has schema {done.schema}.")
