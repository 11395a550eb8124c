"""Parameters that several routes take."""

from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import BeforeValidator

from modelyard.lifecycle.dispatch import Runs
from modelyard.orchestration.intakes import Intakes
from modelyard.submissions.status import Status
from modelyard.typed import fold, suggest


def _runs(request: Request) -> Runs:
    runs: Runs = request.app.state.runs
    return runs


def _status(given: Any) -> Any:
    if given and fold(given) not in tuple(Status):
        raise ValueError(f"unknown status {given[:60]!r}. {suggest(given, Status)}")
    return fold(given) if given else None  # A form sends "" for any status.


CurrentRuns = Annotated[Runs, Depends(_runs)]
CurrentIntakes = Annotated[Intakes, Depends(_runs)]
Limit = Annotated[int, Query(ge=1, le=500)]
Offset = Annotated[int, Query(ge=0, le=2**31 - 1)]
StatusFilter = Annotated[Status | None, BeforeValidator(_status)]
