"""One model cannot harm another."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from modelyard.chat import sandbox
from tests.chat.test_sandbox import LOOP
from tests.gateway.running import model_at
from tests.support.installations import quick_installation
from tests.support.servers import wait_for
from tests.support.streaming_server import HOLD


def test_past_its_limit_a_model_answers_429_and_others_as_usual(tmp_path, serve, start):
    installation, slow = quick_installation(tmp_path, gateway={"max_requests": 3}), serve(HOLD, "Late")
    full, other = model_at(installation, slow), model_at(installation, serve("Hello"))
    gateway = start(installation)
    with ThreadPoolExecutor(3) as clients:
        waiting = clients.map(gateway.says, [full] * 3)
        wait_for(lambda: len(slow.bodies) == 3, "the requests", every=0.01)
        refused, queue, neighbour = (
            gateway.chat(full),
            gateway.metric("queue", submission=full),
            gateway.says(other),
        )
        slow.release.set()
    assert (refused.status_code, refused.headers["Retry-After"], queue, neighbour) == (429, "1", 3, "Hello")
    assert [*waiting, gateway.says(full)] == ["Late"] * 4
    assert gateway.metric("requests_total", outcome="overloaded") == 1


def test_a_reply_that_takes_too_long_is_given_up_and_cancelled(tmp_path, serve, start):
    installation, slow = quick_installation(tmp_path, gateway={"timeout_seconds": 0.5}), serve(HOLD)
    model = model_at(installation, slow, formatter="default")
    late = start(installation).chat(model)
    assert (late.status_code, "gateway.timeout_seconds" in late.text) == (502, True)
    wait_for(lambda: slow.cancelled == len(slow.bodies), "the request to be cancelled", every=0.01)


def test_a_dozen_requests_for_a_looping_template_get_its_error_and_a_neighbour_answers(
    installation, serve, start, monkeypatch
):
    monkeypatch.setattr(sandbox, "CPU_SECONDS", 0.5)
    monkeypatch.setattr(sandbox, "_paused", {})
    server = serve("Hello")
    looping, other = (
        model_at(installation, server, "loop", quantization="none"),
        model_at(installation, server),
    )
    Path(installation.chats.source(looping).artifact, "chat_template.jinja").write_text(LOOP)
    gateway = start(installation)
    with ThreadPoolExecutor(12) as clients:
        refused = clients.map(gateway.chat, [looping] * 12)
        assert gateway.says(other) == "Hello"
    assert {(each.status_code, "ran for longer" in each.text) for each in refused} == {(502, True)}
