"""Delete shared files or a shared service, with no database lock held while that takes its time.

A row in `deletions` announces the deletion. A new user first stores its use and then waits for such rows, so
either the deleter sees the use or the user sees the row. A killed deleter's row expires.
"""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.tables import deletions, now
from modelyard.errors import ModelyardError

LEASE = timedelta(seconds=30)
_LOCK = "deletions"
_POLL_SECONDS = 0.2


def delete_unless_used(
    database: Database, subject: str, in_use: sa.ColumnElement[bool], delete: Callable[[], None]
) -> bool:
    """Return whether `delete` was called."""
    token = secrets.token_hex(16)
    with database.write(lock=_LOCK) as connection:
        if connection.scalar(sa.select(in_use)):
            return False
        connection.execute(deletions.insert().values(token=token, subject=subject, until=now() + LEASE))
    done = threading.Event()
    renewal = threading.Thread(target=_renew, args=(database, token, done))
    renewal.start()
    try:
        delete()
    finally:
        done.set()
        renewal.join()
        with database.write(lock=_LOCK) as connection:
            connection.execute(
                deletions.delete().where((deletions.c.token == token) | (deletions.c.until < now()))
            )
    return True


def wait_for_deletions(database: Database, subject: str) -> None:
    while _is_being_deleted(database, subject):
        time.sleep(_POLL_SECONDS)


def _is_being_deleted(database: Database, subject: str) -> bool:
    under_way = sa.exists().where(deletions.c.subject == subject, deletions.c.until > now())
    # Under the lock, since a deleter that missed our use may not have committed its row yet.
    with database.write(lock=_LOCK) as connection:
        return bool(connection.scalar(sa.select(under_way)))


def _renew(database: Database, token: str, done: threading.Event) -> None:
    while not done.wait(LEASE.total_seconds() / 3):
        with contextlib.suppress(ModelyardError), database.write(lock=_LOCK) as connection:
            connection.execute(deletions.update().filter_by(token=token).values(until=now() + LEASE))
