"""Whether a command calls the routes of a running Airflow, or the same routes in its own process."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from modelyard.cli.api import AirflowApi, Api
from modelyard.cli.output import warn
from modelyard.errors import BadInput
from modelyard.orchestration.rest_client import Airflow
from modelyard.orchestration.standalone.login import saved_login
from modelyard.settings.schema import Settings, load_settings
from modelyard.settings.sources import variable

if TYPE_CHECKING:
    from modelyard.installation import Installation

AirflowUrl = Annotated[
    str | None, typer.Option("--url", help="Airflow's address. By default airflow_url, or else that of `up`.")
]


def connect(url: str | None) -> Airflow:
    settings = load_settings()
    url, local = url or settings.airflow_url, saved_login(settings)
    if not (url := url or (local.url if local else "")):
        raise BadInput("There is no Airflow to talk to. Run `modelyard up`, or name one with --url.")
    if not url.startswith(("http://", "https://")) or "@" in url:
        raise BadInput("Airflow's URL should look like https://airflow.example.com, with no login in it.")
    given = _credentials()
    if local and url.rstrip("/") == local.url and not any(given.values()):
        given |= {"username": local.username, "password": local.password}
    return Airflow(
        url, token=given["token"], username=given["username"], password=given["password"], on_outage=warn
    )


@contextlib.contextmanager
def api_to_act_on(url: str | None) -> Iterator[Api]:
    """An Airflow that is named or up carries out the work. Without one, this machine does."""
    settings = load_settings()
    # On a full disk, the Airflow of `up` cannot record a run.
    if url or settings.airflow_url or (_is_up(settings) and not _is_disk_full(settings)):
        with connect(url) as airflow:
            yield AirflowApi(airflow)
    else:
        yield _in_process(installation_to_act_on())


@contextlib.contextmanager
def api_with_records(url: str | None) -> Iterator[Api]:
    """For commands that start no run. A shared database that the settings name needs no Airflow or login."""
    settings = load_settings()
    local = saved_login(settings)
    elsewhere = settings.airflow_url.rstrip("/") not in ("", local and local.url)
    wrong_database = elsewhere and settings.database_url.startswith("sqlite")
    if url or (wrong_database and any(_credentials().values())):
        with connect(url) as airflow:
            yield AirflowApi(airflow)
        return
    api = _in_process(_open_installation())
    if wrong_database:
        message = (
            f"This machine's database is not that of {settings.airflow_url}. Set MODELYARD_DATABASE_URL, or log "
            "in with MODELYARD_AIRFLOW_TOKEN, or MODELYARD_AIRFLOW_USERNAME and MODELYARD_AIRFLOW_PASSWORD."
        )
        if not api.call("GET", "submissions", limit=1)["total"]:
            raise BadInput(message)
        warn(message)
    yield api


def _credentials() -> dict[str, str | None]:
    """From variables only, so that they are in no shell history or process list."""
    return {name: variable(f"MODELYARD_AIRFLOW_{name.upper()}") for name in ("token", "username", "password")}


def _is_up(settings: Settings) -> bool:
    if not saved_login(settings):
        return False
    from modelyard.orchestration.standalone.server import is_up

    return is_up(settings)


def _is_disk_full(settings: Settings) -> bool:
    from modelyard.db.reserve import is_disk_full

    return is_disk_full(settings.database_url)


def _open_installation() -> "Installation":
    from modelyard.db.reserve import use_reserve
    from modelyard.installation import Installation

    installation = Installation.load()
    use_reserve(installation.settings.database_url)
    return installation


def _in_process(installation: "Installation") -> Api:
    from modelyard.cli.in_process import InProcessApi

    return InProcessApi(installation)


def installation_to_act_on() -> "Installation":
    installation = _open_installation()
    if why := installation.platform.why_not_act_on(lambda: installation.database):
        raise BadInput(why)
    return installation
