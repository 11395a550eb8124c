"""Each submission's curve as rows, from which SQL works out the throughput at any latency.

The settings can change at any time, and differ between two readers, so nothing stored follows them.
"""

import itertools
from collections.abc import Iterable

import sqlalchemy as sa

from modelyard.db.tables import curve_points, submissions
from modelyard.measure.profiling.results import Row

_point = curve_points.c
_ITS_OWN = _point.submission_id == submissions.c.submission_id


def replace(connection: sa.Connection, submission_id: str, rows: Iterable[Row]) -> None:
    sustained = sorted((row for row in rows if not row.overloaded), key=lambda row: row.batch_size)
    connection.execute(curve_points.delete().filter_by(submission_id=submission_id))
    for row, following in itertools.zip_longest(sustained, sustained[1:]):
        connection.execute(
            curve_points.insert().values(
                submission_id=submission_id,
                batch_size=row.batch_size,
                latency=row.latency_mean,
                throughput=row.throughput,
                next_batch_size=following and following.batch_size,
                next_latency=following and following.latency_mean,
            )
        )


def throughput_at(latency: float) -> sa.ColumnElement[float]:
    """`curve.throughput_at`, to select beside the columns of `submissions`."""
    weight = (latency - _point.latency) / (_point.next_latency - _point.latency)
    batch_size = _point.batch_size + weight * (_point.next_batch_size - _point.batch_size)
    first_crossing = (
        sa.select(sa.func.round(100 * batch_size / latency, type_=sa.Float) / 100.0)
        .where(_ITS_OWN, _point.latency <= latency, _point.next_latency >= latency)
        .where(_point.latency < _point.next_latency)
        .order_by(_point.batch_size)
        .limit(1)
    )
    return sa.case(
        (submissions.c.latency_target != latency, first_crossing.scalar_subquery()),
        else_=submissions.c.throughput_at_target,
    )


def least_throughput_at(latency: float) -> sa.ColumnElement[float]:
    """The same or, for a curve that ends below `latency`, its best: the rule of `submit --min-throughput`."""
    best = sa.select(sa.func.max(_point.throughput)).where(_ITS_OWN, _point.latency <= latency)
    return sa.func.coalesce(throughput_at(latency), best.scalar_subquery())
