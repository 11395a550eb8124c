from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from modelyard.errors import Missing
from modelyard.ranking import battles
from modelyard.ranking.battles import Battle, add_judged, list_battles, open_pair, vote
from modelyard.ranking.leaderboard import Query, leaderboard
from modelyard.ranking.ratings import stored
from modelyard.ranking.ratings.stored import rate_all
from modelyard.ranking.settings import RatingSettings
from modelyard.submissions import submissions
from tests.support.battles import battles_file, import_and_rate, import_file, row_of

ALL, NO_JUDGE = RatingSettings(), RatingSettings(include_judge=False)


def test_a_vote_counts_once_even_when_sent_many_times_at_once(abcd):
    battle_id = open_pair(abcd.database, "a", "b")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: vote(abcd.database, battle_id, "model_b", ALL), range(8)))
    a, b = row_of(abcd, "a"), row_of(abcd, "b")
    assert (a.num_battles, a.win_ratio, b.num_battles, b.win_ratio) == (1, 0, 1, 1)
    assert a.last_battle_at == list_battles(abcd.database, limit=5)[0]["at"]


def test_an_old_pair_takes_no_vote(abcd, monkeypatch):
    battle_id = open_pair(abcd.database, "a", "b")
    monkeypatch.setattr(battles, "VOTE_WITHIN", timedelta(0))
    with pytest.raises(Missing):
        vote(abcd.database, battle_id, "tie", ALL)


def test_ratings_are_stored_and_rating_again_changes_nothing(abcd):
    assert not rate_all(abcd.database, ALL).rows
    import_and_rate(abcd, ("a", "b", 100, 10))
    first = row_of(abcd, "a")
    assert (first.celo_rating, first.win_ratio) == pytest.approx((1200, 100 / 110))
    import_and_rate(abcd, ("c", "a", 100, 10))
    assert [row_of(abcd, model).celo_rating for model in "bac"] == pytest.approx([800, 1200, 1600])
    before = row_of(abcd, "c")
    rate_all(abcd.database, ALL)
    assert (row_of(abcd, "c").celo_low, row_of(abcd, "c").num_battles) == pytest.approx(
        (before.celo_low, 110)
    )
    assert (row_of(abcd, "d").celo_rating, row_of(abcd, "d").win_ratio) == (None, None)


def test_a_dry_run_stores_nothing(abcd, tmp_path):
    import_file(abcd, battles_file(tmp_path / "votes.csv", ("a", "b", 2, 1)))
    assert len(rate_all(abcd.database, ALL, store=False).rows) == 2
    assert row_of(abcd, "a").celo_rating is None


def test_a_vote_during_the_fit_is_not_lost_from_the_counts(abcd, monkeypatch):
    def fit_during_a_vote(*arguments, fit=stored.rate_again):
        vote(abcd.database, open_pair(abcd.database, "a", "c"), "model_a", ALL)
        return fit(*arguments)

    monkeypatch.setattr(stored, "rate_again", fit_during_a_vote)
    import_and_rate(abcd, ("a", "b", 2, 1))
    assert [row_of(abcd, model).num_battles for model in "abc"] == [4, 3, 1]


def test_the_judges_votes_are_marked_and_can_be_left_out(abcd):
    for key in "112":
        add_judged(abcd.database, Battle("c", "a", "model_a", key), "big-model", ALL)
    import_and_rate(abcd, ("a", "b", 2, 1))
    assert (row_of(abcd, "a").num_battles, row_of(abcd, "a").num_model_labelled) == (5, 2)
    rate_all(abcd.database, NO_JUDGE)
    add_judged(abcd.database, Battle("c", "a", "model_a", "3"), "big-model", NO_JUDGE)
    assert (row_of(abcd, "a").num_battles, row_of(abcd, "a").num_model_labelled) == (3, 0)
    assert (row_of(abcd, "c").num_battles, row_of(abcd, "c").celo_rating) == (0, None)
    sources = [(each["source"], each["model_labelled"]) for each in list_battles(abcd.database, limit=2)]
    assert sources == [("judge", True), ("import", False)]


def test_the_leaderboard_ranks_marks_sorts_and_searches(abcd):
    import_and_rate(abcd, ("a", "b", 20, 10), ("b", "c", 20, 10), ("c", "d", 20, 10))
    for model, speed in {"a": 2, "b": 1, "c": 3}.items():
        submissions.update(abcd.database, model, throughput_at_target=speed, developer_uid=f"Team{model}_%")

    def shown(**query):
        page = leaderboard(abcd.database, Query(**query))
        return page.total, [(row.submission_id, row.rank, row.pareto) for row in page.submissions]

    assert shown(limit=4) == (5, [("a", 1, True), ("b", 2, False), ("c", 3, True), ("d", 4, None)])
    assert shown(sort="throughput_at_target", descending=False, limit=1, offset=1) == (5, [("a", 1, True)])
    assert shown(search="TEAMB_") == (1, [("b", 2, False)])
    assert (shown(search="%")[0], shown(status="deployed")[0]) == (3, 0)
