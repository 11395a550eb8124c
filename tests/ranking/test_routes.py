import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from modelyard.db.tables import battles
from modelyard.ranking.labels import label
from modelyard.ranking.ratings.stored import rate_all
from modelyard.web.app import create_app
from tests.support.chats import conversation
from tests.support.deployed import deployed
from tests.support.installations import submitted
from tests.support.scripted import refusal, saying, scripted

HELLO = conversation("Hello").model_dump()


@pytest.fixture
def http(installation):
    with TestClient(create_app(lambda: None, lambda: installation)) as client:
        yield client


@pytest.fixture
def speakers(installation):
    """Submission ids by what they say. A third is still pending."""
    submitted(installation)
    with scripted(saying("Yes")) as one, scripted(saying("No")) as other:
        yield {"Yes": deployed(installation, one.endpoint), "No": deployed(installation, other.endpoint)}


def vote(http, pair, winner):
    return http.post(f"/api/battles/{pair['battle_id']}/vote", json={"winner": winner})


def test_blind_votes_reach_the_right_model_and_the_leaderboard(installation, http, speakers):
    for _ in range(6):
        pair = http.post("/api/battles", json=HELLO).json()
        assert pair.keys() == {"battle_id", "reply_a", "reply_b"}
        revealed = vote(http, pair, "model_a" if pair["reply_a"] == "Yes" else "model_b").json()
        assert (revealed["model_a"], revealed["model_b"]) == (
            speakers[pair["reply_a"]],
            speakers[pair["reply_b"]],
        )
    rate_all(installation.database, installation.settings.ratings)
    [best] = http.get("/api/leaderboard?limit=1").json()["submissions"]
    assert (best["submission_id"], best["rank"], best["num_wins"]) == (speakers["Yes"], 1, 6)
    older = http.get("/api/battles?limit=2&before=5").json()["battles"]
    assert [(each["id"], each["source"]) for each in older] == [(4, "api"), (3, "api")]


def test_a_vote_keeps_its_conversation_and_user(installation, http, speakers):
    later = conversation("Hello").followed_by("Bot", "Yes").followed_by("User", "Why?").model_dump()
    named = HELLO | {"conversation_id": 7, "user_id": "u1"}
    for request in (HELLO, later, conversation("Bye").model_dump(), named):
        vote(http, http.post("/api/battles", json=request).json(), "tie")
    battle_id = http.post("/api/battles", json=named).json()["battle_id"]
    http.post(f"/api/battles/{battle_id}/vote", json={"winner": "tie", "user_id": "u2"})
    with installation.database.read() as connection:
        query = sa.select(battles.c.conversation, battles.c.voter).order_by(battles.c.id)
        hello, again, bye, *given = connection.execute(query).all()
    assert hello == again != bye
    assert given == [(label("7"), label("u1")), (label("7"), label("u2"))]


def test_a_vote_can_be_repeated_but_not_changed_or_invented(http, speakers):
    pair = http.post("/api/battles", json=HELLO).json()
    statuses = [vote(http, pair, winner).status_code for winner in ("both", "tie", "tie", "model_a")]
    assert statuses == [422, 200, 200, 409]
    assert [vote(http, {"battle_id": each}, "tie").status_code for each in ("f00", "%00")] == [404, 422]
    assert len(http.get("/api/battles").json()["battles"]) == 1


def test_a_model_that_is_down_is_replaced(installation, http, speakers):
    with scripted(lambda _: refusal(500, "Out of memory")) as broken:
        deployed(installation, broken.endpoint)
        while not broken.bodies:
            pair = http.post("/api/battles", json=HELLO).json()
            assert {pair["reply_a"], pair["reply_b"]} == {"Yes", "No"}


def test_without_two_models_that_answer_there_is_no_pair(installation, http):
    with scripted(lambda _: refusal(500, "Out of memory")) as broken:
        for status, message in [(409, "needs two deployed models"), (502, "Out of memory")]:
            deployed(installation, broken.endpoint)
            response = http.post("/api/battles", json=HELLO)
            assert (response.status_code, message in response.json()["detail"]) == (status, True)


def test_a_bad_leaderboard_query_is_named(http):
    for query in ("sort=pins", "limit=501", "search=%00", "status=up", "colour=red"):
        response = http.get(f"/api/leaderboard?{query}")
        assert (response.status_code, query.partition("=")[0] in response.json()["detail"]) == (422, True)


def test_a_pair_says_when_a_model_could_not_read_the_whole_message(http, speakers):
    assert http.post("/api/battles", json=conversation("la " * 500).model_dump()).json()["truncated"] is True
