"""A record's figures as people read them, the same in a terminal, on a page and in a pull request."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from modelyard.submissions.record import GpuHolder, Protection, Record, StartedProfile, Summary


def number(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def amount(value: float | None) -> str:
    """GPU-hours or money. A laptop's few seconds must not read as none."""
    if value is None:
        return "unknown"
    return f"{value:.4f}" if 0 < value < 0.1 else f"{value:,.2f}"


def with_interval(value: float | None, interval: Sequence[float | None] | None, spec: str) -> str:
    """The interval is left out where it would only repeat the value."""
    if not interval or interval[0] == interval[1]:
        return number(value, spec)
    end = "or more" if interval[1] is None else f"to {number(interval[1], spec)}"
    return f"{number(value, spec)} ({number(interval[0], spec)} {end})"


def throughput(at_target: float | None, at_least: float | None) -> str:
    return f"{at_least:.2f}+" if at_target is None and at_least else number(at_target, ".2f")


def size(count: int | None) -> str:
    if count is None:
        return "-"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.{0 if count >= 1e7 else 1}f} MB"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds >= 7200:
        return f"{int(seconds // 3600)} h {int(seconds % 3600 // 60):02} min"
    return f"{seconds:.1f} s" if seconds < 99.95 else f"{int(seconds // 60)} min {int(seconds % 60):02} s"


def moment(at: str | datetime) -> str:
    return f"{datetime.fromisoformat(str(at)):%Y-%m-%d %H:%M} UTC"


def why_unhealthy(record: Summary) -> str | None:
    since = record.unhealthy_since
    return f"Since {moment(since)}. {record.unhealthy_cause}" if since else None


def thumbs(record: Summary) -> str | None:
    if record.thumbs_up_ratio is None:
        return None
    error = f", standard error {record.thumbs_up_ratio_se:.1%}" if record.thumbs_up_ratio_se else ""
    return f"{record.thumbs_up_ratio:.1%} thumbs up of {record.num_feedback:,}{error}"


def protection(hold: Protection) -> str:
    return hold.reason + (f" (until {moment(hold.until)})" if hold.until else "")


def neighbours(profile: StartedProfile) -> str:
    return f"beside {counted(profile.neighbours, 'other adapter')}" if profile.neighbours else "alone"


def holding(holder: GpuHolder) -> str:
    users = ", ".join(f"{each} ({standing})" for each, standing in holder.submissions.items())
    return f"{holder.gpus} on {holder.pool} held by {users}."


def conversions(record: Record) -> str | None:
    """Such as: awq, as is on a100, requantized on cpu."""
    done = [f"{(each.conversion or '').replace('_', ' ')} on {each.target}" for each in record.artifacts]
    return record.source_quantization and ", ".join([record.source_quantization, *done])


def serving(record: Record) -> str | None:
    """Such as: shared with 2 others, on 3 replicas."""
    if not (service := record.service):
        return record.serving
    company = f" with {counted(len(service.shared_with), 'other')}" if service.shared_with else ""
    replicas = f", on {counted(service.replicas, 'replica')}" if service.replicas else ""
    return f"{record.serving}{company}{replicas}"


def rating_group(record: Record) -> str:
    """Most installations have one group, which needs no word."""
    return f", in rating group {record.rating_group}" if (record.rating_group or 1) > 1 else ""


def unrated(battles: int) -> str:
    verb = "is" if battles == 1 else "are"
    return f"{counted(battles, 'battle')} {verb} not in the ratings until the next lifecycle pass."


def devices(gpu_counts: dict[str, int] | None) -> str:
    return ", ".join(f"{count} x {name}" for name, count in (gpu_counts or {}).items()) or "-"


def listed(items: list[Any]) -> str:
    """As a form takes a list: with commas between the items, or as JSON if that would read differently."""
    text = ", ".join(map(str, items))
    return literal(items) if text.count(",") >= len(items) > 0 or text.startswith(("[", "{")) else text


def literal(value: Any, indent: int | None = None) -> str:
    """As JSON, which shows a text's line ends and spaces."""
    return json.dumps(value, ensure_ascii=False, indent=indent)
