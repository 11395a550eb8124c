"""What holds a capped pool's GPUs, for whoever waits for them."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from modelyard.db.tables import protections, submissions
from modelyard.lifecycle.capacity import Need, Queue, gpus_of
from modelyard.submissions.record import GpuHolder
from modelyard.submissions.status import Status


def holders(connection: sa.Connection, queue: Queue, pools: Collection[str]) -> list[GpuHolder]:
    """The services on those pools, each with the submissions that keep it running."""
    users: dict[tuple[str, str], dict[str, Need]] = defaultdict(dict)
    for submission_id, needs in queue.holding.items():
        for need in needs:
            if need.pool in pools:
                users[need.pool, need.service][submission_id] = need
    protected: dict[str, str] = dict(
        connection.execute(sa.select(*protections.c["submission_id", "reason"])).all()
    )
    query = sa.select(*submissions.c["submission_id", "status", "celo_rating", "rating_group", "num_battles"])
    rows = connection.execute(query.where(submissions.c.submission_id.in_(queue.holding))).all()
    name_groups = len({row.rating_group for row in rows} - {None}) > 1
    standing = {
        row.submission_id: _standing(row, protected.get(row.submission_id), name_group=name_groups)
        for row in rows
    }
    return [
        GpuHolder(
            pool=pool,
            gpus=gpus_of(needs.values(), pool),
            submissions={each: standing[each] for each in needs},
        )
        for (pool, _), needs in sorted(users.items())
    ]


def _standing(row: sa.Row[Any], protection: str | None, *, name_group: bool) -> str:
    if row.status == Status.PENDING:
        return "being deployed"
    if protection:
        return f"protected: {protection.removesuffix('.')}"
    if row.celo_rating is None:
        return "not rated yet"
    group = f" in rating group {row.rating_group}" if name_group else ""
    return f"rated {row.celo_rating:.0f}{group} after {row.num_battles:,} battles"
