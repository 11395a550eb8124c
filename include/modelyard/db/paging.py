"""A part of a long list, and the length of the whole."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from modelyard.db.database import Database


def read_page(
    database: Database, query: sa.Select[Any], limit: int | None, offset: int
) -> tuple[Sequence[Any], int]:
    count = sa.select(sa.func.count()).select_from(query.order_by(None).subquery())
    return database.rows(query.limit(limit).offset(offset)), database.scalar(count)
