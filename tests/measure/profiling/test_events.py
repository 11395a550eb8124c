import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from modelyard.measure.profiling.events import Answer, BrokenReply, WrongChoices
from modelyard.measure.profiling.load import Reply

EVENTS = [
    {"choices": [{"index": 0, "text": "caf\u00e9\u2028", "finish_reason": "length"}]},
    {"choices": [{"index": 1, "text": "data: 猫", "finish_reason": "length"}]},
    {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 6}},
]
LINES = [f"data: {json.dumps(event, ensure_ascii=False)}" for event in EVENTS]
STREAM = "".join(f"{line}\n\n" for line in [*LINES, "data: [DONE]"])
WHOLE = Reply(1, first_token=1, input_tokens=9, output_tokens=3)

cuts = st.lists(st.integers(0, 400)).map(sorted)
KEYS = ["choices", "usage", "index", "text", "finish_reason", "prompt_tokens", "completion_tokens"]
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.just(10**400),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([*KEYS, "prompt_tokens_details"]), inner),
    max_leaves=8,
)


def outcome(data, cuts=(), streamed=True):
    answer = Answer(streamed)
    try:
        for start, stop in itertools.pairwise([0, *cuts, None]):
            answer.feed(data[start:stop], 1)
        return answer.reply(1, 2)
    except (BrokenReply, WrongChoices) as error:
        return str(error)


@pytest.mark.parametrize(
    "text",
    [
        STREAM,
        STREAM.replace("\n", "\r\n"),
        STREAM.replace("\n", "\r"),
        STREAM.replace("data: {", "data:{"),
        "\ufeff" + STREAM,
        ": ping\n\ndata:\n\nretry: 5\n" + STREAM.replace("\n\n", "\n\nevent: message\nid: 1\n"),
        "\n".join(LINES),
    ],
    ids=["lf", "crlf", "cr", "no space", "bom", "other fields", "no end"],
)
def test_every_form_of_stream_reads_alike_whole_or_byte_by_byte(text):
    assert outcome(text.encode()) == outcome(text.encode(), range(len(text.encode()))) == WHOLE


@given(st.integers(0, 300), st.integers(0, 20), st.binary(max_size=8), cuts, st.booleans())
def test_where_a_damaged_stream_is_cut_changes_nothing(at, lost, noise, cuts, streamed):
    data = STREAM.encode()[:at] + noise + STREAM.encode()[at + lost :]
    assert outcome(data, cuts, streamed) == outcome(data, (), streamed)


@given(anything | st.fixed_dictionaries({"usage": st.dictionaries(st.sampled_from(KEYS), anything)}))
def test_any_event_gives_valid_counts_or_a_message(event):
    reply = outcome(f"{STREAM}data: {json.dumps(event)}\n\n".encode())
    if isinstance(reply, Reply):
        counts = (reply.input_tokens, reply.output_tokens, reply.cached_tokens)
        assert all(count is None or 0 <= count < 2**31 for count in counts)


def test_a_stream_that_stops_while_one_choice_goes_on_is_no_reply():
    text = "\n".join(LINES[:2]).replace(', "finish_reason": "length"', "", 1)
    assert outcome(text.encode()) == "the reply ended before it was complete"


def token(text=" a", finish_reason=None, index=0, **fields):
    return {"choices": [{"index": index, "text": text, "finish_reason": finish_reason}], **fields}


def used(tokens):
    return {"prompt_tokens": 9, "completion_tokens": tokens}


def total(tokens):
    return {"choices": [], "usage": used(tokens)}


def timed(*events, choices=1):
    """One event a second, from second 1 on, and then [DONE]."""
    answer = Answer(streamed=True)
    for second, event in enumerate(events, start=1):
        answer.feed(f"data: {json.dumps(event)}\n\n".encode(), second)
    answer.feed(b"data: [DONE]\n\n", len(events))
    return answer.reply(len(events), choices, asked_tokens=3)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (token(finish_reason="abort"), "finish_reason 'abort'"),
        (token(finish_reason="error"), "finish_reason 'error'"),
        (token(finish_reason="repetition"), "finish_reason 'repetition'"),
        (token(finish_reason="content_filter"), "finish_reason 'content_filter'"),
        (token(), "ended before it was complete"),
        ({"error": {"message": "out of memory"}}, "out of memory"),
        ({"object": "error", "message": "out of memory"}, "out of memory"),
        ({"error": "Incomplete generation", "error_type": "incomplete_generation"}, "Incomplete"),
    ],
)
def test_a_stream_that_the_server_cut_short_has_failed_in_spite_of_done(ending, cause):
    with pytest.raises(BrokenReply, match=cause):
        timed(token(finish_reason="length", index=1), token(), ending, total(3), choices=2)


def test_an_aborted_reply_in_one_piece_has_failed():
    assert "abort" in outcome(json.dumps(token(finish_reason="abort")).encode(), streamed=False)


STREAMS = {
    "plain": ([token(), token(), token(finish_reason="length"), total(3)], 1, 1, 1),
    "tgi": ([token(finish_reason=""), token(), token(finish_reason="eos_token", usage=used(3))], 1, 1, 1),
    "no finish reason": ([token(), token(), token(), total(3)], 1, 1, 1),
    "tokens without text": ([token(""), token(), token("", "length"), total(3)], 1, 1, 1),
    "padding events": ([token(""), token(), token(), token(), token("", "length"), total(3)], 1, 2, 1),
    "an event after the end": ([token(), token(), token(finish_reason="stop"), token(""), total(3)], 1, 1, 1),
    "two tokens in an event": ([token(), token(" a a", "length"), total(3)], 1, 1, 0.5),
    "all in one event": ([token(" a a a", "length"), total(3)], 1, 1, None),
    "one choice after the other, each with its own usage": (
        [
            token(" a", "length" if count == 3 else None, index, usage=used(count))
            for index in (0, 1)
            for count in (1, 2, 3)
        ],
        2,
        1,
        1,
    ),
}


@pytest.mark.parametrize(("events", "choices", "first_token", "token_gap"), STREAMS.values(), ids=STREAMS)
def test_counts_and_times_are_right_however_tokens_are_sent(events, choices, first_token, token_gap):
    reply = timed(*events, choices=choices)
    assert (reply.first_token, reply.token_gap, reply.output_tokens) == (first_token, token_gap, 3)
