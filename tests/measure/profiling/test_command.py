import json

import pytest
import typer
from typer.testing import CliRunner

from modelyard.cli.profile import profile
from modelyard.errors import BadInput, ModelyardError
from tests.support.simulated_server import running_server

app = typer.Typer()
app.command()(profile)


@pytest.fixture
def server(tokenizer):
    with running_server(lambda size: 0.01 * size, tokenizer=tokenizer) as running:
        yield running


@pytest.fixture
def command(server, tokenizer_folder):
    def run(*options):
        target = ["--url", server.url, "--model", "m", "--tokenizer", str(tokenizer_folder)]
        shape = ["--input-tokens", "8", "--output-tokens", "2", "--best-of", "2", "--samples", "3"]
        return CliRunner().invoke(app, [*target, *shape, *map(str, options)], catch_exceptions=False)

    return run


def test_json_is_all_that_standard_output_holds(command):
    result = json.loads(command("--latency-target", 0.15, "--hourly-price", 3.6, "--json").stdout)
    assert result["latency_target"] == 0.15
    assert result["cost_per_1000_requests"] == pytest.approx(1 / result["throughput_at_target"])
    assert {"batch_size", "throughput", "latency_mean", "latency_p50", "latency_p90"} < set(
        result["latencies"][0]
    )


def test_a_person_gets_a_table_and_the_warnings(command, server):
    result = command("--batches", "2, 1", "--url", f"{server.url}/v1/")
    assert [line.split()[0] for line in result.stdout.splitlines()[2:4]] == ["1", "2"]
    assert "outside the measured range" in result.stdout
    assert "Warning: There is no throughput at 3.7 s" in result.stderr


def test_the_key_comes_from_a_variable_and_is_not_saved(command, server, monkeypatch, tmp_path):
    server.api_key = "hunter2"
    monkeypatch.setenv("THE_KEY", "hunter2\n")
    result = command("--batches", 1, "--api-key-env", "THE_KEY", "--resume", tmp_path / "sweep.json")
    assert "3 ok" in result.stderr
    assert "hunter2" not in result.output + (tmp_path / "sweep.json").read_text()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_interrupted_sweep_resumes_from_its_file(command, server, tmp_path, encoding):
    saved = tmp_path / "sweep.json"
    server.fault = lambda number: 503 if number > 4 else None
    with pytest.raises(ModelyardError, match="503"):
        command("--batches", "1,2", "--resume", saved)
    saved.write_text(saved.read_text(), encoding=encoding)
    server.fault = lambda number: None
    result = command("--batches", "1,2", "--resume", saved, "--json")
    assert [row["samples"] for row in json.loads(result.stdout)["latencies"]] == [3, 3]
    assert "Concurrency 1:" not in result.stderr
    with pytest.raises(BadInput, match="another workload"):
        command("--resume", saved, "--best-of", 3)


def test_a_file_with_no_level_yet_does_not_block_a_corrected_command(command, tmp_path):
    saved = tmp_path / "levels.json"
    saved.write_text('{"version": 1, "url": "", "model": "misspelt", "workload": {}, "levels": []}')
    command("--batches", "1", "--resume", saved)
    assert len(json.loads(saved.read_text())["levels"]) == 1


def test_somebody_elses_file_is_left_alone(command, tmp_path):
    (notes := tmp_path / "notes.json").write_text('{"mine": 1}')
    with pytest.raises(BadInput, match="not written by --resume"):
        command("--resume", notes)
    assert notes.read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--batches 1,five", "whole numbers"),
        ("--batches 0", "batches"),
        ("--samples 0", "samples"),
        ("--latency-target nan", "latency_target"),
        ("--input-tokens 99999999", "input_tokens"),
        ("--hourly-price -1", "--hourly-price"),
        ("--url localhost:8000", "base address"),
        ("--url http://localhost:port", "base address"),
        ("--api-key-env NO_SUCH_VARIABLE", "variable that --api-key-env names is not set"),
        ("--api-key-env=", "--api-key-env is empty"),
        ("--tokenizer ./no/such/folder", "not a folder"),
        ("--resume no/such/folder/sweep.json", "Cannot write"),
    ],
)
def test_bad_input_is_refused_before_any_request(command, server, options, message):
    with pytest.raises(BadInput, match=message):
        command(*options.split())
    assert server.bodies == []
