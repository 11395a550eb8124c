"""How a change of routes has reached every gateway by the time its transaction returns.

The transaction raises a version, which gateways poll, and then waits for `FRESH_SECONDS`. A gateway that can
reach the database answers only by routes that it has checked within that time.
"""

import weakref

import sqlalchemy as sa

from modelyard.db.tables import route_version

FRESH_SECONDS = 0.3

_noted: "weakref.WeakSet[sa.Connection]" = weakref.WeakSet()


def note(connection: sa.Connection) -> None:
    """Say that this transaction changes something that gateways hold in memory."""
    _noted.add(connection)


def publish(connection: sa.Connection) -> bool:
    """Return whether there may be gateways to wait for.

    It comes last in a transaction, so that whoever holds the row's lock waits for no other.
    """
    if connection not in _noted:
        return False
    raised = route_version.update().values(version=route_version.c.version + 1)
    return bool(connection.scalar(raised.returning(route_version.c.has_gateway)))
