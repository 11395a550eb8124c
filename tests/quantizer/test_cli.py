import contextlib
import json
import logging
import os
import pty
import resource
import signal
import subprocess
import sys

import pytest
from huggingface_hub import constants

from quantizer import progress
from quantizer.cli import main
from quantizer.errors import BadInput
from quantizer.stores import open_store
from quantizer.stores.folder import FolderStore
from tests.quantizer.jobs import audited, half_written, quantize
from tests.support.models import tiny_model
from tests.support.servers import wait_for


def start(*arguments, **options):
    command = [sys.executable, "-m", "quantizer", "--device", "cpu", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes | options)


@pytest.mark.parametrize(
    ("options", "scheme"),
    [
        ("--quantization s0 --target A100", "w8a8"),
        ("--quantization s0 --target mi300x", "fp8"),
        ("--quantization q4 --target l40s", "w4a16"),
        ("--quantization none --target cpu", "none"),
        ("--quantization s0 --target b200 --scheme fp8", "fp8"),
    ],
)
def test_the_result_is_one_json_value_without_the_users_text(options, scheme, tmp_path, monkeypatch, capsys):
    tiny_model(tmp_path / "acme/private")
    monkeypatch.chdir(tmp_path)

    assert main(["acme/private", "out", *options.split(), "--json", "--result-file", "result.json"]) == 0

    printed = capsys.readouterr().out
    assert printed == (tmp_path / "result.json").read_text()
    assert "private" not in printed
    result, manifest = json.loads(printed), audited(tmp_path / "out")
    assert result.pop("seconds") > 0
    expected = {"scheme": scheme, "size_bytes": manifest.size_bytes, "reused": False, "check": None}
    assert result == expected | {"weight_error": manifest.weight_error}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "source out --target b200",
            "Unknown target 'b200': use one of a100, cpu, h100, h200, l4, l40s, mi300x",
        ),
        ("source out --quantization q3", "invalid choice: 'q3'"),
        ("source", "required: DEST"),
        ("source source", "is not empty"),
        ("source source/config.json", "is a file. Name a folder."),
        ("source gs://bucket/out", "neither a folder nor an s3:// prefix"),
        ("./absent out", "does not exist"),
        ("source out --quantization q4 --calibration absent.txt", "absent.txt"),
        ("source out --quantization q4 --calibration=", "--calibration: cannot be empty"),
        ("source out --revision=", "--revision: cannot be empty"),
        ("source out --mirror=", "--mirror: cannot be empty"),
        ("source/config.json out", "is a file. Name a folder."),
        ("source out --check --scratch out/tmp", "--scratch is inside"),
        ("source out --mirror out", "--mirror is inside"),
        ("source other --result-file source", "Is a directory"),
    ],
)
def test_bad_input_exits_with_2_and_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    tiny_model(tmp_path / "source")
    monkeypatch.chdir(tmp_path)

    assert main(arguments.split()) == 2

    out, err = capsys.readouterr()
    assert (out, err[:7], err.count("\n")) == ("", "error: ", 1)
    assert message in err
    assert not (tmp_path / "out").exists()


def test_a_disk_that_fills_up_gives_a_clear_error_and_the_job_can_go_on_later(tmp_path):
    source, dest = tiny_model(tmp_path / "source", shards=3), tmp_path / "out"

    job = start(
        source, dest, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))
    )

    assert job.communicate()[1].startswith("error: The disk is full")
    assert job.returncode == 1
    assert not (dest / "manifest.json").exists()
    assert not (dest / "config.json").exists()
    assert not half_written(dest)
    assert quantize(source, dest).manifest == audited(dest)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_a_stopped_job_keeps_its_finished_shards(stop, hub, place, tmp_path):
    # The last shard holds 25 MB of ballast and stalls, so that it is in flight when the signal comes.
    def add_ballast(tensors):
        tensors["model.ballast"] = tensors["lm_head.weight"].repeat(300, axis=0)

    tiny_model(hub.repos["acme/tiny"], shards=3, edit=add_ballast)
    hub.stall_after = 20_000_000
    store, early = open_store(place), {f"model-0000{number}-of-00003.safetensors" for number in (1, 2)}
    with start("acme/tiny", place) as job:
        wait_for(
            lambda: early <= store.list().keys() and hub.bytes_sent() > 20_000_000 and half_written(place),
            "two shards",
        )
        job.send_signal(stop)
        errors = job.communicate()[1]

    if stop != signal.SIGKILL:
        assert (job.returncode, errors.splitlines()[-1][:26]) == (1, "error: Stopped by a signal")
        assert not half_written(place)
    assert "manifest.json" not in store.list()
    with pytest.raises(BadInput, match="holds an unfinished artifact of another"):
        quantize("acme/tiny", place, "fp8")
    kept = {name: store.list()[name] for name in early}
    hub.stall_after = None
    hub.requests.clear()

    quantize("acme/tiny", place)

    assert {request.file for request in hub.requests if request.sent > 40_000} == {
        "model-00003-of-00003.safetensors"
    }
    assert kept.items() <= store.list().items()
    assert audited(place).files == quantize(hub.repos["acme/tiny"], tmp_path / "unbroken").manifest.files


def test_a_log_gets_a_line_now_and_then(hub, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.02)
    caplog.set_level(logging.INFO, "quantizer")
    hub.bytes_per_second = 3e6

    assert main(["acme/tiny", str(tmp_path / "out")]) == 0

    lines = [record.getMessage() for record in caplog.records if record.name.startswith("quantizer")]
    counted = [line for line in lines if not line.startswith("Working: ")]
    assert {line.split(":")[0] for line in counted} == {"Downloading", "Quantizing"}
    assert all(" of 1 MB, " in line for line in counted)


def test_a_log_gets_its_lines_while_a_folder_is_only_checksummed(tmp_path, monkeypatch, caplog):
    source = tiny_model(tmp_path / "source")
    quantize(source, tmp_path / "out")
    monkeypatch.setattr(progress, "LINE_SECONDS", 0.02)
    caplog.set_level(logging.INFO, "quantizer")

    def slow_checksum(store, file):
        wait_for(lambda: "Working: " in caplog.text, "a line", timeout=5)
        return store.sha256(file)

    monkeypatch.setattr(FolderStore, "checksum", slow_checksum)

    assert main([str(source), str(tmp_path / "out")]) == 0


def test_a_terminal_gets_bars(hub, tmp_path):
    hub.bytes_per_second = 1e6
    screen, terminal = pty.openpty()
    drawn = b""

    with start(
        "acme/tiny", tmp_path / "out", "--json", stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as job:
        os.close(terminal)
        with os.fdopen(screen, "rb", 0) as output, contextlib.suppress(OSError):
            while piece := output.read(4096):
                drawn += piece
        assert json.load(job.stdout)["scheme"] == "w8a8"

    assert "Quantizing" in drawn.decode()
    assert "━" in drawn.decode()
