"""Two real gateways on PostgreSQL, under steady load, through what happens in production."""

import collections
import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from modelyard.lifecycle import names
from modelyard.traffic import keys
from modelyard.traffic.requests import KeyRequest
from tests.gateway.running import as_a_command, model_at, promote
from tests.support.installations import environment_for, quick_installation
from tests.support.servers import running_postgres, wait_for


class Load:
    """Each replica gets a key of its own, so that the counts can be told apart."""

    def __init__(self, gateway, key):
        self.gateway, self.key = gateway, key
        self.answers, self.stop = [], threading.Event()

    def run(self):
        while not self.stop.wait(0.02):
            self.answers.append(self.gateway.chat("prod", self.key).status_code)

    def goes_on(self):
        before = len(self.answers)
        wait_for(lambda: len(self.answers) > before + 20, "more answers", every=0.02)


@pytest.mark.servers
def test_no_request_fails_and_the_counts_add_up(tmp_path, serve):
    with contextlib.ExitStack() as stack:
        postgres = stack.enter_context(running_postgres())
        url = postgres.new_database()
        installation = stack.enter_context(contextlib.closing(quick_installation(tmp_path, database_url=url)))
        database = installation.database
        old, new = (model_at(installation, serve(text)) for text in ("Old", "New"))
        promote(installation, old)
        kept, lost = loads = [
            Load(
                stack.enter_context(
                    as_a_command(environment_for(tmp_path, database_url=url), tmp_path / name)
                ),
                keys.add(database, KeyRequest(name=name, models=["prod"])).key,
            )
            for name in ("kept", "lost")
        ]
        clients = stack.enter_context(ThreadPoolExecutor(4))
        for load in loads:
            stack.callback(load.stop.set)
        running = {clients.submit(load.run): load for load in loads * 2}

        def all_say(text):
            assert [load.gateway.says("prod") for load in loads] == [text, text]
            for load in loads:
                load.goes_on()

        def counted():
            return {key.name: key.requests for key in keys.page(database).keys}

        def until_stale_is(value):
            for load in loads:
                wait_for(lambda load=load: load.gateway.metric("routes_stale") == value, f"staleness {value}")

        all_say("Old")
        promote(installation, new)
        all_say("New")
        with postgres.stopped():
            until_stale_is(1)
            all_say("New")
        until_stale_is(0)
        names.roll_back(database, "prod", installation.settings.lifecycle, None)
        all_say("Old")

        before_its_last_batch = len(lost.answers)
        wait_for(lambda: counted()["lost"] >= before_its_last_batch, "the counts from the outage")
        lost.gateway.process.kill()
        kept.goes_on()
        kept.stop.set()
        for client, load in running.items():
            error = client.exception()
            assert isinstance(error, httpx.TransportError) if load is lost else error is None
        kept.gateway.process.terminate()
        kept.gateway.process.wait(60)

        assert collections.Counter(kept.answers + lost.answers).keys() == {200}
        logged = [json.loads(line) for line in (tmp_path / "kept").read_text().splitlines()]
        assert counted()["kept"] == len(kept.answers) == sum(line["key"] == "kept" for line in logged)
        assert before_its_last_batch <= counted()["lost"] <= len(lost.answers) + 2
