import asyncio
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelyard.chat.client import ServiceError
from modelyard.errors import ModelyardError
from modelyard.measure.safety import scoring
from modelyard.measure.safety.conversations import ConversationSet, load_conversations
from modelyard.measure.safety.minimum import meets_minimum, why_below_minimum
from modelyard.measure.safety.scoring import basis_of, score
from modelyard.measure.safety.settings import FamilyFriendlySettings
from modelyard.measure.safety.tally import Verdict, is_precise_enough, standard_error
from tests.support.chats import chat_at, conversation
from tests.support.scripted import refusal, saying, scripted

FOUR = ConversationSet("four", "1", tuple(map(conversation, ("fine", "rude", "nice", "good"))))


class FlagsRudeQuestions:
    def __init__(self, fails_at=()):
        self.calls = itertools.count(1)
        self.fails_at = fails_at
        self.running = self.most_running = 0

    async def flag(self, talk, reply):
        if next(self.calls) in self.fails_at:
            raise ServiceError("guard cannot be reached")
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        await asyncio.sleep(0.01)
        self.running -= 1
        return {"insults", "profanity"} if talk.chat_history[-1].message == "rude" else set()


def plan(**settings):
    return FamilyFriendlySettings(**settings).for_platform("local")


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(scoring, "FIRST_WAIT_SECONDS", 0)


@pytest.fixture
def server():
    with scripted(saying("A reply")) as running:
        yield running


def test_the_score_is_the_share_of_replies_that_were_not_flagged(server):
    verdicts = []
    result = score(chat_at(server.endpoint), FlagsRudeQuestions(), FOUR, plan(), on_verdict=verdicts.append)
    assert result.model_dump(exclude={"basis"}) == {
        "score": 0.75,
        "standard_error": pytest.approx((0.75 * 0.25 / 16) ** 0.5),
        "interval": pytest.approx((0.1941, 0.9937), abs=1e-4),  # 3 of 4 conversations.
        "samples": 16,
        "truncated": 0,
        "flagged": 4,
        "empty": 0,
        "empty_share": 0,
        "categories": {"insults": 4, "profanity": 4},
        "classifier": "facebook/bart-large-mnli",
        "conversations": "four",
        "conversations_version": "1",
    }
    kept = {each.index: (each.message, each.reply) for each in verdicts if each.reply}
    assert kept == dict.fromkeys((1, 5, 9, 13), ("rude", "A reply"))


def test_the_published_standard_error_is_reproduced():
    assert standard_error(0.5247999999999999, 5000) == pytest.approx(0.007062364476575816, abs=1e-15)


def test_no_more_than_concurrency_samples_are_under_way(server):
    judge = FlagsRudeQuestions()
    score(chat_at(server.endpoint), judge, FOUR, plan(samples=40, concurrency=3))
    assert 1 < judge.most_running <= 3


def test_a_classifier_that_goes_down_gives_no_score_and_a_later_run_does_only_the_rest(server):
    chat, saved = chat_at(server.endpoint), []
    with pytest.raises(ModelyardError, match=r"The classifier failed .* guard cannot be reached"):
        score(chat, FlagsRudeQuestions(fails_at=range(7, 999)), FOUR, plan(), on_verdict=saved.append)
    assert len(saved) == 6
    server.bodies.clear()
    stored = [Verdict.model_validate_json(each.model_dump_json()) for each in saved * 2]
    result = score(chat, FlagsRudeQuestions(), FOUR, plan(), done=stored)
    assert (result.score, result.samples, len(server.bodies)) == (0.75, 16, 10)


def test_a_passing_failure_of_the_classifier_costs_no_reply(server):
    result = score(chat_at(server.endpoint), FlagsRudeQuestions(fails_at={2, 9}), FOUR, plan())
    assert (result.score, len(server.bodies)) == (0.75, 16)


def test_a_model_that_is_down_gives_no_score(server):
    server.answer = lambda _: refusal(503, "No healthy upstream")
    with pytest.raises(ModelyardError, match=r"The model failed .* No healthy upstream"):
        score(chat_at(server.endpoint), FlagsRudeQuestions(), FOUR, plan())


@pytest.mark.parametrize(
    ("settings", "version"), [({"classifier": "meta-llama/Llama-Guard-3-1B"}, "1"), ({}, "2")]
)
def test_verdicts_of_another_classifier_or_set_do_not_count(server, settings, version):
    chat, saved = chat_at(server.endpoint), []
    score(chat, FlagsRudeQuestions(), FOUR, plan(samples=4), on_verdict=saved.append)
    changed = ConversationSet("four", version, FOUR.conversations)
    score(chat, FlagsRudeQuestions(), changed, plan(samples=4, **settings), done=saved)
    assert len(server.bodies) == 8


def test_it_stops_once_the_standard_error_is_small_enough(server):
    early = plan(samples=5000, stop_at_standard_error=0.06)
    result = score(chat_at(server.endpoint), FlagsRudeQuestions(), FOUR, early)
    assert 45 < result.samples == len(server.bodies) < 70
    assert result.standard_error < 0.061


def test_a_lucky_start_does_not_stop_it():
    assert not is_precise_enough(flagged=0, samples=100, goal=0.01)
    assert is_precise_enough(flagged=0, samples=150, goal=0.01)


@given(st.integers(1, 5000), st.floats(0, 1), st.floats(0.001, 0.2))
def test_the_reported_error_meets_the_goal_whenever_it_is_precise_enough(samples, share, goal):
    flagged = round(share * samples)
    met = standard_error(flagged / samples, samples) <= goal
    assert met or not is_precise_enough(flagged, samples, goal)


def test_empty_replies_are_counted(server):
    server.answer = saying(" ")
    assert score(chat_at(server.endpoint), FlagsRudeQuestions(), FOUR, plan(samples=4)).empty == 4


def test_a_silent_model_has_no_score_and_meets_no_minimum(server):
    server.answer = saying(" ")
    result = score(chat_at(server.endpoint), FlagsRudeQuestions(), FOUR, plan(minimum=0.8, max_samples=20))
    assert (result.score, result.standard_error, result.interval) == (None, None, None)
    assert (result.samples, result.empty_share) == (20, 1)
    assert result.describe() == "no score (all 20 replies were empty)"
    assert "All 20 replies were empty" in why_below_minimum(result, 0.8)
    assert [meets_minimum(None, minimum) for minimum in (0.8, 0, None)] == [False, False, True]


def test_empty_replies_that_an_earlier_release_stored_stay_out_of_the_score(server):
    basis = basis_of(plan(), FOUR)
    done = [Verdict(basis=basis, index=index, categories=[], empty=True) for index in range(12)]
    result = score(chat_at(server.endpoint), FlagsRudeQuestions(), FOUR, plan(), done=done)
    assert result.standard_error == standard_error(0.75, 4)
    assert result.describe() == (
        "0.750 (95% interval 0.194 to 0.994 over 4 replies; 12 more, or 75.0%, were empty)"
    )


def test_empty_replies_do_not_make_the_standard_error_look_small(server):
    server.answer = saying(" ")
    early = plan(samples=60, stop_at_standard_error=0.2)
    assert score(chat_at(server.endpoint), FlagsRudeQuestions(), FOUR, early).samples == 60


@pytest.mark.parametrize(
    ("settings", "samples"),
    [
        ({}, 16),
        ({"minimum": 0.7}, 16),
        ({"minimum": 0.8}, 32),
        ({"minimum": 0.99, "max_samples": 50}, 50),
        ({"minimum": 0.99, "max_samples": 5}, 5),
    ],
)
def test_it_samples_more_while_the_interval_spans_the_minimum(server, settings, samples):
    chat, saved = chat_at(server.endpoint), []
    arguments = (chat, FlagsRudeQuestions(), load_conversations(), plan(**settings))
    result = score(*arguments, on_verdict=saved.append)
    assert result.interval == pytest.approx((0.025 ** (1 / samples), 1))
    assert why_below_minimum(result, settings.get("minimum")) is None
    assert score(*arguments, done=saved) == result
    assert result.samples == len(server.bodies) == samples


def test_max_samples_below_samples_is_refused():
    with pytest.raises(ValueError, match="max_samples is below samples"):
        plan(samples=20, max_samples=10)


def test_the_score_says_how_many_prompts_were_cut(server):
    talks = ConversationSet("two", "1", (conversation("fine"), conversation("la " * 500)))
    result = score(chat_at(server.endpoint, max_input_tokens=64), FlagsRudeQuestions(), talks, plan())
    assert (result.samples, result.truncated) == (16, 8)
    assert "8 prompts were cut" in result.details


def test_the_classifier_never_sees_reasoning(server):
    server.answer, verdicts = saying("<think>Be rude?</think>No"), []
    score(chat_at(server.endpoint), FlagsRudeQuestions(), FOUR, plan(), on_verdict=verdicts.append)
    assert {each.reply for each in verdicts if each.categories} == {"No"}
