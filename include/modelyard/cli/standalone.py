"""`modelyard up` and `down`."""

import contextlib
import signal
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from modelyard.cli.api import AirflowApi
from modelyard.cli.connection import installation_to_act_on
from modelyard.cli.output import Json, console, print_json, progress, warn
from modelyard.cli.signals import on_stop_signals
from modelyard.errors import BadInput, ModelyardError
from modelyard.orchestration.rest_client import Airflow
from modelyard.orchestration.standalone.environment import require_airflow

if TYPE_CHECKING:
    from modelyard.installation import Installation


def up(
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="On loopback.", show_default="8080")
    ] = None,
    airflow_database: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A PostgreSQL database for Airflow itself, instead of SQLite."),
    ] = None,
    dags: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            exists=True,
            file_okay=False,
            resolve_path=True,
            help="Also load your own DAGs.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Start a local Airflow, with its UI and our DAGs, in the background, and redeploy the promoted models."""
    require_airflow()

    from modelyard.orchestration.standalone import server

    installation = _own_installation()
    with on_stop_signals(signal.default_int_handler), progress.status(Text("Starting Airflow")):
        login = server.up(installation, port, airflow_database, dags)
    if as_json:
        print_json(asdict(login))
    else:
        console.print(f"Airflow is up at {login.url}\nUsername: {login.username}\nPassword: {login.password}")
        progress.print("Trigger modelyard_submit there, or run `modelyard submit FILE`.", style="dim")
    if installation.platform.is_local:
        with Airflow(login.url, username=login.username, password=login.password) as airflow:
            _redeploy_promoted(AirflowApi(airflow))


def _redeploy_promoted(api: AirflowApi) -> None:
    """A redeploy leaves a model that is serving as it is. One that fails leaves Airflow up, to look into why."""
    names = api.read_all("names", "names")["names"]
    for submission_id in dict.fromkeys(name["submission_id"] for name in names):
        try:
            result, end = api.operate("redeploy", submission_id, None, wait=True)
        except ModelyardError as error:
            warn(f"{submission_id} is promoted, and could not be redeployed: {error}")
            continue
        if not result.is_serving:
            warn(f"{submission_id} is promoted, but {result.status}: {result.status_reason}")
        elif end:
            progress.print(f"Redeployed {submission_id}, which is promoted.")


def down(as_json: Json = False) -> None:
    """Stop the local Airflow, and the models that this machine serves."""
    from modelyard.orchestration.standalone import server
    from modelyard.orchestration.standalone.run import stop_local_models

    try:
        installation = _own_installation()
    except BadInput as error:
        raise BadInput(f"Nothing was stopped. {error}") from None
    was_up = server.down(installation.settings)
    stopped = stop_local_models(installation) if installation.platform.is_local else []
    if as_json:
        print_json({"was_up": was_up, "stopped": stopped})
    else:
        console.print("Airflow is down." if was_up else "Airflow was not up.")
        for submission_id in stopped:
            console.print(f"Stopped {submission_id}.")


def _own_installation() -> "Installation":
    """Its schema may be older: `down` has to stop the older release's Airflow, and `up` migrates."""
    from modelyard.db.database import Database
    from modelyard.db.migrations import OlderSchema
    from modelyard.installation import Installation

    try:
        return installation_to_act_on()
    except OlderSchema:
        installation = Installation.load()
        with contextlib.closing(Database(installation.settings.database_url, check=False)) as database:
            if installation.platform.why_not_act_on(lambda: database):
                raise
        return installation
