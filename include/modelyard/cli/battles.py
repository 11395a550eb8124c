"""`modelyard battles import`."""

from dataclasses import asdict
from typing import Annotated

import typer

from modelyard.cli.connection import installation_with_records
from modelyard.cli.output import Json, console, print_json
from modelyard.cli.ratings import BattlesFile, warn_of_groups

battles = typer.Typer(help="Battles from outside Modelyard.", no_args_is_help=True)


@battles.command("import")
def import_file(
    file: BattlesFile,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check and count, and store nothing.")] = False,
    as_new: Annotated[
        bool,
        typer.Option(
            "--as-new", help="Store a file that only resembles an earlier one. An equal one needs battle_id."
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Store a file of battles between submissions, and rate again. Importing it twice adds nothing."""
    from modelyard.ranking.battles import submission_ids
    from modelyard.ranking.files.reader import read_battles
    from modelyard.ranking.imports import import_battles
    from modelyard.ranking.ratings.stored import rate_all

    installation = installation_with_records()
    found = read_battles(file, known=submission_ids(installation.database))
    imported = import_battles(
        installation.database, found, installation.settings.ratings, as_new=as_new, dry_run=dry_run
    )
    if not dry_run:
        warn_of_groups(len(rate_all(installation.database, installation.settings.ratings).groups))
    if as_json:
        print_json(asdict(imported))
    else:
        added = "that would be added" if dry_run else "added"
        console.print(f"Battles {added}: {imported.added:,}. Already stored: {imported.already_stored:,}.")
