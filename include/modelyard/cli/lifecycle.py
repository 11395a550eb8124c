"""`modelyard lifecycle`."""

from typing import Annotated

import typer

from modelyard.cli.connection import AirflowUrl, api_to_act_on
from modelyard.cli.output import Json, print_list


def lifecycle(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the steps, and take none.")] = False,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Rate, deactivate and tear down now, as modelyard_lifecycle does on its schedule."""

    def line(step: dict[str, str]) -> str:
        action = ("would " if dry_run else "") + step["action"].replace("_", " ")
        return f"{action} {step['subject']}: {step['reason']}"

    with api_to_act_on(url) as api:
        print_list(api.run_lifecycle(dry_run=dry_run), line, as_json, if_empty="There is nothing to do.")
