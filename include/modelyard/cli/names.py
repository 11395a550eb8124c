"""`modelyard promote`, `rollback`, `unpromote` and `names`."""

from typing import Annotated, Any

import typer

from modelyard.canaries.figures import Comparison, describe
from modelyard.canaries.shares import percent
from modelyard.cli.api import Api
from modelyard.cli.connection import AirflowUrl, api_to_act_on
from modelyard.cli.operations import Wait
from modelyard.cli.output import (
    Json,
    console,
    print_change,
    print_json,
    print_list,
    printable,
    progress,
    warn,
)
from modelyard.cli.records import SubmissionId
from modelyard.errors import ModelyardError
from modelyard.lifecycle.requests import Action, Promotion, check_name
from modelyard.submissions.figures import moment
from modelyard.typed import parse

_ABOUT_NAME = "What applications give the gateway as their model."
Name = Annotated[str, typer.Argument(help=_ABOUT_NAME)]


def promote(
    submission_id: SubmissionId,
    name: Annotated[str, typer.Option("--as", metavar="NAME", help=_ABOUT_NAME)],
    share: Annotated[
        str | None, typer.Option(metavar="10%", help="Only this share of the traffic, as a canary.")
    ] = None,
    auto: Annotated[
        bool, typer.Option("--auto", help="A canary that climbs to 100% while it holds up.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Even if it failed its evaluation, or as a canary.")
    ] = False,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """Give a serving submission a stable name's traffic in the gateway, and protect it."""
    given = {"submission_id": submission_id, "share": share, "auto": auto, "force": force}
    promotion = parse(Promotion, **given).model_dump(exclude_defaults=True)
    if share:  # As typed, since the number 1 would be refused as ambiguous.
        promotion["share"] = share
    with api_to_act_on(url) as api:
        answer = api.call("PUT", "names", check_name(name), body=promotion)
    print_change(answer, _line, as_json)
    if overrode := answer.get("overrode"):
        warn(f"--force overrode this: {printable(overrode)}")


def rollback(name: Name, wait: Wait = True, url: AirflowUrl = None, as_json: Json = False) -> None:
    """End a name's canary, or point it back at its previous model, which is redeployed if it has stopped."""
    with api_to_act_on(url) as api:
        answer = api.call("POST", "names", check_name(name), "rollback")
        if answer["rollback"] and answer["rollback"]["is_under_way"]:
            answer |= _follow_redeploy(api, name, answer["rollback"]["to_id"], wait=wait)
    print_change(answer, _line, as_json)


def _follow_redeploy(api: Api, name: str, previous_id: str, *, wait: bool) -> dict[str, Any]:
    progress.print(f"Redeploying {previous_id}. {name} switches as soon as it serves.", soft_wrap=True)
    record, end = api.operate(Action.REDEPLOY, previous_id, None, wait=wait)
    after: dict[str, Any] = api.call("GET", "names", name)
    if end and after["submission_id"] != previous_id:
        raise ModelyardError(
            f"{name} still points at {after['submission_id']}, and {previous_id} is {record.status}. "
            f"{record.status_reason} The log is at {end.log}"
        )
    return after | {"changed": True} if end else after


def unpromote(name: Name, url: AirflowUrl = None, as_json: Json = False) -> None:
    """Remove a name from the gateway."""
    with api_to_act_on(url) as api:
        answer = api.call("DELETE", "names", check_name(name))
    if as_json:
        print_json(answer)
    else:
        console.print(f"Removed {name}." if answer["changed"] else f"No model is promoted as {name}.")


def list_names(
    name: Annotated[str | None, typer.Argument(help="Only this one, with its figures and history.")] = None,
    url: AirflowUrl = None,
    as_json: Json = False,
) -> None:
    """List the promoted names, with their canaries."""
    with api_to_act_on(url) as api:
        if name is None:
            found = api.read_all("names", "names")["names"]
            print_list(found, _line, as_json, if_empty="No names yet. Try `modelyard promote ID --as NAME`.")
            return
        history = {"history": api.call("GET", "names", check_name(name), "history")}
        is_removed = any(each["change"] == "removed" for each in history["history"][:1])
        one = history | ({"name": name} if is_removed else api.call("GET", "names", name))
    if as_json:
        print_json(one)
    else:
        now = [] if is_removed else [_line(one), *_figures(one), ""]
        console.print(printable("\n".join(now + _history(one))), soft_wrap=True)


def _line(name: dict[str, Any]) -> str:
    sentences = [f"{name['name']} points at {name['submission_id']}."]
    if canary := name["canary"]:
        climbs = ", and climbs by itself" if canary["auto"] else ""
        sentences += [
            f"The canary {canary['submission_id']} has {percent(canary['share'])}{climbs}.",
            canary["reason"],
        ]
    sentences.append(_rollback(name["rollback"]) if name["rollback"] else name["why_no_rollback"])
    sentences += [f"Warning: {why}" for why in (name["unhealthy"], name["below_minimum"]) if why]
    return printable(" ".join(filter(None, sentences)))


def _rollback(offer: dict[str, Any]) -> str:
    if offer["is_under_way"]:
        return f"It goes back to {offer['to_id']} as soon as that is redeployed."
    return {
        "ends_canary": "A rollback ends the canary.",
        "switches": f"A rollback goes to {offer['to_id']}.",
        "redeploys": f"A rollback redeploys {offer['to_id']}, and then goes to it.",
    }[offer["kind"]]


def _figures(name: dict[str, Any]) -> list[str]:
    if not (stored := (name["canary"] or {}).get("comparison")):
        return []
    found = Comparison.model_validate(stored)
    return [
        f"  Requests: {found.canary.requests:,} to the canary, and {found.stable.requests:,} to the other side.",
        *(f"  {describe(measure, each)}" for measure, each in found.differences.items()),
    ]


def _history(name: dict[str, Any]) -> list[str]:
    return [f"{moment(each['at'])}, {each['actor']}: {each['message']}" for each in name["history"]]
