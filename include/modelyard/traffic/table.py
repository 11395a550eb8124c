"""The routes: from what an application calls `model` to the submissions that may answer, as one table."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import sqlalchemy as sa

from modelyard.canaries import steps
from modelyard.chat.sources import SOURCES, ChatSource
from modelyard.db.database import Database
from modelyard.db.tables import names, route_version, submissions
from modelyard.lifecycle.minimum import withheld_blends
from modelyard.measure.safety.minimum import who_replies, why_withheld
from modelyard.submissions.status import SERVING
from modelyard.submissions.submissions import members_of
from modelyard.traffic import keys, replies
from modelyard.traffic.keys import Grant

log = logging.getLogger(__name__)

_VERSION = sa.select(route_version.c.version)
_SERVING = (
    SOURCES.add_columns(*submissions.c["status_at", "family_friendly_score", "unhealthy_since"])
    .where(submissions.c.status.in_(SERVING))
    .order_by(submissions.c.timestamp)
)


@dataclass(frozen=True)
class Route:
    name: str
    """A promoted name, or a submission's id."""
    weights: Mapping[str, float]
    """Each submission's share of the requests. A canary comes first."""
    since: datetime
    fallback: str | None = None
    """The submission that answers while the one that was drawn cannot."""
    canary_step: int | None = None
    canary_cohorts: frozenset[int] = frozenset()

    def sides_for(self, cohort: int | None) -> list[str]:
        """The submission that is to answer, and then those that may do so while it cannot."""
        sides = [*self.weights, *filter(None, [self.fallback])]
        return sides[1:] if self.canary_step and cohort not in self.canary_cohorts else sides


@dataclass
class RouteTable:
    version: int = -1
    routes: dict[str, Route] = field(default_factory=dict)
    """By name, in small letters."""
    members: dict[str, Mapping[str, float]] = field(default_factory=dict)
    """Of each submission that serves: the weights of its members that reply. A single model is its own."""
    sources: dict[str, ChatSource] = field(default_factory=dict)
    """Of the single models that serve."""
    withheld: dict[str, str] = field(default_factory=dict)
    """Why a serving submission has no route by its id."""
    unhealthy: set[str] = field(default_factory=set)
    has_canaries: bool = False
    grants: dict[str, Grant] = field(default_factory=dict)
    reply_secret: bytes = field(default=b"", repr=False)

    def serving(self, route: Route) -> list[str]:
        """The route's submissions that have a service."""
        return [each for each in (*route.weights, route.fallback) if each and self.members.get(each)]


def announce_gateway(database: Database) -> None:
    """From now on, a change of routes waits for gateways to see it."""
    with database.read() as connection:
        if connection.scalar(sa.select(route_version.c.has_gateway)):
            return
    with database.write(lock="routes") as connection:
        connection.execute(route_version.update().values(has_gateway=True))


def read_if_changed(database: Database, minimum: float | None, known: int | None) -> RouteTable | None:
    """The table, unless its version is `known`."""
    table = None
    with database.read() as connection:
        # Again after a read, since a change between its queries could leave a name without its model.
        while (version := connection.execute(_VERSION).scalar_one()) != known:
            table, known = _read(connection, version, minimum), version
    return table


def _read(connection: sa.Connection, version: int, minimum: float | None) -> RouteTable:
    table = RouteTable(version, grants=keys.grants(connection), reply_secret=replies.read_secret(connection))
    scores, blends = {}, withheld_blends(connection, minimum)
    for row in connection.execute(_SERVING):
        submission_id = row.submission_id
        scores[submission_id] = row.family_friendly_score
        try:
            table.members[submission_id] = members_of(row)
            if not row.submissions:
                table.sources[submission_id] = ChatSource.of(row)
        except (TypeError, ValueError):
            log.warning("The row of %s is damaged, so it gets no route.", submission_id)
            continue
        if why := why_withheld(submission_id, row.family_friendly_score, minimum) or blends.get(
            submission_id
        ):
            table.withheld[submission_id] = why
        else:
            table.routes[submission_id] = Route(submission_id, {submission_id: 1.0}, row.status_at)
        if row.unhealthy_since:
            table.unhealthy.add(submission_id)
    for submission_id, weights in table.members.items():
        serving = {member: scores[member] for member in weights if member in table.sources}
        table.members[submission_id] = {member: weights[member] for member in who_replies(serving, minimum)}
    canaries = steps.open_steps(connection)
    table.has_canaries = bool(canaries)
    for row in connection.execute(names.select().order_by(names.c.name)):
        # A name keeps its model whatever the score, but falls back only to one that users may reach.
        fallback = row.previous_id if row.previous_id in table.routes else None
        if (step := canaries.get(row.name)) and step.canary_id not in table.withheld:
            weights = {step.canary_id: step.share, row.submission_id: 1 - step.share}
            route = Route(row.name, weights, row.at, fallback, step.id, step.cohorts)
        else:
            route = Route(row.name, {row.submission_id: 1.0}, row.at, fallback)
        table.routes[row.name.lower()] = route
    return table
