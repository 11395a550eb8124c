import pytest
import sqlalchemy as sa
from airflow.models.dag import DagModel
from sqlalchemy.orm import Session

from modelyard.orchestration.generator import shard_of
from modelyard.orchestration.internals.caretaker import files_of
from modelyard.submissions import ids


@pytest.fixture
def session():
    engine = sa.create_engine("sqlite://")
    DagModel.__table__.create(engine)
    with Session(engine) as session:
        yield session


def add_dag(session, dag_id, file, is_stale=False):
    place = {"bundle_name": "ours", "relative_fileloc": file}
    session.add(DagModel(dag_id=dag_id, is_stale=is_stale, **place))


def test_the_first_submission_is_looked_for_beside_the_submit_dag(session):
    add_dag(session, "modelyard_submit", "team/submit.py")
    assert files_of(["first_v1"], session) == {("ours", "team/submissions.py")}
    assert files_of([], session) == set()


def test_only_the_shard_of_a_new_submission_is_parsed(session):
    def file(name):
        return f"part_{shard_of(name, 3)}.py"

    add_dag(session, "modelyard_submit", "submit.py")
    add_dag(session, ids.dag_id("old_v1"), "removed.py", is_stale=True)
    for name in (f"model_v{version}" for version in range(20)):
        add_dag(session, ids.dag_id(name), file(name))

    for name in (f"new_v{version}" for version in range(10)):
        assert files_of([name], session) == {("ours", file(name))}
