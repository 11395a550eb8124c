"""Battles from their scores, and installations with submissions to hold them."""

import json

import numpy as np

from modelyard.db.tables import submissions
from modelyard.ranking.battles import submission_ids
from modelyard.ranking.files.reader import read_battles
from modelyard.ranking.imports import import_battles
from modelyard.ranking.ratings.stored import rate_all
from modelyard.ranking.ratings.tally import tally
from tests.support.installations import submitted

WINNERS = ("model_a", "model_b", "tie")


def tally_of(*scores):
    """Each score is (a, b, wins, losses), with ties as an optional fifth."""
    rows = [
        (a, b, outcome, count) for a, b, *counts in scores for outcome, count in enumerate(counts) if count
    ]
    names = list(dict.fromkeys(name for row in rows for name in row[:2]))
    columns = np.array([(names.index(a), names.index(b), *rest) for a, b, *rest in rows]).reshape(-1, 4).T
    return tally(names, *columns)


def expected_scores(truth, battles):
    """Every pair meets `battles` times, and wins what the `truth` says it should."""
    pairs = [(a, b) for a in truth for b in truth if a < b]
    wins = [round(battles / (1 + 10 ** ((truth[b] - truth[a]) / 400))) for a, b in pairs]
    return [(a, b, won, battles - won) for (a, b), won in zip(pairs, wins, strict=True)]


def battles_file(path, *scores):
    rows = (
        f"{a},{b},{winner}\n" * count
        for a, b, *counts in scores
        for winner, count in zip(WINNERS, counts, strict=False)
    )
    path.write_text("model_a,model_b,winner\n" + "".join(rows))
    return path


def import_file(installation, path, **options):
    found = read_battles(path, submission_ids(installation.database))
    return import_battles(installation.database, found, installation.settings.ratings, **options)


def import_and_rate(installation, *scores):
    import_file(
        installation, battles_file(installation.settings.home.parent / "battles.csv", *scores), as_new=True
    )
    return rate_all(installation.database, installation.settings.ratings)


def on_record(installation, names):
    """Add copies of one real submission under the ids `names`, which is quicker than taking each in."""
    original = submissions.c.submission_id == submitted(installation)
    with installation.database.write(lock="test") as connection:
        row = connection.execute(submissions.select().where(original)).one()._asdict()
        unique = ("submission_id", "service_name", "intake_key")
        connection.execute(submissions.insert(), [row | dict.fromkeys(unique, name) for name in names])


def row_of(installation, submission_id):
    with installation.database.read() as connection:
        return connection.execute(
            submissions.select().where(submissions.c.submission_id == submission_id)
        ).one()


def judge_saying(text):
    return {"choices": [{"message": {"role": "assistant", "content": text}}]}


def prefers_the_longer(body):
    """A judge, for `scripted`."""
    shown = json.loads(body["messages"][-1]["content"])
    return judge_saying("FIRST" if len(shown["first_reply"]) > len(shown["second_reply"]) else "SECOND")
