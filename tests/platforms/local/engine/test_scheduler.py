from types import SimpleNamespace

from modelyard.platforms.local.engine.protocol import MAX_SEQUENCES
from modelyard.platforms.local.engine.scheduler import next_batch


def generation(samples, unread=0):
    return SimpleNamespace(live=[None] * samples, unread=unread)


def test_a_long_prompt_delays_other_prompts_but_no_stream():
    long, short, streaming = generation(1, unread=900), generation(1, unread=5), generation(8)
    assert next_batch([long, short, streaming], 256) == [long, streaming]


def test_a_wide_request_waits_for_room_and_is_not_overtaken():
    running, wide, narrow = generation(8), generation(MAX_SEQUENCES, unread=5), generation(1, unread=5)
    assert next_batch([running, wide, narrow], 256) == [running]
    assert next_batch([wide, narrow], 256) == [wide]
