"""A record's stages as bars on a time scale, run by run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

from modelyard.submissions import ids
from modelyard.submissions.figures import Record


@dataclass(frozen=True)
class Bar:
    stage: Record
    seconds: float | None
    start: float
    width: float
    """Like `start`, in percent of the run."""


@dataclass(frozen=True)
class Timeline:
    dag_id: str
    run_id: str
    started_at: str
    seconds: float
    bars: list[Bar]

    @property
    def state(self) -> str:
        last = {bar.stage["stage"]: bar.stage["state"] for bar in self.bars}.values()
        return next((state for state in ("running", "failed") if state in last), "success")


def timelines(stages: Sequence[Record], now: datetime) -> list[Timeline]:
    runs: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for stage in stages:
        runs[stage["dag_id"], stage["run_id"]].append(stage)
    return [_timeline(each, now) for each in runs.values()]


def _timeline(stages: Sequence[Record], now: datetime) -> Timeline:
    first = stages[0]
    zero = datetime.fromisoformat(first["started_at"])
    spans = []
    for stage in stages:
        started = datetime.fromisoformat(stage["started_at"])
        seconds = max((now - started).total_seconds(), 0) if stage["state"] == "running" else stage["seconds"]
        spans.append((stage, (started - zero).total_seconds(), seconds))
    total = max(start + (seconds or 0) for _, start, seconds in spans)
    scale = 100 / (total or 1)
    bars = [Bar(stage, seconds, start * scale, (seconds or 0) * scale) for stage, start, seconds in spans]
    return Timeline(first["dag_id"], first["run_id"], first["started_at"], total, bars)


def with_logs(stages: Sequence[Record]) -> list[Record]:
    """Add each stage's `log`, a path below Airflow's root."""
    # Only `modelyard run` gives a first run another id, and no Airflow keeps that run.
    unkept = {stage["run_id"] for stage in stages[:1]} - {ids.FIRST_RUN_ID}
    return [stage | {"log": None if stage["run_id"] in unkept else _log(stage)} for stage in stages]


def _log(stage: Record) -> str:
    task = f"dags/{stage['dag_id']}/runs/{quote(stage['run_id'], safe='')}/tasks/{stage['stage']}"
    mapped = stage["dag_id"] == "modelyard_reprofile"  # The record lacks the index, so this is their list.
    return f"{task}/mapped" if mapped else f"{task}?try_number={stage['attempt']}"
