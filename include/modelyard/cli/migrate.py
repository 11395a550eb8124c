"""`modelyard migrate`."""

from dataclasses import asdict

from modelyard.cli.output import Json, console, print_json


def migrate(as_json: Json = False) -> None:
    """Upgrade the database to this release. Back it up first: older releases cannot use it afterwards."""
    from modelyard.installation import Installation
    from modelyard.upgrade import upgrade

    done = upgrade(Installation.load())
    if as_json:
        print_json(asdict(done))
    elif done.changed:
        console.print(
            f"Migrated {done.database} from schema {done.previous_schema or 'none'} to {done.schema}."
        )
    else:
        console.print(f"{done.database} already has schema {done.schema}.")
