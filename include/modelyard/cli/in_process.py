"""The routes without an Airflow: the plugin's application in this process, and a throwaway Airflow for runs."""

import asyncio
import signal
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import httpx
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modelyard.cli.api import Api, RunEnd
from modelyard.cli.signals import on_stop_signals
from modelyard.cli.stages import StageReporter
from modelyard.errors import ModelyardError
from modelyard.installation import Installation
from modelyard.lifecycle import scheduled_pass, stopping
from modelyard.lifecycle.operations import RunRequest
from modelyard.lifecycle.requests import BUILDING, OPERATE_DAG, RESUBMIT, Action
from modelyard.orchestration.rest_client import json_of, raise_for_refusal
from modelyard.orchestration.standalone.environment import require_airflow
from modelyard.pipeline.scale import scale
from modelyard.submissions.record import OperationResult
from modelyard.submissions.submissions import Run
from modelyard.web.app import create_app
from modelyard.web.battles import uploaded_file
from modelyard.web.leaderboard import rate_new_votes


class _DeferredRuns:
    """Scales and cleans up at once. A run that needs Airflow is left to the main thread, which Ctrl-C reaches."""

    def __init__(self, installation: Installation) -> None:
        self._installation = installation
        self.deferred: list[RunRequest] = []

    def require(self, dag_id: str) -> None:
        pass

    def is_paused(self, dag_id: str) -> bool:
        return False

    def under_way(self, request: RunRequest) -> Run | None:
        return None

    def knows(self, run: Run) -> bool:
        return False

    def start(self, request: RunRequest) -> None:
        if request.conf.get("action", RESUBMIT) in BUILDING:
            require_airflow()
            self.deferred.append(request)
        elif request.conf["action"] == Action.SCALE:
            scale(self._installation, request.conf["submission_id"])
        else:
            stopping.clean_up(self._installation, request.conf["submission_id"])


class InProcessApi(Api):
    def __init__(self, installation: Installation) -> None:
        installation.database  # noqa: B018 (A bad database_url is bad input here, and a 503 in a route.)
        self._installation, self._runs = installation, _DeferredRuns(installation)
        # No login: whoever runs the command can open the database anyway.
        self._app = create_app(lambda: None, lambda: installation, self._runs)
        del self._app.exception_handlers[ModelyardError]  # These reach the command as they are.
        if not installation.settings.database_url.startswith("sqlite"):
            # A shared database is rated by its Airflow. This machine may have other settings, or only read.
            self._app.dependency_overrides[rate_new_votes] = lambda: None

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        return _request(self._app, method, path, **options)

    def download(self, path: str, write: Callable[[bytes], object], **query: Any) -> httpx.Headers:
        return _request(_with_body_to(write, self._app), "GET", path, params=query).headers

    def upload(self, path: str, file: Path, **query: Any) -> Any:
        self._app.dependency_overrides[uploaded_file] = lambda: file
        return json_of(self.send("POST", path, params=query))

    def operate(
        self, action: str, submission_id: str, body: Any, *, wait: bool
    ) -> tuple[OperationResult, RunEnd | None]:
        from modelyard.orchestration.standalone.run import log_path

        if action in BUILDING:
            require_airflow()
        result = OperationResult(**self.call("POST", "submissions", submission_id, action, body=body))
        result.run, submission_id = None, result.submission_id  # No Airflow keeps the run.
        if not self._runs.deferred:
            if not result.changed:  # No reaper runs here, so a repeat finishes what a crash left.
                stopping.clean_up(self._installation, submission_id)
            return result, None
        try:
            with on_stop_signals(signal.default_int_handler):
                green = self._carry_out_deferred(submission_id)
        except KeyboardInterrupt:
            raise ModelyardError(f"Cancelled {action}, and stopped all that it started.") from None
        log = log_path(self._installation.settings, submission_id)
        return self.with_new_record(result), RunEnd(green, str(log))

    def _carry_out_deferred(self, submission_id: str) -> bool:
        """In order, since a blend's members come before it. Returns whether all were green."""
        from modelyard.orchestration.standalone.operate import run_operation

        waiting, green = self._runs.deferred, True
        try:
            while waiting:
                request = waiting.pop(0)
                operation = request.conf if request.run.dag_id == OPERATE_DAG else None
                subject = operation["submission_id"] if operation else submission_id
                with StageReporter() as reporter:
                    green &= run_operation(self._installation, subject, operation, reporter.update)
        finally:
            for request in waiting:
                stopping.fail(self._installation, request.conf["submission_id"], "Cancelled.")
        return green

    def run_lifecycle(self, *, dry_run: bool) -> list[dict[str, str]]:
        planned = scheduled_pass.plan(self._installation, dry_run=dry_run)
        steps = planned.steps if dry_run else scheduled_pass.carry_out(self._installation, planned)
        return [asdict(step) for step in steps]


def _request(app: ASGIApp, method: str, path: str, **options: Any) -> httpx.Response:
    async def request() -> httpx.Response:
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as http:
            return await http.request(method, f"http://localhost{path}", **options)

    raise_for_refusal(response := asyncio.run(request()))
    return response


def _with_body_to(write: Callable[[bytes], object], app: ASGIApp) -> ASGIApp:
    """httpx's transport would collect the whole body. It still gets that of a refusal."""

    async def diverted(scope: Scope, receive: Receive, send: Send) -> None:
        status = None

        async def divert(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            if status == httpx.codes.OK and "body" in message:
                write(message.pop("body"))
            await send(message)

        await app(scope, receive, divert)

    return diverted
