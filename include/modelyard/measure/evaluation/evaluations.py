"""The stored evaluations, and what they mean for a promotion."""

import sqlalchemy as sa

from modelyard.db.database import Database
from modelyard.db.paging import read_page
from modelyard.db.tables import evaluations, forced_promotions, now, stages, submissions
from modelyard.errors import Conflict, Missing
from modelyard.measure.evaluation.results import Evaluation, EvaluationSummary, for_tables, standing_failure


def add(database: Database, evaluation: Evaluation) -> Evaluation:
    """Return it with its id."""
    submission_id = evaluation.submission_id
    summary = evaluation.model_dump(mode="json", exclude={"id"})
    cases = summary.pop("cases")
    row = {"submission_id": submission_id, "set_version": evaluation.set_version, "judge": evaluation.judge}
    with database.write(lock=submission_id) as connection:
        insert = evaluations.insert().values(**row, summary=summary, cases=cases)
        number = connection.scalar(insert.returning(evaluations.c.id))
        shown = for_tables(summaries(connection, submission_id))
        connection.execute(
            submissions.update()
            .filter_by(submission_id=submission_id)
            .values(evaluation_pass_rate=shown.pass_rate, evaluation_set_version=shown.set_version)
        )
    return evaluation.model_copy(update={"id": number})


def load(database: Database, number: int) -> Evaluation:
    if not (found := _newest(database, id=number)):
        raise Missing(f"There is no evaluation {number}. A submission's record lists its own.")
    return found


def newest(database: Database, submission_id: str, set_version: str, judge: str | None) -> Evaluation | None:
    return _newest(database, submission_id=submission_id, set_version=set_version, judge=judge)


def _newest(database: Database, **columns: object) -> Evaluation | None:
    query = evaluations.select().filter_by(**columns)
    with database.read() as connection:
        row = connection.execute(query.order_by(evaluations.c.id.desc()).limit(1)).first()
    return Evaluation(**row.summary, id=row.id, cases=row.cases) if row else None


def summaries(connection: sa.Connection, submission_id: str) -> list[EvaluationSummary]:
    """Oldest first."""
    query = sa.select(evaluations.c.id, evaluations.c.summary).filter_by(submission_id=submission_id)
    return [
        EvaluationSummary(**row.summary, id=row.id)
        for row in connection.execute(query.order_by(evaluations.c.id))
    ]


def page(database: Database, *, limit: int, offset: int) -> tuple[list[EvaluationSummary], int]:
    """Of all submissions, newest first, and how many there are."""
    query = sa.select(evaluations.c.id, evaluations.c.summary).order_by(evaluations.c.id.desc())
    rows, total = read_page(database, query, limit, offset)
    return [EvaluationSummary(**row.summary, id=row.id) for row in rows], total


def require_for_promotion(
    connection: sa.Connection, submission_id: str, name: str, *, force: bool
) -> str | None:
    """Refuse a model whose evaluation failed or, with `force`, record and return why it would have been."""
    if not (reason := _why_not_promoted(connection, submission_id)):
        return None
    if not force:
        raise Conflict(
            f"{submission_id} cannot be promoted. {reason} Evaluate it on those cases, or promote it with --force."
        )
    connection.execute(
        forced_promotions.insert().values(submission_id=submission_id, name=name, reason=reason, at=now())
    )
    return reason


def _why_not_promoted(connection: sa.Connection, submission_id: str) -> str | None:
    stored = summaries(connection, submission_id)
    shape = connection.execute(
        sa.select(submissions.c.shape).filter_by(submission_id=submission_id)
    ).scalar_one()
    # It serves from before that stage starts, and other cases do not stand in for the team's.
    stage_ended = sa.select(stages).filter_by(
        submission_id=submission_id, stage="evaluation", state="success"
    )
    finished = any(each.from_settings for each in stored) or connection.scalar(stage_ended.exists().select())
    if shape.get("evaluation") and not finished:
        return "Its evaluation on evaluation.cases has not finished."
    return standing_failure(stored)
