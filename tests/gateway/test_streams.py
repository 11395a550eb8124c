import socket

import openai
import pytest

from tests.gateway.running import HI, KEY, model_at, promote
from tests.support.servers import wait_for
from tests.support.streaming_server import DIE, HOLD


def text_of(chunks):
    return "".join(choice.delta.content or "" for chunk in chunks for choice in chunk.choices)


def test_text_is_sent_as_it_is_made_and_no_part_of_a_stopping_word(installation, serve, start):
    server = serve(" One", " two EN", HOLD, "D three")
    model = model_at(installation, server, stopping_words=["END"])
    promote(installation, model)
    with start(installation).stream("prod", stream_options={"include_usage": True}) as stream:
        early = [next(stream), next(stream)]
        server.release.set()
        ending, usage = stream
    assert (text_of(early), early[0].choices[0].delta.role) == ("One two", "assistant")
    assert (text_of([ending]), ending.choices[0].finish_reason) == ("", "stop")
    assert (usage.usage.prompt_tokens, usage.usage.completion_tokens) == (len(server.bodies[0]["prompt"]), 3)
    assert stream.response.headers["x-modelyard-submission"] == model


def test_a_stream_keeps_reasoning_apart_and_the_clients_helper_puts_it_together(installation, serve, start):
    model = model_at(installation, serve("<th", "ink>Hm", ".</think>", "\nHel", "lo"))
    with start(installation).openai.chat.completions.stream(model=model, messages=HI) as stream:
        for _ in stream:
            pass
        message = stream.current_completion_snapshot.choices[0].message
    assert (message.content, message.reasoning_content) == ("Hello", "Hm.")


def test_a_failure_before_any_text_has_a_status_and_one_after_it_is_an_event(installation, serve, start):
    old, new = serve("Old"), serve("Half", DIE)
    promote(installation, model_at(installation, old), model := model_at(installation, new))
    gateway = start(installation)
    with gateway.stream("prod") as stream:
        assert text_of([next(stream)]) == "Half"
        with pytest.raises(openai.APIError, match="cannot be reached"):
            next(stream)
    assert old.bodies == []  # It had sent text, so it was not repeated.
    new.status = 500
    assert gateway.chat(model, stream=True).status_code == 502
    too_long = gateway.chat(model, stream=True, messages=[{"role": "user", "content": "la " * 500}])
    assert too_long.json()["error"]["code"] == "context_length_exceeded"


def test_a_client_that_leaves_cancels_its_request_at_the_model(installation, serve, start):
    model = model_at(installation, server := serve("One", HOLD))
    gateway = start(installation)
    with gateway.stream(model) as stream:
        next(stream)
    wait_for(lambda: server.cancelled == 1, "the stream to be cancelled", every=0.01)

    whole = f'{{"model": "{model}", "messages": [{{"role": "user", "content": "Hi"}}]}}'
    for count, (path, body) in enumerate(
        [("/v1/chat/completions", whole), (f"/api/submissions/{model}/chat", "{}")], start=2
    ):
        with socket.create_connection(("127.0.0.1", gateway.port)) as client:
            head = (
                f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {KEY}\r\nContent-Type: application/json\r\n"
            )
            client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            wait_for(lambda count=count: len(server.bodies) == count, "the request", every=0.01)
        wait_for(lambda count=count: server.cancelled == count, "the request to be cancelled", every=0.01)
    assert gateway.metric("requests_total", outcome="cancelled") == 3
    assert gateway.metric("queue") == 0
