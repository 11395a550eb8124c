"""`modelyard ab-test add`, `list` and `end`."""

from typing import Annotated, Any

import typer

from modelyard.cli.connection import AirflowUrl, api_to_act_on
from modelyard.cli.output import Json, print_change, print_list
from modelyard.lifecycle.requests import AbTest, check_name
from modelyard.submissions.figures import moment
from modelyard.typed import parse

ab_test = typer.Typer(help="The queue of A/B tests, which protect their models.", no_args_is_help=True)

TestName = Annotated[str, typer.Argument(help="The test's name.")]


@ab_test.command("add")
def add(
    name: TestName,
    submissions: Annotated[list[str], typer.Argument(metavar="ID...", help="Two submissions or more.")],
    hours: Annotated[float, typer.Option(help="How long it runs, from its start.")],
    deactivate: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Deactivate this one at the end. May be repeated.")
    ] = None,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Queue a test. It starts once all of its models serve and a place is free."""
    test = parse(
        AbTest, name=check_name(name), submissions=submissions, hours=hours, deactivate=deactivate or []
    )
    with api_to_act_on(url) as api:
        print_change(api.call("POST", "ab-tests", body=test), _line, as_json)


@ab_test.command("end")
def end(name: TestName, url: AirflowUrl = None, as_json: Json = False) -> None:
    """End a test now, or take it out of the queue."""
    with api_to_act_on(url) as api:
        print_change(api.call("POST", "ab-tests", check_name(name), "end"), _line, as_json)


@ab_test.command("list")
def list_tests(url: AirflowUrl = None, as_json: Json = False) -> None:
    """List the tests, newest first."""
    with api_to_act_on(url) as api:
        found = api.read_all("ab-tests", "ab_tests")["ab_tests"]
    hint = "No A/B tests yet. Try `modelyard ab-test add NAME ID ID --hours 24`."
    print_list(found, _line, as_json, if_empty=hint)


def _line(test: dict[str, Any]) -> str:
    since = moment(test["ended_at"] or test["started_at"] or test["added_at"])
    models = ", ".join(test["submissions"])
    return f"{test['name']} ({models}; {test['hours']:g} h) is {test['state']} since {since}. {test['note']}"
