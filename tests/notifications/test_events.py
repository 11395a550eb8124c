import pytest

from modelyard.db import tables
from modelyard.submissions.status import Status, change_status
from tests.support.installations import submitted


def recorded(database):
    with database.read() as connection:
        return connection.execute(tables.events.select().order_by(tables.events.c.id)).all()


def test_being_deployed_retired_or_failed_is_one_event_each(installation):
    submission_id = submitted(installation)
    for status in (
        "deployed",
        "deployed",
        "protected",
        "deployed",
        "inactive",
        "pending",
        "failed",
        "torndown",
    ):
        change_status(installation.database, submission_id, Status(status), "Because.")
    assert [(event.kind, event.message) for event in recorded(installation.database)] == [
        ("deployed", f"{submission_id} is deployed. Because."),
        ("retired", f"{submission_id} is retired. Because."),
        ("failed", f"{submission_id} failed. Because."),
    ]


def test_a_change_that_is_rolled_back_leaves_no_event(installation):
    submission_id = submitted(installation)

    def change_then_fail():
        with installation.database.write(lock=submission_id) as connection:
            change_status(connection, submission_id, Status.FAILED, "Because.")
            raise KeyError

    with pytest.raises(KeyError):
        change_then_fail()
    assert recorded(installation.database) == []
