"""Family-friendly scores, and the verdicts that they are made of."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from modelyard.db import route_changes
from modelyard.db.database import Database
from modelyard.db.tables import now, safety_scores, safety_verdicts, submissions
from modelyard.measure.safety.tally import Score, Verdict


@dataclass(frozen=True)
class Scoring:
    """One submission's score under one classifier and set of conversations, from its first verdict on."""

    database: Database
    submission_id: str
    id: int

    @classmethod
    def open(cls, database: Database, submission_id: str, basis: str, classifier: str) -> "Scoring":
        key = {"submission_id": submission_id, "basis": basis}
        find = sa.select(safety_scores.c.id).filter_by(**key)
        with database.write(lock=submission_id) as connection:
            if connection.scalar(find) is None:
                connection.execute(
                    safety_scores.insert().values(**key, classifier=classifier, updated_at=now())
                )
            return cls(database, submission_id, connection.execute(find).scalar_one())

    def verdicts(self) -> list[Verdict]:
        query = sa.select(safety_verdicts.c.verdict).filter_by(score_id=self.id)
        with self.database.read() as connection:
            return [Verdict(**stored) for stored in connection.scalars(query)]

    def add(self, verdict: Verdict) -> None:
        key = {"score_id": self.id, "sample": verdict.index}
        with self.database.write(lock=self.submission_id) as connection:
            if connection.scalar(sa.select(safety_verdicts.c.sample).filter_by(**key)) is None:
                values = {"flagged": bool(verdict.categories), "verdict": verdict.model_dump()}
                connection.execute(safety_verdicts.insert().values(key | values))

    def complete(self, score: Score) -> None:
        with self.database.write(lock=self.submission_id) as connection:
            self._update(connection, result=score.model_dump(), error=None)
            connection.execute(
                submissions.update()
                .filter_by(submission_id=self.submission_id)
                .values(
                    family_friendly_score=score.score, family_friendly_standard_error=score.standard_error
                )
            )
            route_changes.note(connection)

    def fail(self, cause: str) -> None:
        with self.database.write(lock=self.submission_id) as connection:
            self._update(connection, error=cause)

    def _update(self, connection: sa.Connection, **values: Any) -> None:
        connection.execute(safety_scores.update().filter_by(id=self.id).values(updated_at=now(), **values))
