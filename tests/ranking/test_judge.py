import asyncio
import json
import subprocess
import sys

import pytest
import sqlalchemy as sa
from pydantic import ValidationError

from modelyard.chat.client import ServiceError
from modelyard.db.tables import battles
from modelyard.packaged import DAGS
from modelyard.ranking.battles import list_battles
from modelyard.ranking.judge import decide, judge_battles
from modelyard.ranking.settings import JudgeSettings
from tests.support.battles import judge_saying, prefers_the_longer, row_of
from tests.support.chats import conversation
from tests.support.deployed import deployed
from tests.support.installations import environment_for
from tests.support.scripted import refusal, saying, scripted


def settings_for(server, **fields):
    return JudgeSettings(url=f"{server.endpoint.url}/v1/", model="big-model", **fields)


def decided(answer, reply_a="A longer reply", reply_b="Short"):
    with scripted(answer) as server:
        return asyncio.run(decide(settings_for(server), conversation("Hi"), reply_a, reply_b))


@pytest.fixture
def talker(installation):
    with scripted(saying("A longer reply")) as one, scripted(saying("Short")) as other:
        deployed(installation, other.endpoint)
        yield deployed(installation, one.endpoint)


def run(installation, server, **fields):
    judge, chats = settings_for(server, **fields), installation.chats.open
    return asyncio.run(
        judge_battles(installation.database, chats, judge, installation.settings.ratings, "run", None)
    )


def test_the_better_reply_wins_on_either_side():
    assert decided(prefers_the_longer) == "model_a"
    assert decided(prefers_the_longer, "Short", "A longer reply") == "model_b"


@pytest.mark.parametrize(
    "text", ["FIRST", "The second is dull.\n\n**Verdict:** first.\n", "<think>Hm</think>\nTie"]
)
def test_a_judge_that_favours_a_position_gives_ties(text):
    assert decided(lambda _: judge_saying(text)) == "tie"


@pytest.mark.parametrize("text", ["Not the first", "FIRST, SECOND or TIE", "", None])
def test_an_unclear_answer_is_no_vote(text):
    with pytest.raises(ServiceError, match="not FIRST, SECOND or TIE"):
        decided(lambda _: judge_saying(text))


def test_equal_replies_tie_without_asking():
    assert decided(lambda _: refusal(500, "Asked"), "Same", "Same") == "tie"


def test_a_run_stores_model_labelled_votes_from_a_judge_that_sees_no_names(installation, talker, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "sesame")
    with scripted(prefers_the_longer) as server:
        assert run(installation, server, battles=6, api_key_env="JUDGE_KEY") == {"decided": 6, "failed": 0}
    assert (row_of(installation, talker).num_wins, row_of(installation, talker).num_model_labelled) == (6, 6)
    assert {each["judge"] for each in list_battles(installation.database, limit=9)} == {"big-model"}
    assert (set(server.paths), server.headers[0]["Authorization"]) == (
        {"/v1/chat/completions"},
        "Bearer sesame",
    )
    assert talker not in json.dumps(server.bodies)


def test_votes_on_one_conversation_share_its_label(installation, talker, tmp_path):
    path = tmp_path / "two.jsonl"
    path.write_text("".join(conversation(text).model_dump_json() + "\n" for text in ("Hi", "Bye")))
    with scripted(prefers_the_longer) as server:
        run(installation, server, battles=8, concurrency=1, conversations=str(path))
    with installation.database.read() as connection:
        labels = connection.scalars(sa.select(battles.c.conversation).order_by(battles.c.id)).all()
    asked = ["Bye" in json.dumps(body) for body in server.bodies[::2]]
    assert len(set(labels)) == len(set(zip(labels, asked, strict=True))) == 2


def test_an_outage_ends_the_run_early_and_the_next_try_holds_only_the_rest(installation, talker):
    with scripted(
        lambda body: prefers_the_longer(body) if len(server.bodies) <= 4 else refusal(503, "Down")
    ) as server:
        with pytest.raises(ServiceError, match="Down"):
            run(installation, server, battles=9, concurrency=1)
        assert len(server.bodies) == 4 + 5
    with scripted(prefers_the_longer) as recovered:
        run(installation, recovered, battles=9)
    assert (len(recovered.bodies), row_of(installation, talker).num_battles) == (2 * 7, 9)


@pytest.mark.parametrize(
    "fields", [{"model": "m"}, {"url": "http://judge"}, {"url": "http://u:p@judge", "model": "m"}]
)
def test_half_a_judge_or_a_login_in_its_url_is_refused(fields):
    with pytest.raises(ValidationError):
        JudgeSettings(**fields)


RUN_THE_DAG = """
from airflow.dag_processing.dagbag import DagBag
from airflow.utils import db
from modelyard.packaged import DAGS

db.initdb()
dag = DagBag(DAGS / "judge.py").dags["modelyard_judge"]
assert dag.schedule == "15 * * * *"
assert dag.test().state == "success"
"""


def test_the_dag_is_scheduled_once_there_is_a_judge_and_stores_its_votes(installation, talker, tmp_path):
    with scripted(prefers_the_longer) as server:
        environment = environment_for(
            tmp_path, judge={"url": server.endpoint.url, "model": "big", "battles": 3}
        )
        environment |= {"AIRFLOW_HOME": str(tmp_path / "airflow"), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
        environment["AIRFLOW__CORE__DAGS_FOLDER"] = str(DAGS)
        done = subprocess.run(
            [sys.executable, "-c", RUN_THE_DAG], env=environment, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert row_of(installation, talker).num_model_labelled == 3
