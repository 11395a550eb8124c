import openai
import pytest

from tests.support.chats import tiny_tokenizer
from tests.support.installations import submitted

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture
def client(http):
    return openai.OpenAI(base_url="http://testserver/v1", api_key="new", http_client=http, max_retries=0)


def test_messages_become_a_conversation(client, server, model):
    messages = [
        {"role": "system", "content": "Kind."},
        {"role": "developer", "content": "A park."},
        {"role": "assistant", "content": "Hello"},
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    ]
    answer = client.chat.completions.create(model=model, messages=messages, extra_body={"bot_name": "Ava"})
    prompt = server.bodies[0]["prompt"]
    assert (
        tiny_tokenizer().decode(prompt)
        == "Ava's Persona: Kind.\n####\nA park.\n<START>\nAva: Hello\nUser: Hi\nAva:"
    )
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("Hello, 世界", "length")
    assert (answer.model, answer.usage.total_tokens) == (model, len(prompt) + 2)


def test_a_stream_carries_the_same_reply(client, model):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    with client.chat.completions.create(model=model, messages=HI, **options) as stream:
        *chunks, last = stream
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Hello, 世界"
    assert (chunks[-1].choices[0].finish_reason, last.usage.completion_tokens) == ("length", 2)


def test_a_request_changes_sampling_for_itself_and_cannot_lengthen_the_reply(client, server, model):
    client.chat.completions.create(model=model, messages=HI, temperature=0, stop="End", max_tokens=3, n=1)
    client.chat.completions.create(model=model, messages=HI, max_completion_tokens=9999, seed=1)
    sent = [(body["temperature"], body["n"], body["stop"], body["max_tokens"]) for body in server.bodies]
    assert sent == [(0, 1, ["\n", "End"], 3), (1, 2, ["\n"], 8)]


def test_vllms_own_sampling_fields_reach_the_model(client, server, model):
    client.chat.completions.create(model=model, messages=HI, extra_body={"top_k": 3, "min_p": 0.5})
    assert (server.bodies[0]["top_k"], server.bodies[0]["min_p"]) == (3, 0.5)


def test_only_what_is_serving_is_listed(client, installation, model):
    submitted(installation, "pending")
    assert [each.id for each in client.models.list()] == [model]


@pytest.mark.parametrize(
    ("changes", "status", "cause"),
    [
        ({"model": "nobody"}, 404, "no submission"),
        ({"n": 2}, 422, "`n` is not supported"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, 422, "`tools` is not supported"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 422, "only text"),
        ({"top_p": 7}, 400, "top_p"),
        ({"extra_body": {"bot_name": "User"}}, 400, "are the same"),
    ],
)
def test_a_refusal_reaches_the_client_with_its_cause(client, model, changes, status, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as refused:
        client.chat.completions.create(**{"model": model, "messages": HI} | changes)
    assert refused.value.status_code == status


def test_a_wrong_key_is_an_authentication_error(client):
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
