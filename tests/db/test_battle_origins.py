"""Release 0.1.0 kept only a digest of each imported file, and no battle's conversation."""

import contextlib
import hashlib
import random
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa

from modelyard.db import migrations
from modelyard.db.database import Database
from modelyard.db.tables import battles
from modelyard.errors import BadInput
from modelyard.ranking.files.reader import read_battles
from modelyard.ranking.imports import Imported, import_battles
from modelyard.ranking.labels import label
from modelyard.ranking.settings import RatingSettings

RELEASED = Path(__file__).parent / "released/0.1.0/database.sql"
MODELS = "models-one_v1", "models-two_v1"
JUDGED = [f"judge:run:{number}" for number in range(5)]
ADD = "INSERT INTO battles (key, model_a, model_b, winner, source, at) VALUES (?, ?, ?, ?, ?, ?)"


@pytest.fixture
def upgraded(tmp_path):
    """The database, and the winners of a log that was imported with 6 battles and then with 9."""
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as connection, connection:
        connection.executescript(RELEASED.read_text())
        later = "2027-01-01 00:00:00.000000"
        connection.executemany(ADD, [(None, *MODELS, "tie", "import", later)] * 3)
        connection.executemany(ADD, [(key, *MODELS, "tie", "judge", later) for key in JUDGED])
        log = [row[0] for row in connection.execute("SELECT winner FROM battles WHERE source = 'import'")]
        text = "".join("\t".join([*MODELS, winner]) + "\n" for winner in log)
        fingerprint = hashlib.sha256(text.encode()).hexdigest()
        connection.execute("INSERT INTO battle_imports VALUES (?, 9, ?)", (fingerprint, later))
    with sa.create_engine(url := f"sqlite:///{tmp_path}/db", poolclass=sa.NullPool).begin() as connection:
        migrations.upgrade(connection)
    with contextlib.closing(Database(url)) as database:
        yield database, log


@pytest.mark.parametrize("column", ["", "time"])
def test_a_file_from_before_the_upgrade_does_not_count_twice(upgraded, tmp_path, column):
    database, log = upgraded

    def imported(winners):
        rows = [",".join([*MODELS, winner, str(at)]) for at, winner in enumerate(winners)]
        (tmp_path / "votes.csv").write_text("\n".join([f"model_a,model_b,winner,{column}", *rows]))
        return import_battles(database, read_battles(tmp_path / "votes.csv", MODELS), RatingSettings())

    assert [imported(log[:6]), imported(log)] == [Imported(0, 6), Imported(0, 9)]
    for winners in (log[::-1], sorted(log + ["model_b"] * 50), [*log[:8], "model_a"]):
        with pytest.raises(BadInput, match="may count twice"):
            imported(winners)
    assert imported([*log, "model_a"]) == Imported(1, 9)


def test_the_judges_battles_get_the_conversation_that_it_drew(upgraded):
    query = sa.select(battles.c.conversation).where(battles.c.source == "judge").order_by(battles.c.id)
    with upgraded[0].read() as connection:
        found = connection.scalars(query).all()
    assert found == [label(f"judge:{random.Random(key).choice(range(80))}") for key in JUDGED]
