"""`modelyard promote`, `rollback`, `unpromote` and `names`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from modelyard.cli.connection import AirflowUrl, ask, ask_for_all, route
from modelyard.cli.output import Json, console, print_change, print_json, print_list
from modelyard.cli.records import SubmissionId
from modelyard.lifecycle.requests import Promotion, check_name, parse

if TYPE_CHECKING:
    from modelyard.installation import Installation

_ABOUT_NAME = "What applications give the gateway as their model."
Name = Annotated[str, typer.Argument(help=_ABOUT_NAME)]


def promote(
    submission_id: SubmissionId,
    name: Annotated[str, typer.Option("--as", metavar="NAME", help=_ABOUT_NAME)],
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Point a stable name in the gateway at a serving submission, and protect it."""
    wish = parse(Promotion, submission_id=submission_id)

    def here(installation: "Installation") -> object:
        from modelyard.lifecycle import names

        return names.promote(installation.database, name, wish.submission_id, installation.settings.lifecycle)

    print_change(ask(url, "PUT", route("names", check_name(name)), here, wish), _line, as_json)


def rollback(name: Name, url: AirflowUrl = None, as_json: Json = False) -> None:
    """Point a name back at the submission that it had before its last promotion."""

    def here(installation: "Installation") -> object:
        from modelyard.lifecycle import names

        return names.roll_back(installation.database, name, installation.settings.lifecycle)

    print_change(ask(url, "POST", route("names", check_name(name), "rollback"), here), _line, as_json)


def unpromote(name: Name, url: AirflowUrl = None, as_json: Json = False) -> None:
    """Remove a name from the gateway."""

    def here(installation: "Installation") -> object:
        from modelyard.lifecycle import names

        return names.unpromote(installation.database, name, installation.settings.lifecycle)

    answer = ask(url, "DELETE", route("names", check_name(name)), here)
    if as_json:
        print_json(answer)
    else:
        console.print(f"Removed {name}." if answer["changed"] else f"No model is promoted as {name}.")


def list_names(url: AirflowUrl = None, as_json: Json = False) -> None:
    """List the promoted names."""

    def here(installation: "Installation") -> object:
        from modelyard.lifecycle import names

        return names.page(installation.database)

    found = ask_for_all(url, route("names"), "names", here)
    print_list(found, _line, as_json, if_empty="No names yet. Try `modelyard promote ID --as NAME`.")


def _line(name: dict[str, Any]) -> str:
    before = f" A rollback goes to {name['previous_id']}." if name["previous_id"] else ""
    return f"{name['name']} points at {name['submission_id']}.{before}"
