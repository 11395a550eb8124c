"""Start and stop a local Airflow on loopback."""

import contextlib
import json
import secrets
import socket
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import httpx
import psutil

from modelyard import children
from modelyard.db.url import parse_url
from modelyard.errors import BadInput, ModelyardError
from modelyard.installation import Installation
from modelyard.lifecycle.requests import OPERATE_DAG
from modelyard.orchestration.rest_client import Airflow
from modelyard.orchestration.standalone.environment import airflow_environment
from modelyard.orchestration.standalone.login import Login, airflow_home, saved_login, state_file
from modelyard.settings.schema import Settings
from modelyard.upgrade import upgrade

DEFAULT_PORT = 8080
_START_SECONDS = 300
_USERNAME = "admin"
_HOME_MODE = 0o700  # It holds the password and the signing key.


def up(installation: Installation, port: int | None, database_url: str | None, dags: Path | None) -> Login:
    """Return once submissions and operations can be triggered. If this Airflow is already up, just say where."""
    settings = installation.settings
    home = airflow_home(settings)
    if database_url:  # Escaped, since Airflow would expand a $ in the password.
        database_url = parse_url(database_url, "--airflow-database").render_as_string(hide_password=False)
    with children.locked(home, _HOME_MODE):
        if _supervisor(settings) and (login := saved_login(settings)):
            if port and not login.url.endswith(f":{port}"):
                raise BadInput(f"Airflow is already up at {login.url}. Run `modelyard down` first.")
            if dags and str(dags) != _state(settings).get("dags"):
                raise BadInput(f"Airflow is already up without {dags}. Run `modelyard down` first.")
            installation.id  # noqa: B018 (Refuses a schema that an older Airflow is still using.)
            return login
        port = port or DEFAULT_PORT
        _require_free(port)
        upgrade(
            settings, installation.connections
        )  # The scheduler would too, but only its log would show a failure.
        login = Login(f"http://127.0.0.1:{port}", _USERNAME, _secret(home / "passwords.json", _USERNAME))
        environment = airflow_environment(settings, home, database_url)
        environment |= _server_environment(home, login, port)
        if dags:
            environment["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = _bundles(dags)
        elif "preload" not in settings.model_fields_set:  # Safe, since only our own DAGs run here.
            environment["MODELYARD_PRELOAD"] = "true"
        with (home / "supervisor.log").open("wb") as log:
            supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "modelyard.orchestration.standalone.supervisor", str(home)],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            state = {"pid": supervisor.pid, "login": asdict(login), "dags": dags and str(dags)}
            state_file(settings).write_text(json.dumps(state))
            _wait_until_ready(supervisor, login, home)
        except BaseException:
            _stop(settings)
            raise
    return login


def down(settings: Settings) -> bool:
    """Return whether it was up."""
    with children.locked(airflow_home(settings), _HOME_MODE):
        return _stop(settings)


def is_up(settings: Settings) -> bool:
    return _supervisor(settings) is not None


def _stop(settings: Settings) -> bool:
    if supervisor := _supervisor(settings):
        started = children.descendants(supervisor)
        children.end([supervisor], grace_seconds=30)
        children.end(started)
    state_file(settings).unlink(missing_ok=True)
    return supervisor is not None


def _state(settings: Settings) -> dict[str, Any]:
    return json.loads(state_file(settings).read_text()) if state_file(settings).is_file() else {}


def _supervisor(settings: Settings) -> psutil.Process | None:
    pid = _state(settings).get("pid")
    return children.find(pid, with_argument=str(airflow_home(settings))) if pid else None


def _bundles(team_dags: Path) -> str:
    local = "airflow.dag_processing.bundles.local.LocalDagBundle"
    theirs = {"path": str(team_dags), "refresh_interval": 10}  # Airflow looks for new files this often.
    bundles = {"dags-folder": {}, "team": theirs}
    return json.dumps(
        [{"name": name, "classpath": local, "kwargs": kwargs} for name, kwargs in bundles.items()]
    )


def _server_environment(home: Path, login: Login, port: int) -> dict[str, str]:
    return {
        "AIRFLOW__API__HOST": "127.0.0.1",
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__BASE_URL": login.url,
        "AIRFLOW__API_AUTH__JWT_SECRET": _secret(home / "keys.json", "jwt"),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{login.url}/execution/",
        "AIRFLOW__CORE__AUTH_MANAGER": "airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "AIRFLOW__SCHEDULER__ENABLE_HEALTH_CHECK": "False",
    }


def _secret(path: Path, name: str) -> str:
    if not path.is_file():
        path.write_text(json.dumps({name: secrets.token_hex(32 if name == "jwt" else 12)}))
    return str(json.loads(path.read_text())[name])


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise BadInput(
            f"Cannot listen on port {port} ({error.strerror}). Choose another with --port."
        ) from None


def _wait_until_ready(supervisor: subprocess.Popen[bytes], login: Login, home: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with Airflow(login.url, username=login.username, password=login.password, patience_seconds=0) as airflow:
        while supervisor.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(ModelyardError, httpx.TransportError):
                # Its first request builds the API that tasks call, which takes longer than a task waits.
                httpx.get(f"{login.url}/execution/health", timeout=_START_SECONDS, trust_env=False)
                operate = airflow.request("GET", f"/api/v2/dags/{OPERATE_DAG}")
                if airflow.is_ready() and not operate["is_stale"]:
                    return
            time.sleep(0.5)
    cause = children.last_error((home / "supervisor.log").read_text().splitlines())
    raise ModelyardError(f"Airflow did not start: {cause or f'it took too long. Its logs are in {home}.'}")
