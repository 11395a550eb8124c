"""`modelyard battles import`."""

from typing import Annotated

import typer

from modelyard.cli.connection import AirflowUrl, api_with_records
from modelyard.cli.output import Json, console, print_json
from modelyard.cli.ratings import BattlesFile, warn_of_groups

battles = typer.Typer(help="Battles from outside Modelyard.", no_args_is_help=True)


@battles.command("import")
def import_file(
    file: BattlesFile,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and count, and store nothing.")] = False,
    as_new: Annotated[
        bool, typer.Option("--as-new", help="Store battles that cannot be told from earlier imports.")
    ] = False,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Store a file of battles between submissions, and rate again. Importing it twice adds nothing."""
    with api_with_records(url) as api:
        imported = api.upload("/api/battles/import", file, dry_run=dry_run, as_new=as_new)
    warn_of_groups(imported.pop("rating_groups") or 0)
    if as_json:
        print_json(imported)
    else:
        added = "that would be added" if dry_run else "added"
        console.print(
            f"Battles {added}: {imported['added']:,}. Already stored: {imported['already_stored']:,}."
        )
