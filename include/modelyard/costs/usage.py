"""A submission's GPU time and its cost, for its record."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from modelyard.costs import charges
from modelyard.costs.division import Charge


def usage_of(
    connection: sa.Connection, submission_id: str, submitted_at: datetime, prices: charges.Prices
) -> dict[str, Any]:
    """The record's fields. One that is older than the recording has its known parts, and no totals."""
    found = charges.of_submissions(connection, {submission_id}, prices)
    parts: dict[tuple[str, str], list[Charge]] = defaultdict(list)
    for charge in sorted(found, key=lambda charge: charge.start):
        parts[charge.stage, charge.pool].append(charge)
    gpu_usage = [{"stage": stage, "pool": pool} | _totals(each) for (stage, pool), each in parts.items()]
    if (began := charges.unknown_before(connection)) and submitted_at < began:
        return {"gpu_usage": gpu_usage, "gpus_unknown_before": began}
    return {"gpu_usage": gpu_usage} | _totals(found)


def gpu_hours_of(connection: sa.Connection, submitted_at: Mapping[str, datetime]) -> dict[str, float | None]:
    """The record's `gpu_hours`, for many submissions at once."""
    parts: dict[str, list[float]] = defaultdict(list)
    for charge in charges.of_submissions(connection, submitted_at.keys(), {}):
        parts[charge.submission_id].append(charge.gpu_hours)
    began = charges.unknown_before(connection)
    return {each: None if began and at < began else add_up(parts[each]) for each, at in submitted_at.items()}


def add_up(amounts: Iterable[float | None]) -> float | None:
    """A sum with an unknown part is unknown."""
    known = []
    for amount in amounts:
        if amount is None:
            return None
        known.append(amount)
    return math.fsum(known)


def _totals(found: list[Charge]) -> dict[str, float | None]:
    return {
        "gpu_hours": add_up(each.gpu_hours for each in found),
        "cost": add_up(each.cost for each in found),
    }
