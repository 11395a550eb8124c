"""What a submission's page shows, as a function of its record and its users' comments."""

import functools
from datetime import UTC, datetime, timedelta
from typing import Any

from modelyard.lifecycle.protections import BY_CANARY, BY_NAME
from modelyard.ranking.votes import CommentPage
from modelyard.submissions.history import changes
from modelyard.submissions.record import Record
from modelyard.submissions.status import Status
from modelyard.web.pages import plots
from modelyard.web.pages.messages import BUTTONS
from modelyard.web.pages.rendering import render
from modelyard.web.pages.timeline import log_path, timelines

_BETWEEN_TASKS = timedelta(minutes=2)


def describe(
    record: Record, now: datetime, comments: CommentPage | None = None, comments_offset: int = 0
) -> dict[str, Any]:
    # In the order of the targets, so that each has one colour in every chart.
    by_target = sorted(record.complete_profiles, key=lambda profile: record.targets.index(profile.target))
    return {
        "record": record,
        "changes": changes(record),
        "comments": comments,
        "comments_offset": comments_offset,
        "labels": BUTTONS,
        "releases": _releases(record),
        "is_running": is_running(record, now),
        "log_path": functools.partial(log_path, record),
        "curves": plots.curves(record.newest_profiles),
        "history": plots.history(by_target),
        "layer_errors": plots.layer_errors(record.artifacts),
        "timelines": timelines(record.stages, now),
    }


def _releases(record: Record) -> dict[str, str]:
    """Each name that it has had a part in, with the part that it has now."""
    parts = {change.name: "earlier" for change in record.name_history}
    for each in record.protections:
        for holder, part in ((BY_NAME, "promoted"), (BY_CANARY, "canary")):
            if each.holder.startswith(holder) and not each.until:
                parts[each.holder.removeprefix(holder)] = part
    return parts


def is_running(record: Record, now: datetime) -> bool:
    """The record does not say when a run ends, so a short silence counts as the gap between two tasks."""
    if record.status == Status.PENDING or any(stage.state == "running" for stage in record.stages):
        return True
    moments = [stage.ended_at for stage in record.stages] + [record.status_history[-1].at]
    return now - max(at for at in moments if at) < _BETWEEN_TASKS


def as_one_file(record: Record, airflow_url: str = "") -> str:
    """The page with no script and no request. Stages link to their logs if Airflow's address is known."""
    airflow = f"{airflow_url.rstrip('/')}/" if airflow_url else None
    return render("submission", root=None, airflow=airflow, **describe(record, datetime.now(UTC)))
