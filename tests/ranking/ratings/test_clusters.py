"""Votes that share a conversation or a user."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from benchmarks.ratings_coverage import Clusters, Scene, coverage, simulate
from modelyard.ranking.files.reader import read_battles
from modelyard.ranking.ratings import covariance
from modelyard.ranking.ratings.scale import rate
from modelyard.ranking.ratings.stored import rate_all
from modelyard.ranking.ratings.tally import Clustered
from modelyard.ranking.retirement import retirements
from modelyard.ranking.settings import RetirementRule
from tests.support.battles import WINNERS, import_file

RANDOM = np.random.default_rng(0)
VOTES = pd.DataFrame(
    [(*RANDOM.permutation(list("abcd"))[:2], RANDOM.choice(WINNERS)) for _ in range(400)],
    columns=["model_a", "model_b", "winner"],
)


def margins(ratings):
    return {row.submission_id: row.celo_high - row.celo_rating for row in ratings.rows}


def rated(table, folder, suffix="csv"):
    path = folder / f"votes.{suffix}"
    table.to_csv(path, index=False) if suffix == "csv" else table.to_parquet(path)
    return rate(read_battles(path).tally())


def five_times(*columns):
    return pd.concat([VOTES.assign(**dict.fromkeys(columns, VOTES.index))] * 5, ignore_index=True)


@pytest.mark.parametrize(
    "scene",
    [
        Scene(10, 400, conversations=Clusters(80, shift=250)),
        Scene(10, 400, users=Clusters(5)),
        Scene(10, 400, users=Clusters(300, skew=1)),
        Scene(10, 400, conversations=Clusters(40), users=Clusters(12)),
    ],
    ids=["conversations", "few users", "unequal users", "both"],
)
def test_intervals_cover_the_truth_where_those_of_independent_votes_do_not(scene):
    *ours, independent = coverage(scene, runs=50)
    assert ours == pytest.approx([0.95, 0.95], abs=0.025)
    assert independent < 0.85


@pytest.mark.parametrize(
    "columns", [["conversation_id"], ["judge"], ["evaluation_session_id"], ["question_id", "user_id"]]
)
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_same_vote_five_times_says_no_more_than_once(tmp_path, columns, suffix):
    once = margins(rated(VOTES, tmp_path))
    assert margins(rated(five_times(*columns), tmp_path, suffix)) == pytest.approx(once, rel=0.06)


def test_blank_ids_ids_of_one_vote_and_a_single_judge_change_nothing(tmp_path):
    plain = rated(VOTES, tmp_path).rows
    for columns in ({"conversation_id": ""}, {"question_id": VOTES.index}, {"judge": "gpt4_pair"}):
        assert rated(VOTES.assign(**columns), tmp_path).rows == plain


def test_a_single_conversation_says_about_as_much_as_one_vote(tmp_path):
    assert min(margins(rated(VOTES.assign(conversation_id="c"), tmp_path)).values()) > 400


def test_ids_may_begin_late_and_groups_that_never_met_keep_their_own(tmp_path):
    others = pd.concat([VOTES] * 2).replace(dict(zip("abcd", "wxyz", strict=True)))
    apart = margins(rated(others, tmp_path)) | margins(rated(five_times("judge"), tmp_path))
    assert margins(rated(pd.concat([others, five_times("judge")]), tmp_path)) == pytest.approx(apart)


def test_stored_battles_keep_their_conversations(abcd, tmp_path):
    from_file = rated(five_times("conversation_id"), tmp_path)
    import_file(abcd, tmp_path / "votes.csv")
    assert margins(rate_all(abcd.database, abcd.settings.ratings)) == pytest.approx(
        margins(from_file), rel=0.05
    )


def test_a_group_too_large_for_dense_algebra_gets_like_intervals(monkeypatch):
    _, battles = simulate(Scene(60, 500, users=Clusters(40)), np.random.default_rng(0))
    dense = margins(rate(battles))
    monkeypatch.setattr(covariance, "DENSE_MODELS", 10)
    assert margins(rate(battles)) == pytest.approx(dense, rel=0.1)


@pytest.mark.parametrize("conversations", [8, 80])
def test_equal_models_are_not_retired_on_the_luck_of_their_conversations(conversations):
    random, rule = np.random.default_rng(0), RetirementRule(keep_top=1)
    scene = Scene(2, 3000, spread=0, conversations=Clusters(conversations, shift=300))
    runs = [simulate(scene, random)[1] for _ in range(60)]
    ours, independent = (
        np.mean([bool(retirements(rate(each), each.models, (), rule)) for each in tallies])
        for tallies in (runs, [replace(each, clustered=Clustered.none()) for each in runs])
    )
    assert ours <= 2 * rule.risk < 0.2 < independent


@pytest.mark.parametrize(("conversations", "retired"), [(1, []), (4, []), (80, ["b"])])
@pytest.mark.parametrize("battles", [400, 5000])
def test_losing_every_vote_retires_a_model_only_over_enough_conversations(
    tmp_path, conversations, retired, battles
):
    votes = [("a", "b", "model_a", at % conversations) for at in range(battles)]
    ratings = rated(pd.DataFrame(votes, columns=[*VOTES.columns, "conversation_id"]), tmp_path)
    assert [
        each.submission_id for each in retirements(ratings, "ab", (), RetirementRule(keep_top=1))
    ] == retired
