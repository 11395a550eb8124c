import math
import random
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from modelyard.db.migrations.versions import v0017_curves_and_lists
from modelyard.ranking import feedback
from modelyard.ranking.thumbs import Sums
from modelyard.ranking.votes import Feedback
from modelyard.submissions.records import get_record
from modelyard.traffic.replies import Origin
from tests.support.installations import quick_installation, submitted


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def installation(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else ""
    yield (installation := quick_installation(tmp_path, database_url=url))
    installation.close()


def sums_of(*voters):
    sums = Sums()
    for votes, ups in voters:
        sums = sums.replace(Sums(), Sums.of_voter(votes, ups))
    return sums


def test_independent_votes_have_the_binomial_standard_error():
    sums = sums_of(*[(1, 1)] * 70, *[(1, 0)] * 30)
    assert (sums.ratio, sums.standard_error) == (0.7, pytest.approx(math.sqrt(0.7 * 0.3 / 100)))


def test_users_who_always_vote_alike_count_once_each_and_one_user_shows_no_certainty():
    assert sums_of(*[(10, 10)] * 7, *[(10, 0)] * 3).standard_error == pytest.approx(math.sqrt(0.7 * 0.3 / 10))
    assert sums_of((100, 70)).standard_error == pytest.approx(math.sqrt(0.7 * 0.3 / 100))


@pytest.mark.parametrize("up", [0, 1])
def test_votes_that_all_agree_are_as_uncertain_as_their_voters_are_few(up):
    voters = [[(1, up)], [(100, 100 * up)], [(10, 10 * up)] * 9, [(1, up)] * 99]
    assert [sums_of(*each).standard_error for each in voters] == pytest.approx([0.5, 0.5, 0.1, 0.01])


def test_votes_and_changes_of_mind_from_many_threads_give_the_figures_of_the_last_votes(installation):
    database, model, draw = installation.database, submitted(installation), random.Random(0)
    origins = [
        Origin(f"{number:032x}", 0, model, cohort=draw.choice([None, 1, 1, 2, 3])) for number in range(40)
    ]
    votes = {origin: [draw.random() < 0.5, origin.cohort == 1 or draw.random() < 0.3] for origin in origins}

    def cast(origin):
        return [
            feedback.add(database, origin, Feedback(reply_id="", thumbs_up=up)).replaced
            for up in votes[origin]
        ]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(cast, origins)) == [[False, True]] * 40

    by_voter = defaultdict(list)
    for origin, (_, last) in votes.items():
        by_voter[origin.cohort or origin.request_id].append(last)
    ratio = sum(map(sum, by_voter.values())) / 40
    error = math.sqrt(sum((sum(each) - ratio * len(each)) ** 2 for each in by_voter.values())) / 40
    query = sa.text("SELECT num_feedback, thumbs_up_ratio, thumbs_up_ratio_se FROM submission_results")
    assert tuple(database.first(query)) == pytest.approx((40, ratio, error))


def test_a_stored_standard_error_of_zero_is_corrected(installation):
    database, model = installation.database, submitted(installation)
    feedback.add(database, Origin("1", 0, model), Feedback(reply_id="", thumbs_up=True))
    with database.write(lock=model) as connection:
        connection.execute(sa.text("UPDATE submissions SET thumbs_up_ratio_se = 0"))
        v0017_curves_and_lists.correct_standard_errors(connection)
    assert get_record(database, model).thumbs_up_ratio_se == 0.5


def test_comments_come_newest_first_and_go_with_their_vote(installation):
    database, model = installation.database, submitted(installation)
    assert get_record(database, model).thumbs_up_ratio is None
    for number, text in [(1, "first"), (2, " a\0b 😀\n"), (3, "  "), (4, "taken back"), (4, None)]:
        feedback.add(
            database, Origin(str(number), 0, model), Feedback(reply_id="", thumbs_up=True, text=text)
        )
    page = feedback.comments(database, model, limit=10)
    assert ([each.text for each in page.comments], page.total) == (["a\ufffdb 😀", "first"], 2)
