"""Whether a command goes through an Airflow's routes, or works on this machine's own records."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import typer
from pydantic_core import to_jsonable_python

from modelyard.cli.output import warn
from modelyard.errors import BadInput
from modelyard.orchestration.rest_client import Airflow
from modelyard.orchestration.standalone.login import saved_login
from modelyard.settings.schema import load_settings
from modelyard.settings.sources import variable

if TYPE_CHECKING:
    from modelyard.installation import Installation

_PAGE = 500

AirflowUrl = Annotated[
    str | None, typer.Option("--url", help="Airflow's address. By default airflow_url, or else that of `up`.")
]


def connect(url: str | None) -> Airflow:
    """Credentials come from variables only, so that they are in no shell history or process list."""
    settings = load_settings()
    url, local = url or settings.airflow_url, saved_login(settings)
    if not (url := url or (local.url if local else "")):
        raise BadInput("There is no Airflow to talk to. Run `modelyard up`, or name one with --url.")
    if not url.startswith(("http://", "https://")) or "@" in url:
        raise BadInput("Airflow's URL should look like https://airflow.example.com, with no login in it.")
    given = {
        name: variable(f"MODELYARD_AIRFLOW_{name.upper()}") for name in ("token", "username", "password")
    }
    if local and url.rstrip("/") == local.url and not any(given.values()):
        given |= {"username": local.username, "password": local.password}
    return Airflow(
        url, token=given["token"], username=given["username"], password=given["password"], on_outage=warn
    )


def running_airflow(url: str | None) -> Airflow | None:
    """The one that is named or configured, or else that of `modelyard up` if it is still there."""
    settings = load_settings()
    if not (url or settings.airflow_url):
        if not saved_login(settings):
            return None
        from modelyard.orchestration.standalone.server import is_up

        if not is_up(settings):
            return None
    return connect(url)


def route(*parts: str) -> str:
    return "/modelyard/api/" + "/".join(quote(part, safe="") for part in parts)


def ask(
    url: str | None, method: str, path: str, here: Callable[["Installation"], Any], body: Any = None
) -> Any:
    """The route's JSON, or the same from `here` when no Airflow runs."""
    if airflow := running_airflow(url):
        with airflow:
            return airflow.request(method, path, json=to_jsonable_python(body))
    return _answer_here(here)


def ask_for_all(url: str | None, path: str, key: str, here: Callable[["Installation"], Any]) -> list[Any]:
    """The list `key` from every page of a route, or from `here` when no Airflow runs."""
    if not (airflow := running_airflow(url)):
        return list(_answer_here(here)[key])
    found: list[Any] = []
    with airflow:
        while page := airflow.request("GET", path, params={"limit": _PAGE, "offset": len(found)})[key]:
            found += page
    return found


def _answer_here(here: Callable[["Installation"], Any]) -> Any:
    return to_jsonable_python(here(installation_to_act_on()))


def installation_to_act_on() -> "Installation":
    """People name a cluster's database in order to read it. A laptop would find none of its services."""
    from modelyard.installation import Installation
    from modelyard.submissions.shapes import count_in_a_cluster

    installation = Installation.load()
    if installation.settings.platform == "local" and (count := count_in_a_cluster(installation.database)):
        raise BadInput(
            f"The platform here is local, but {installation.database.name} is a cluster's database, with {count} of "
            "its submissions. Unset database_url to work on this machine, or name the cluster's Airflow "
            "with MODELYARD_AIRFLOW_URL."
        )
    return installation


def installation_with_records() -> "Installation":
    """For commands that read the database itself, which must not pass the one here off as a remote's."""
    from modelyard.installation import Installation
    from modelyard.submissions.records import count_records

    installation = Installation.load()
    settings, local = installation.settings, saved_login(installation.settings)
    elsewhere = settings.airflow_url.rstrip("/") not in ("", local and local.url)
    if elsewhere and settings.database_url.startswith("sqlite"):
        message = (
            f"This command reads the database, and this machine's is not that of {settings.airflow_url}. "
            "Set MODELYARD_DATABASE_URL, or use the pages and routes there."
        )
        if not count_records(installation.database):
            raise BadInput(message)
        warn(message)
    return installation
