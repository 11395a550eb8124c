import pytest

from modelyard.errors import BadInput
from modelyard.ranking.leaderboard import Query, leaderboard
from modelyard.submissions.figures import listed
from modelyard.submissions.listing import count_records, list_records
from modelyard.submissions.schema import parse_submission
from tests.support.installations import quick_installation, submitted


def tags_of(given):
    return parse_submission({"model_repo": "a/b", "tags": given}).tags


@pytest.mark.parametrize(
    "given",
    [["commit=4f", "run=7", " commit=4f", ""], "commit=4f, run=7,", {"commit": "4f", "run": 7, "data": None}],
)
def test_tags_are_a_list_an_object_or_a_forms_text(given):
    assert tags_of(given) == ["commit=4f", "run=7"]


@pytest.mark.parametrize("tags", [["a", "b"], ["a, b"], ["[x]", "y"], []])
def test_a_form_gives_back_the_tags_that_it_was_filled_with(tags):
    assert tags_of(listed(tags)) == tags


@pytest.mark.parametrize(
    ("given", "said"), [({"v": 1.1}, "quotes"), (["a\nb"], "one line"), (list(range(33)), "32")]
)
def test_a_tag_that_would_change_or_too_many_are_refused(given, said):
    with pytest.raises(BadInput, match=f"^tags.*{said}"):
        tags_of(given)


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def test_lists_hold_those_that_have_every_tag_asked_for(kind, request, tmp_path):
    url = request.getfixturevalue("postgres_url") if kind == "postgresql" else ""
    database = (installation := quick_installation(tmp_path, database_url=url)).database
    first = submitted(installation, tags=["commit=4f", 'é"%'])
    second = submitted(installation, tags=["commit=4f2", "nightly"])
    for tags, expected in [
        (["commit=4f"], {first}),
        (["commit"], {first, second}),
        (["commit", "nightly", ""], {second}),
        (['é"%'], {first}),
        *(([tag], set()) for tag in ("%", "commi", "Commit")),
    ]:
        assert {each.submission_id for each in list_records(database, tags=tags)} == expected
        assert {each.submission_id for each in leaderboard(database, Query(tag=tags)).submissions} == expected
        assert count_records(database, tags=tags) == len(expected)
    installation.close()
