"""A gateway on a real socket, since a test client neither streams nor disconnects."""

import contextlib
import socket
import subprocess
import sys
import threading

import httpx
import openai
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from modelyard.gateway.app import create_app
from modelyard.lifecycle import names
from tests.support.deployed import deployed
from tests.support.servers import free_port, wait_for

KEY = "a-key-of-the-environment"
HI = [{"role": "user", "content": "Hi"}]


class Gateway:
    def __init__(self, port, process=None):
        self.port, self.process = port, process
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {KEY}"},
            timeout=60,
            verify=False,
        )
        self.openai = openai.OpenAI(
            base_url=f"http://127.0.0.1:{port}/v1", api_key=KEY, max_retries=0, timeout=60
        )

    def chat(self, model, key=KEY, **fields):
        body = {"model": model, "messages": HI} | fields
        return self.http.post("/v1/chat/completions", json=body, headers={"Authorization": f"Bearer {key}"})

    def says(self, model):
        response = self.chat(model)
        assert response.is_success, response.text
        return response.json()["choices"][0]["message"]["content"]

    def stream(self, model, **fields):
        return self.openai.chat.completions.create(model=model, messages=HI, stream=True, **fields)

    def metric(self, metric, /, **labels):
        """The sum of the series that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"modelyard_gateway_{metric}" and sample.labels.items() >= labels.items()
        )

    def close(self):
        self.http.close()
        self.openai.close()


@contextlib.contextmanager
def in_a_thread(installation):
    config = uvicorn.Config(
        create_app(installation, [KEY]), log_config=None, ws="none", timeout_graceful_shutdown=5
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: server.started, "the gateway", every=0.01)
        try:
            with contextlib.closing(Gateway(listener.getsockname()[1])) as gateway:
                yield gateway
        finally:
            server.should_exit = True
            thread.join()


@contextlib.contextmanager
def as_a_command(environment, log, *options):
    """`log` is the file for its standard output."""
    command = [sys.executable, "-m", "modelyard", "gateway", "--port", str(port := free_port()), *options]
    with (
        log.open("w") as output,
        subprocess.Popen(
            command, env=environment | {"MODELYARD_GATEWAY_KEYS": KEY}, stdout=output
        ) as process,
        contextlib.closing(Gateway(port, process)) as gateway,
    ):

        def is_up():
            assert process.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return gateway.http.get("/health").is_success

        try:
            wait_for(is_up, "the gateway", 120)
            yield gateway
        finally:
            process.terminate()


def model_at(installation, server, name="tiny", *, best_of=1, stopping_words=None, **fields):
    params = {
        "max_input_tokens": 256,
        "max_output_tokens": 8,
        "best_of": best_of,
        "stopping_words": stopping_words,
    }
    return deployed(installation, server.endpoint, name, generation_params=params, **fields)


def promote(installation, *models, name="prod"):
    for model in models:
        names.promote(installation.database, name, model, installation.settings.lifecycle, None)
