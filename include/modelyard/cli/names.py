"""`modelyard promote`, `rollback`, `unpromote` and `names`."""

from typing import Annotated, Any

import typer

from modelyard.cli.connection import AirflowUrl, api_to_act_on
from modelyard.cli.output import Json, console, print_change, print_json, print_list
from modelyard.cli.records import SubmissionId
from modelyard.lifecycle.requests import Promotion, check_name
from modelyard.typed import parse

_ABOUT_NAME = "What applications give the gateway as their model."
Name = Annotated[str, typer.Argument(help=_ABOUT_NAME)]


def promote(
    submission_id: SubmissionId,
    name: Annotated[str, typer.Option("--as", metavar="NAME", help=_ABOUT_NAME)],
    force: Annotated[bool, typer.Option("--force", help="Even if its evaluation failed.")] = False,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Point a stable name in the gateway at a serving submission, and protect it."""
    promotion = parse(Promotion, submission_id=submission_id, force=force).model_dump(exclude_defaults=True)
    with api_to_act_on(url) as api:
        print_change(api.call("PUT", "names", check_name(name), body=promotion), _line, as_json)


def rollback(name: Name, url: AirflowUrl = None, as_json: Json = False) -> None:
    """Point a name back at the submission that it had before its last promotion."""
    with api_to_act_on(url) as api:
        print_change(api.call("POST", "names", check_name(name), "rollback"), _line, as_json)


def unpromote(name: Name, url: AirflowUrl = None, as_json: Json = False) -> None:
    """Remove a name from the gateway."""
    with api_to_act_on(url) as api:
        answer = api.call("DELETE", "names", check_name(name))
    if as_json:
        print_json(answer)
    else:
        console.print(f"Removed {name}." if answer["changed"] else f"No model is promoted as {name}.")


def list_names(url: AirflowUrl = None, as_json: Json = False) -> None:
    """List the promoted names."""
    with api_to_act_on(url) as api:
        found = api.read_all("names", "names")["names"]
    print_list(found, _line, as_json, if_empty="No names yet. Try `modelyard promote ID --as NAME`.")


def _line(name: dict[str, Any]) -> str:
    before = f" A rollback goes to {name['previous_id']}." if name["previous_id"] else ""
    warning = f" Warning: {why}" if (why := name.get("below_minimum")) else ""
    return f"{name['name']} points at {name['submission_id']}.{before}{warning}"
