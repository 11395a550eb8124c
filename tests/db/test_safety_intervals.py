"""Release 0.1.0 counted an empty reply as family friendly, and stored no interval."""

import contextlib
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from modelyard.db import migrations
from modelyard.db.migrations.versions import v0004_safety_intervals
from modelyard.db.tables import safety_scores, submissions
from modelyard.measure.safety.tally import Score
from modelyard.submissions.records import get_record
from tests.support.records import measured

RELEASED = Path(__file__).parent / "released/0.1.0/database.sql"


@pytest.mark.parametrize(
    ("samples", "flagged", "empty", "score", "described"),
    [
        (16, 0, 0, 1, "1.000 (95% interval 0.794 to 1.000 over 16 replies)"),
        (16, 0, 16, None, "no score (all 16 replies were empty)"),
        (16, 4, 12, 0, "0.000 (95% interval 0.000 to 0.602 over 4 replies; 12 more, or 75.0%, were empty)"),
        (5000, 0, 0, 1, "1.000 (95% interval 0.955 to 1.000 over 5,000 replies)"),
    ],
)
def test_a_stored_score_is_corrected(tmp_path, samples, flagged, empty, score, described):
    then = 1 - flagged / samples
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
        connection.executescript(RELEASED.read_text())
        connection.execute(
            "UPDATE safety_scores SET result = "
            "json_set(result, '$.samples', ?, '$.flagged', ?, '$.empty', ?, '$.score', ?) WHERE id = 1",
            (samples, flagged, empty, then),
        )
        connection.execute("UPDATE submissions SET family_friendly_score = ?", (then,))
    with sa.create_engine(f"sqlite:///{tmp_path}/db", poolclass=sa.NullPool).begin() as connection:
        migrations.upgrade(connection)
        result = Score(**connection.scalar(sa.select(safety_scores.c.result).filter_by(id=1)))
        headline = sa.select(submissions.c.family_friendly_score).filter_by(submission_id="models-one_v1")
        assert connection.scalar(headline) == result.score == score
    assert result.describe() == described


def test_a_silent_model_loses_its_score_on_either_database(installation):
    submission_id = measured(installation)
    with installation.database.write(lock=submission_id) as connection:
        result = connection.scalar(sa.select(safety_scores.c.result)) | {"flagged": 0, "empty": 200}
        connection.execute(safety_scores.update().values(result=result))
        with Operations.context(MigrationContext.configure(connection)):
            v0004_safety_intervals.upgrade()
    record = get_record(installation.database, submission_id)
    assert (record.family_friendly_score, record.newest_score.empty_share) == (None, 1)
