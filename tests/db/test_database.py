import contextlib
import signal
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from modelyard.db import migrations, tables
from modelyard.db.database import Database
from modelyard.errors import BadInput, ModelyardError, NonRetryableError
from modelyard.submissions.record import Summary
from tests.support.installations import submitted
from tests.support.servers import free_port


def test_the_migrations_build_exactly_the_tables(installation):
    with installation.database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": migrations.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_the_results_view_has_the_fields_of_the_record(installation):
    submission_id = submitted(installation)
    with installation.database.read() as connection:
        row = connection.execute(sa.text("SELECT * FROM submission_results")).one()
    assert row._fields == tuple(Summary.model_fields)
    assert (row.submission_id, row.latencies, row.family_friendly_score) == (submission_id, None, None)


# It has done its imports when it says so, or those would spread the workers further apart than a migration lasts.
WORKER = """
import sys, alembic.command, psycopg
from modelyard.db.database import Database
print("ready", flush=True)
sys.stdin.read()
print(Database(sys.argv[1]).installation)
"""


def test_workers_that_start_together_migrate_once(database_url):
    command = [sys.executable, "-c", WORKER, database_url]
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        workers = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(4)]
        assert [worker.stdout.readline() for worker in workers] == [b"ready\n"] * 4
        for worker in workers:
            worker.stdin.close()
        assert len({worker.stdout.read() for worker in workers}) == 1
    assert [worker.returncode for worker in workers] == [0] * 4


def test_a_worker_that_is_killed_while_migrating_leaves_no_half_schema(database_url):
    killer = """
import os, sqlalchemy as sa
sa.event.listen(sa.Engine, "after_cursor_execute", lambda *call: "CREATE VIEW" in call[2] and os.kill(os.getpid(), 9))
"""
    killed = subprocess.run([sys.executable, "-c", killer + WORKER, database_url], input=b"")
    assert killed.returncode == -signal.SIGKILL

    with contextlib.closing(Database(database_url, check=False)) as database, database.read() as connection:
        assert sa.inspect(connection).get_table_names() == []
    with contextlib.closing(Database(database_url)) as database, database.read() as connection:
        assert migrations.version(connection) == migrations.HEAD


def test_a_failed_transaction_leaves_nothing(installation):
    def insert_then_fail():
        with installation.database.write(lock="any") as connection:
            connection.execute(tables.installation.insert().values(id="second"))
            raise KeyError

    with pytest.raises(KeyError):
        insert_then_fail()
    with installation.database.read() as connection:
        assert list(connection.scalars(tables.installation.select())) == [installation.id]


def test_a_database_from_a_newer_release_is_refused(installation, database_url):
    with installation.database.write(lock="schema") as connection:
        connection.execute(sa.text("UPDATE modelyard_version SET version_num = '9999'"))
    with pytest.raises(NonRetryableError, match="newer Modelyard"):
        Database(database_url)
    # As when that release migrates while we wait for the lock.
    with (
        installation.database.write(lock="schema") as connection,
        pytest.raises(NonRetryableError, match="newer Modelyard"),
    ):
        migrations.upgrade(connection)


def test_an_unreachable_database_is_named_without_its_password():
    with pytest.raises(ModelyardError, match="Cannot open the database") as raised:
        Database(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/yard")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["mysql://host/name", "records.db", "sqlite://", "sqlite://me:pw@host/name"])
def test_other_databases_are_refused(url):
    with pytest.raises(BadInput, match="database_url should look like"):
        Database(url)
