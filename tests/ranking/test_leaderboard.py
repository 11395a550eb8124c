"""What the leaderboard, the list and a record say after the settings, the votes or the groups have changed."""

import random

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from modelyard.db import tables
from modelyard.db.migrations.versions import v0017_curves_and_lists
from modelyard.db.tables import curve_points
from modelyard.installation import Installation
from modelyard.measure.profiling import stored_curves
from modelyard.measure.profiling.curve import throughput_at
from modelyard.measure.profiling.results import Profile, Row
from modelyard.ranking import battles, unrated
from modelyard.ranking.leaderboard import Query, leaderboard
from modelyard.settings.schema import Settings
from modelyard.submissions import submissions
from modelyard.submissions.gates import Gates
from modelyard.submissions.records import shown_record
from modelyard.web.app import create_app
from tests.support.battles import import_and_rate
from tests.support.installations import quick_settings, submitted
from tests.support.records import add_profile, measured, profile_at


def curve(*points):
    rows = [
        Row(batch_size=size, latency_mean=mean, throughput=size / mean, samples=99) for size, mean in points
    ]
    return Profile(latencies=rows, latency_target=3.7, throughput_at_target=throughput_at(rows, 3.7))


def with_settings(installation, **changes):
    changes["database_url"] = installation.settings.database_url
    changed = Installation(Settings(**quick_settings(installation.settings.home.parent, **changes)))
    changed.database = installation.database
    return changed


def client(installation):
    return TestClient(create_app(lambda: None, lambda: installation))


def ids(installation, latency=3.7, **query):
    return [
        each.submission_id for each in leaderboard(installation.database, Query(**query), latency).submissions
    ]


@pytest.fixture
def crossing(abcd):
    """`a` is rated best, and is the faster at 3.7 s. `b` is the faster at 2 s, and `c`'s curve ends at 1 s."""
    curves = {
        "a": curve((1, 1.5), (21, 4)),
        "b": curve((1, 1), (11, 2), (13, 4)),
        "c": curve((1, 0.5), (4, 1)),
    }
    for model, profile in curves.items():
        add_profile(abcd, model, "cpu", profile)
    import_and_rate(abcd, ("a", "b", 20, 10), ("b", "c", 20, 10))
    return abcd


def test_figures_sorts_filters_and_the_front_are_those_of_the_present_target(crossing):
    def front(latency, **query):
        return [each.submission_id for each in leaderboard(crossing.database, Query(**query), latency).front]

    assert [ids(crossing, at, sort="throughput_at_target", limit=3) for at in (3.7, 2)] == [
        [*"acb"],
        [*"bca"],
    ]
    assert [ids(crossing, at, min_throughput=4) for at in (3.7, 2, 0.4)] == [[*"ac"], [*"bc"], []]
    assert (front(3.7), front(2), front(2, search="nobody"), front(2, offset=3)) == (["a"], *[[*"ab"]] * 3)
    http = client(with_settings(crossing, latency_target=2))
    for rows in (
        http.get("/api/leaderboard").json()["submissions"],
        http.get("/api/submissions").json()["submissions"],
        http.get("/api/export").json(),
    ):
        speeds = {row["submission_id"]: row["throughput_at_target"] for row in rows}
        assert [speeds[model] for model in "abcd"] == [2.5, 5.5, None, None]
    assert [row["latency_target"] for row in rows if row["submission_id"] in "abcd"] == [2, 2, 2, None]


def test_a_record_and_its_gates_follow_the_present_target(installation):
    model, price = measured(installation, speeds=(2,)), {"price_per_gpu_hour": 3.6}

    def record(**settings):
        return shown_record(installation.database, model, with_settings(installation, **settings).settings)

    faster = record(latency_target=2, pools={"cpu": price})
    profile = faster.serving_profile
    assert (faster.latency_target, faster.throughput_at_target, faster.throughput_3p7s) == (2, 1.37, 2)
    assert profile.throughput_at_target_interval[0] < 1.37 < profile.throughput_at_target_interval[1]
    assert profile.cost_per_1000_requests == pytest.approx(1 / 1.37)
    assert [Gates(min_throughput=1.5).judge(each)[0].passed for each in (record(), faster)] == [True, False]
    assert record(pools={"cpu": {"sweep": {"latency_target": 2}}}).throughput_at_target == 1.37
    assert "no throughput at 60 s" in record(latency_target=60).serving_profile.warnings[0]
    add_profile(installation, model, "cpu", profile_at(2, batches=(1, 3)), day=1)
    assert [len(record(latency_target=at).serving_profile.warnings) for at in (3.7, 2)] == [1, 0]


def test_sql_and_python_agree_on_any_curve_whether_stored_or_migrated(abcd):
    draw = random.Random(0)
    for day in range(1, 7):
        rows = [
            Row(
                batch_size=size,
                latency_mean=draw.uniform(1, 9),
                samples=50,
                errors=draw.choice([0, 0, 0, 50]),
            )
            for size in draw.sample(range(1, 99), day + 1)
        ]
        add_profile(abcd, "a", "cpu", Profile(latencies=rows, latency_target=3.7), day=day)
        for latency in (draw.uniform(0.5, 10) for _ in range(8)):
            query = sa.select(stored_curves.throughput_at(latency)).where(
                tables.submissions.c.submission_id == "a"
            )
            assert abcd.database.scalar(query) == throughput_at(rows, latency)
    add_profile(abcd, "a", "l40s", profile_at(2), day=9)
    stored = abcd.database.rows(curve_points.select())
    with abcd.database.write(lock="test") as connection:
        connection.execute(curve_points.delete())
        v0017_curves_and_lists.copy_curves(connection, curve_points)
    assert abcd.database.rows(curve_points.select()) == stored != []


def test_the_least_safety_score_leaves_out_those_without_one(abcd):
    for model, score in {"a": 0.9, "b": 0.89, "c": 0}.items():
        submissions.update(abcd.database, model, family_friendly_score=score)
    assert [ids(abcd, min_family_friendly=least) for least in (0.9, 0)] == [["a"], [*"abc"]]
    for query in ("min_family_friendly=90", "min_throughput=-1", "min_throughput=nan", "rating_group=0"):
        answer = client(abcd).get(f"/api/leaderboard?{query}")
        assert (answer.status_code, query.partition("=")[0] in answer.json()["detail"]) == (422, True)


def test_search_ignores_case_in_any_script_and_takes_the_text_literally(abcd):
    names = {"a": "Zoë ΟΔΟΣ Straße", "b": "Ёжик İzmir", "c": r"[x]+ (\d.*)? 模型", "d": "Zoe STRASSE"}
    for model, name in names.items():
        submissions.update(abcd.database, model, model_name=name)
    wanted = {"ZOË": "a", "οδος": "a", "strasse": "ad", "STRAẞE": "ad", "ёЖИК": "b", "IZMIR": "b"}
    wanted |= {r"[X]+ (\D.*)?": "c", "模型": "c", "z.e": "", "(": "c", "\\": "c", "^": ""}
    wanted |= {"\xa0ZOE\u0308": "a"}  # As pasted, with a decomposed accent.
    assert {text: "".join(ids(abcd, search=text)) for text in wanted} == wanted


def test_votes_are_rated_before_a_ranking_or_else_counted_as_unrated(abcd, monkeypatch):
    model = submitted(abcd)

    def after_voting_for(winner):
        for _ in range(10):
            battles.vote(
                abcd.database, battles.open_pair(abcd.database, model, "b"), winner, abcd.settings.ratings
            )
        board = client(abcd).get("/api/leaderboard").json()
        return board["submissions"][0]["submission_id"], board["unrated_battles"]

    assert after_voting_for("model_b") == ("b", 0)
    monkeypatch.setattr(unrated, "MAX_BATTLES", 19)
    assert [after_voting_for("model_a") for _ in range(2)] == [("b", 10), ("b", 20)]
    assert shown_record(abcd.database, model, abcd.settings).unrated_battles == 20


def test_each_group_has_its_own_ranks_and_front(crossing):
    add_profile(crossing, "d", "cpu", curve((1, 1), (99, 4)))
    [other] = set(ids(crossing)) - set("abcd")
    import_and_rate(crossing, ("d", other, 9, 1))
    first, second = (leaderboard(crossing.database, Query(rating_group=group)) for group in (None, 2))
    assert [[each.submission_id for each in page.front] for page in (first, second)] == [["a"], ["d"]]
    assert [(each.submission_id, each.rank) for each in second.submissions] == [("d", 1), (other, 2)]
