"""A record's stages as bars on a time scale, run by run."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote

from modelyard.submissions import ids
from modelyard.submissions.record import Record, Stage


@dataclass(frozen=True)
class Bar:
    stage: Stage
    seconds: float | None
    start: float
    width: float
    """Like `start`, in percent of the run."""


@dataclass(frozen=True)
class Timeline:
    dag_id: str
    run_id: str
    started_at: datetime
    seconds: float
    bars: list[Bar]

    @property
    def state(self) -> str:
        last = {bar.stage.stage: bar.stage.state for bar in self.bars}.values()
        return next((state for state in ("running", "failed") if state in last), "success")


def timelines(stages: Sequence[Stage], now: datetime) -> list[Timeline]:
    runs: dict[tuple[str, str], list[Stage]] = defaultdict(list)
    for stage in stages:
        runs[stage.dag_id, stage.run_id].append(stage)
    return [_timeline(each, now) for each in runs.values()]


def _timeline(stages: Sequence[Stage], now: datetime) -> Timeline:
    first = stages[0]
    zero = first.started_at
    spans = []
    for stage in stages:
        started = stage.started_at
        seconds = max((now - started).total_seconds(), 0) if stage.state == "running" else stage.seconds
        spans.append((stage, (started - zero).total_seconds(), seconds))
    total = max(start + (seconds or 0) for _, start, seconds in spans)
    scale = 100 / (total or 1)
    bars = [Bar(stage, seconds, start * scale, (seconds or 0) * scale) for stage, start, seconds in spans]
    return Timeline(first.dag_id, first.run_id, first.started_at, total, bars)


def log_path(record: Record, stage: Stage) -> str | None:
    """The address of a stage's log, below Airflow's root."""
    # Only `modelyard run` gives a first run another id, and no Airflow keeps that run.
    if stage.run_id == record.stages[0].run_id != ids.FIRST_RUN_ID:
        return None
    task = f"dags/{stage.dag_id}/runs/{quote(stage.run_id, safe='')}/tasks/{stage.stage}"
    mapped = stage.dag_id == "modelyard_reprofile"  # The record lacks the index, so this is their list.
    return f"{task}/mapped" if mapped else f"{task}?try_number={stage.attempt}"
