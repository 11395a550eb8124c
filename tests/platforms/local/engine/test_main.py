"""The engine as a process."""

import os
import signal
import subprocess
import sys
import time

import httpx
import psutil

from tests.support.models import tiny_model

ENGINE = [sys.executable, "-m", "modelyard.engine"]


def test_it_publishes_a_loopback_port_serves_and_ends_on_sigterm_in_mid_request(tmp_path):
    folder, port_file = tiny_model(tmp_path / "model"), tmp_path / "port"
    files = sorted(folder.iterdir())
    options = ["--served-model-name", "tiny", "--port", "0", "--port-file", port_file, "--threads", "1"]
    engine = subprocess.Popen(
        [*ENGINE, folder, *options], env=os.environ | {"MODELYARD_SERVICE_TOKEN": "key"}
    )
    try:
        while not port_file.exists():
            assert engine.poll() is None
            time.sleep(0.05)
        port = int(port_file.read_text())
        assert [tuple(each.laddr) for each in psutil.Process(engine.pid).net_connections()] == [
            ("127.0.0.1", port)
        ]

        body = {"model": "tiny", "prompt": "a", "max_tokens": 4000, "ignore_eos": True, "stream": True}
        url, headers = f"http://127.0.0.1:{port}/v1/completions", {"Authorization": "Bearer key"}
        assert httpx.post(url, json=body).status_code == 401
        with httpx.stream("POST", url, json=body, headers=headers, timeout=60) as reply:
            lines = reply.iter_lines()
            assert "text_completion" in next(lines)
            engine.send_signal(signal.SIGTERM)
            assert engine.wait(30) == 0
    finally:
        engine.kill()
        engine.wait()
    assert sorted(folder.iterdir()) == files


def test_a_model_that_cannot_load_ends_it_with_the_cause_and_no_port(tmp_path):
    port_file = tmp_path / "port"
    port_file.write_text("1")
    ended = subprocess.run([*ENGINE, tmp_path, "--port-file", port_file], capture_output=True, text=True)
    assert ended.returncode == 2
    assert ended.stderr.splitlines()[-1].startswith(f"error: {tmp_path} has no config.json")
    assert not port_file.exists()
