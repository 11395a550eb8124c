"""A small client for Airflow's REST API that logs in again and waits out a restart."""

import re
import time
from collections.abc import Callable
from typing import Any, Self
from urllib.parse import quote

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from modelyard.endpoint import is_loopback
from modelyard.errors import BadInput, Conflict, Missing, ModelyardError
from modelyard.lifecycle.requests import SUBMIT_DAG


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
            # A proxy would get the login, and miss the server.
            is_here = is_loopback(httpx.URL(self.url).host)
            self._http = httpx.Client(base_url=self.url, timeout=30, trust_env=not is_here)
        except httpx.InvalidURL as error:
            raise BadInput(f"Airflow's URL is not one: {error}. Correct it.") from None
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
        response = self.send(method, path, allow=none_on, **options)
        return None if response.status_code in none_on else json_of(response)

    def send(
        self, method: str, path: str, *, allow: tuple[int, ...] = (), retry: bool = True, **options: Any
    ) -> httpx.Response:
        """Raise for a failure whose status is not in `allow`."""
        # A server that never answered is more likely misspelt than restarting.
        seconds = self._patience_seconds if self._has_answered else min(5, self._patience_seconds)
        retrying = Retrying(
            retry=retry_if_exception_type(Unreachable),
            stop=stop_after_delay(seconds if retry else 0),
            wait=wait_exponential(0.25, max=5),
            before_sleep=self._report_outage,
            reraise=True,
        )
        response = retrying(self._authorized, method, path, options)
        if response.is_success or response.status_code in allow:
            return response
        if response.status_code == 401:
            raise BadInput(
                f"Airflow refused the token: {_detail(response)}. Set a new one, or set "
                "MODELYARD_AIRFLOW_USERNAME and MODELYARD_AIRFLOW_PASSWORD so that it is renewed."
            )
        if path.startswith("/modelyard/") and response.status_code != 403:
            raise_for_refusal(response)
        kind = BadInput if response.status_code in (400, 403, 422) else ModelyardError
        raise kind(f"Airflow answered {response.status_code} to {method} {path}: {_detail(response)}")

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

    def wait(self, dag_id: str, run_id: str, on_poll: Callable[[], None] = lambda: None) -> bool:
        """Wait for a run's end, and return whether it was green."""
        while True:
            state = self.run_state(dag_id, run_id)
            on_poll()
            if state not in ("queued", "running"):
                return state == "success"
            time.sleep(1)

    def run_page(self, dag_id: str, run_id: str) -> str:
        return f"{self.url}/dags/{dag_id}/runs/{run_id}"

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
        self._token = json_of(answer)["access_token"]
        return self._send(method, path, headers={"Authorization": f"Bearer {self._token}"}, **options)

    def _send(self, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        """With `stream`, the caller reads and closes a successful answer."""
        try:
            response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
            if not response.is_success:
                response.read()
        except httpx.TransportError as error:
            raise Unreachable(f"Cannot reach Airflow at {self.url}: {error}") from None
        if self._is_outage(response):
            raise Unreachable(f"Airflow at {self.url} answered {response.status_code}: {_detail(response)}")
        if response.has_redirect_location:
            elsewhere = response.headers["location"].partition("?")[0]
            raise BadInput(f"{self.url} sends us on to {elsewhere}. Give the address of Airflow itself.")
        self._has_answered = True
        return response

    def _is_outage(self, response: httpx.Response) -> bool:
        is_json = "json" in response.headers.get("content-type", "")
        if response.status_code == 404:  # Airflow's is JSON. An ingress with no backend may give another.
            return self._has_answered and not is_json
        request = response.request
        if is_json and request.method != "GET" and "/modelyard/api/" in request.url.path:
            return False  # Our route has said why it failed, such as a model that does not answer.
        return response.status_code in (429, 500, 502, 503, 504)


def json_of(response: httpx.Response) -> Any:
    try:
        return response.json() if response.content else None
    except ValueError:
        raise ModelyardError(
            f"{response.url} did not answer with JSON. Is this Airflow 3, with Modelyard's plugin?"
        ) from None


def raise_for_refusal(response: httpx.Response) -> None:
    """Raise the error with which one of our own routes answered. Its message already says what to do."""
    if response.is_error:
        kind = {404: Missing, 409: Conflict}.get(response.status_code, BadInput)
        # Options are named as the parameters.
        message = re.sub(r"^query\.(\w+)", lambda found: f"--{found[1].replace('_', '-')}", _detail(response))
        raise (kind if response.is_client_error else ModelyardError)(message)


def _run_path(dag_id: str, run_id: str) -> str:
    return f"/api/v2/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}"


def _detail(response: httpx.Response) -> str:
    try:
        return str(response.json()["detail"])[:2000]
    except (ValueError, KeyError, TypeError):
        return response.reason_phrase
