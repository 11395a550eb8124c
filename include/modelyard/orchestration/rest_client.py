"""A small client for Airflow's REST API that logs in again and waits out a restart."""

from collections.abc import Callable
from typing import Any, Self
from urllib.parse import quote

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from modelyard.endpoint import is_loopback
from modelyard.errors import BadInput, ModelyardError

SUBMIT_DAG = "modelyard_submit"


class Unreachable(ModelyardError):
    """No answer, or none from Airflow itself."""


class Airflow:
    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        username: str | None = None,
        password: str | None = None,
        patience_seconds: float = 300,
        on_outage: Callable[[str], None] = lambda _: None,
    ) -> None:
        self.url = url.rstrip("/")
        try:
            is_here = is_loopback(
                httpx.URL(self.url).host
            )  # A proxy would get the login, and miss the server.
            self._http = httpx.Client(base_url=self.url, timeout=30, trust_env=not is_here)
        except httpx.InvalidURL as error:
            raise BadInput(f"Airflow's URL is not one: {error}. Mend it.") from None
        except ImportError:
            raise BadInput(
                "The proxy variables name a SOCKS proxy. Install socksio, or unset them."
            ) from None
        self._token = token and token.strip()  # A secret that was saved from a file ends in a line feed.
        # The HTTP library's own error would quote it.
        if self._token and not (self._token.isascii() and self._token.isprintable()):
            raise BadInput("Airflow's token has characters that no token has. Copy it again.")
        self._on_outage = on_outage
        self._login = {"username": username, "password": password} if username and password else None
        self._patience_seconds = patience_seconds
        self._has_answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def request(self, method: str, path: str, *, none_on: tuple[int, ...] = (), **options: Any) -> Any:
        """The answer's JSON, or None for a status in `none_on`."""
        retrying = Retrying(
            retry=retry_if_exception_type(Unreachable),
            # A server that never answered is more likely misspelt than restarting.
            stop=stop_after_delay(
                self._patience_seconds if self._has_answered else min(5, self._patience_seconds)
            ),
            wait=wait_exponential(0.25, max=5),
            before_sleep=self._report_outage,
            reraise=True,
        )
        response = retrying(self._authorized, method, path, options)
        if response.status_code in none_on:
            return None
        if path.startswith("/modelyard/") and response.status_code in (400, 404, 409, 422):
            raise BadInput(_detail(response))  # Our own routes say what to do.
        if response.status_code == 401:
            raise BadInput(
                f"Airflow refused the token: {_detail(response)}. Set a new one, or set "
                "MODELYARD_AIRFLOW_USERNAME and MODELYARD_AIRFLOW_PASSWORD so that it is renewed."
            )
        if not response.is_success:
            kind = BadInput if response.status_code in (400, 403, 422) else ModelyardError
            raise kind(f"Airflow answered {response.status_code} to {method} {path}: {_detail(response)}")
        return self._json(response)

    def is_ready(self) -> bool:
        health = self.request("GET", "/api/v2/monitor/health")
        healthy = all(
            health[name]["status"] == "healthy" for name in ("scheduler", "triggerer", "dag_processor")
        )
        dag = healthy and self.request("GET", f"/api/v2/dags/{SUBMIT_DAG}", none_on=(404,))
        return bool(dag and not dag["is_stale"])

    def trigger(self, dag_id: str, run_id: str, conf: dict[str, Any]) -> None:
        """A run of this id that exists already counts, so a lost answer starts no second one."""
        dag = self.request("GET", f"/api/v2/dags/{dag_id}", none_on=(404,))
        if dag is None:
            raise ModelyardError(f"{self.url} has no DAG {dag_id}. Install Modelyard's DAGs there.")
        if dag["is_paused"]:
            raise ModelyardError(f"{dag_id} is paused in {self.url}. Unpause it.")
        body = {"dag_run_id": run_id, "logical_date": None, "conf": conf}
        self.request("POST", f"/api/v2/dags/{dag_id}/dagRuns", json=body, none_on=(409,))

    def run(self, dag_id: str, run_id: str) -> Any:
        return self.request("GET", _run_path(dag_id, run_id), none_on=(404,))

    def run_state(self, dag_id: str, run_id: str) -> str | None:
        run = self.run(dag_id, run_id)
        return str(run["state"]) if run else None

    def xcom(self, dag_id: str, run_id: str, task_id: str, key: str = "return_value") -> Any:
        path = f"{_run_path(dag_id, run_id)}/taskInstances/{task_id}/xcomEntries/{key}"
        entry = self.request("GET", path, none_on=(404,))
        return entry and entry["value"]

    def record(self, submission_id: str) -> dict[str, Any]:
        return dict(self.request("GET", f"/modelyard/api/submissions/{quote(submission_id, safe='')}"))

    def _report_outage(self, state: RetryCallState) -> None:
        if self._has_answered and state.attempt_number == 1:
            self._on_outage(f"Airflow does not answer. Trying again for {self._patience_seconds:g} s.")

    def _authorized(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        if self._token:
            response = self._send(method, path, headers={"Authorization": f"Bearer {self._token}"}, **options)
            if response.status_code not in (401, 403) or not self._login:
                return response
        if not self._login:
            raise BadInput(
                "Airflow needs a login. Set MODELYARD_AIRFLOW_TOKEN, or MODELYARD_AIRFLOW_USERNAME and "
                "MODELYARD_AIRFLOW_PASSWORD."
            )
        answer = self._send("POST", "/auth/token", json=self._login)
        if not answer.is_success:
            raise BadInput(
                f"{self.url} refused the login ({answer.status_code}). Check the name and password."
            )
        self._token = self._json(answer)["access_token"]
        return self._send(method, path, headers={"Authorization": f"Bearer {self._token}"}, **options)

    def _send(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise Unreachable(f"Cannot reach Airflow at {self.url}: {error}") from None
        # Airflow's own 404 is JSON. Some ingresses give another while they have no backend.
        not_from_airflow = self._has_answered and "json" not in response.headers.get("content-type", "")
        if response.status_code in (429, 500, 502, 503, 504) or (
            response.status_code == 404 and not_from_airflow
        ):
            raise Unreachable(f"Airflow at {self.url} answered {response.status_code}: {_detail(response)}")
        if response.has_redirect_location:
            elsewhere = response.headers["location"].partition("?")[0]
            raise BadInput(f"{self.url} sends us on to {elsewhere}. Give the address of Airflow itself.")
        self._has_answered = True
        return response

    def _json(self, response: httpx.Response) -> Any:
        try:
            return response.json() if response.content else None
        except ValueError:
            raise ModelyardError(
                f"{response.url} did not answer with JSON. Is this Airflow 3, with Modelyard's plugin?"
            ) from None


def _run_path(dag_id: str, run_id: str) -> str:
    return f"/api/v2/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"


def _detail(response: httpx.Response) -> str:
    try:
        return str(response.json()["detail"])[:500]
    except (ValueError, KeyError, TypeError):
        return response.reason_phrase
