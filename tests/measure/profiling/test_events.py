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
WHOLE = Reply(1, first_token=1, last_token=1, input_tokens=9, output_tokens=3)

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
def test_any_event_gives_sound_counts_or_a_message(event):
    reply = outcome(f"{STREAM}data: {json.dumps(event)}\n\n".encode())
    if isinstance(reply, Reply):
        counts = (reply.input_tokens, reply.output_tokens, reply.cached_tokens)
        assert all(count is None or 0 <= count < 2**31 for count in counts)


def test_a_stream_that_stops_while_one_choice_goes_on_is_no_reply():
    text = "\n".join(LINES[:2]).replace(', "finish_reason": "length"', "", 1)
    assert outcome(text.encode()) == "the reply ended before it was complete"
