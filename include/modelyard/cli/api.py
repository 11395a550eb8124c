"""Modelyard's routes, which are the commands' only way to the records."""

import contextlib
import secrets
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
from pydantic_core import to_jsonable_python

from modelyard import garbage
from modelyard.cli.output import progress
from modelyard.cli.stages import StageReporter
from modelyard.errors import Missing, ModelyardError
from modelyard.lifecycle.requests import LIFECYCLE_DAG, SUBMIT_DAG
from modelyard.orchestration import submitting
from modelyard.orchestration.rest_client import Airflow, json_of
from modelyard.reading import errors_about
from modelyard.submissions.record import OperationResult, Record

_PAGE = 500
_SLOW_SECONDS = 1800


@dataclass(frozen=True)
class RunEnd:
    green: bool
    log: str


class Api(ABC):
    @abstractmethod
    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """`path` is below /modelyard. A refusal is raised."""

    @abstractmethod
    def upload(self, path: str, file: Path, **query: Any) -> Any: ...

    @abstractmethod
    def download(self, path: str, write: Callable[[bytes], object], **query: Any) -> httpx.Headers:
        """Pass on the answer's body as it arrives."""

    @abstractmethod
    def operate(
        self, action: str, submission_id: str, body: Any, *, wait: bool
    ) -> tuple[OperationResult, RunEnd | None]:
        """The record, and how the run ended if there was one to wait for."""

    @abstractmethod
    def run_lifecycle(self, *, dry_run: bool) -> list[dict[str, str]]:
        """Make one pass, and return its steps."""

    def call(self, method: str, *parts: str, body: Any = None, **query: Any) -> Any:
        query = {name: value for name, value in query.items() if value is not None}
        return json_of(self.send(method, _route(parts), json=to_jsonable_python(body), params=query))

    def read_all(
        self, route: str | tuple[str, ...], key: str, limit: int | None = None, **query: Any
    ) -> dict[str, Any]:
        """A paged route's answer, with the rows of every page under `key`."""
        parts = (route,) if isinstance(route, str) else route
        rows: list[Any] = []
        while True:
            size = _PAGE if limit is None else min(_PAGE, limit - len(rows))
            page: dict[str, Any] = self.call("GET", *parts, limit=size, offset=len(rows), **query)
            rows += page[key]
            if len(page[key]) < size or len(rows) == limit:
                return page | {key: rows}

    def pages_of_records(self, limit: int | None, **query: Any) -> Iterator[list[dict[str, Any]]]:
        """At least one, each read when it is asked for. A submission that arrives meanwhile shifts none."""
        after, left = None, limit or sys.maxsize
        while True:
            size = min(_PAGE, left)
            rows = self.call("GET", "submissions", limit=size, after=after, **query)["submissions"]
            if rows and "latency_target" not in rows[0]:  # It would ignore `after`, and never end.
                raise ModelyardError(
                    "Airflow has an older Modelyard than this command. Use the same release."
                )
            yield rows
            garbage.collect_recent()  # Each of httpx's responses is in a cycle, with its body.
            left -= len(rows)
            if len(rows) < size or not left:
                return
            after = rows[-1]["submission_id"]

    def record(self, submission_id: str) -> Record:
        return Record(**self.call("GET", "submissions", submission_id))

    def find(self, name_or_id: str) -> Record:
        """The record of a submission, or of the one that a promoted name points at."""
        try:
            submission_id = self.call("GET", "names", name_or_id)["submission_id"]
        except Missing:
            submission_id = name_or_id
        return self.record(submission_id)

    def with_new_record(self, result: OperationResult) -> OperationResult:
        return result.model_copy(update=dict(self.record(result.submission_id)))


def _route(parts: tuple[str, ...]) -> str:
    for part in parts:
        if "/" in part or not part.strip("."):  # It would lead to another route.
            raise Missing(f"There is no submission {part[:80]!r}. `modelyard list` shows the ids.")
    return "/api/" + "/".join(quote(part, safe="", errors="replace") for part in parts)


class AirflowApi(Api):
    """The routes of a running Airflow, which also carries out the runs."""

    def __init__(self, airflow: Airflow) -> None:
        self.airflow = airflow

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        if method == "POST":  # A reply on a CPU, a resubmission's intake and an import can each take minutes.
            options["timeout"] = httpx.Timeout(30, read=_SLOW_SECONDS)
        return self.airflow.send(method, f"/modelyard{path}", **options)

    def upload(self, path: str, file: Path, **query: Any) -> Any:
        self.call("GET", "names", limit=1)  # Logs in, since the file can be sent only once.
        with errors_about(file), file.open("rb") as content:
            chunks = iter(lambda: content.read(2**20), b"")
            params = query | {"file_name": str(file)}
            return json_of(self.send("POST", path, content=chunks, params=params, retry=False))

    def download(self, path: str, write: Callable[[bytes], object], **query: Any) -> httpx.Headers:
        with contextlib.closing(self.send("GET", path, params=query, stream=True)) as response:
            try:
                for chunk in response.iter_bytes():
                    write(chunk)
            except httpx.RequestError as error:
                raise ModelyardError(f"Airflow's answer broke off: {error}. Try again.") from None
        return response.headers

    def operate(
        self, action: str, submission_id: str, body: Any, *, wait: bool
    ) -> tuple[OperationResult, RunEnd | None]:
        result = OperationResult(**self.call("POST", "submissions", submission_id, action, body=body))
        if not (wait and (run := result.run)):
            return result, None
        page = self.airflow.run_page(run.dag_id, run.run_id)
        progress.print(f"Following {page}", style="dim", soft_wrap=True)
        with StageReporter(None if run.dag_id == SUBMIT_DAG else run.run_id) as reporter:
            if run.dag_id == SUBMIT_DAG:
                green = submitting.wait(self.airflow, result.submission_id, run.run_id, reporter.update)
            else:
                green = self.airflow.wait(
                    run.dag_id, run.run_id, lambda: reporter.update(self.record(result.submission_id))
                )
        return self.with_new_record(result), RunEnd(green, page)

    def run_lifecycle(self, *, dry_run: bool) -> list[dict[str, str]]:
        # A dry run too: it fits every battle again, which is work for a task and not for the API server.
        run_id = f"by-hand-{secrets.token_hex(8)}"
        self.airflow.trigger(LIFECYCLE_DAG, run_id, {"dry_run": dry_run})
        if not self.airflow.wait(LIFECYCLE_DAG, run_id):
            raise ModelyardError(
                f"The run failed. Its log is at {self.airflow.run_page(LIFECYCLE_DAG, run_id)}"
            )
        return self.airflow.xcom(LIFECYCLE_DAG, run_id, "lifecycle") or []
