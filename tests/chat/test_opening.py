import asyncio

from tests.support.chats import conversation
from tests.support.deployed import deployed
from tests.support.installations import quick_installation
from tests.support.scripted import classification, completion, scripted


def test_a_configured_reward_endpoint_picks_the_reply_once_it_is_the_default(tmp_path, monkeypatch):
    monkeypatch.setenv("RANKER_KEY", "key")
    with (
        scripted(lambda _: completion(("Likely", [-0.1]), ("Better", [-5.0]))) as model,
        scripted(
            lambda body: classification([[float("Better" in text)] for text in body["input"]])
        ) as ranker,
    ):
        ours = {"url": ranker.endpoint.url, "model": "ranker", "api_key_env": "RANKER_KEY"}
        installation = quick_installation(
            tmp_path, default_reward_model="ours", reward_endpoints={"ours": ours}
        )
        reply = asyncio.run(
            installation.chats.open(deployed(installation, model.endpoint)).reply(conversation("Hi"))
        )

    assert reply.model_output == "Better"
    assert (ranker.paths[0], ranker.headers[0]["Authorization"]) == ("/classify", "Bearer key")
