import subprocess
import sys

from modelyard.endpoint import Endpoint
from modelyard.measure.profiling.job import Job, encode_job, format_line, parse_line
from modelyard.measure.profiling.main import main
from modelyard.measure.profiling.results import Level, Profile
from modelyard.measure.profiling.settings import Sweep, Workload
from tests.support.simulated_server import running_server


def test_the_pods_program_resumes_and_reports_without_torch_or_airflow(tokenizer_folder):
    with running_server(lambda _: 0.002, api_key="key") as server:
        job = Job(
            endpoint=Endpoint(server.url, "{{ model }}", {"Authorization": "Bearer key"}),
            tokenizer=str(tokenizer_folder),
            workload=Workload(input_tokens=8, output_tokens=2),
            sweep=Sweep(batches=[1, 2, 3], samples=4),
            done=[Level(batch_size=1, latency_mean=0.5, samples=4)],
        )
        command = [sys.executable, "-X", "importtime", "-m", "modelyard.profiling", encode_job(job)]
        ran = subprocess.run(command, capture_output=True, text=True, check=True)
    *levels, profile = map(parse_line, ran.stdout.splitlines())
    assert [level.batch_size for level in levels] == [2, 3]
    assert isinstance(profile, Profile)
    assert profile.latencies[0].latency_mean == 0.5
    assert server.bodies[0]["model"] == "{{ model }}"
    imported = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert imported & {"aiohttp", "torch", "airflow"} == {"aiohttp"}


def test_lines_are_found_after_a_timestamp_and_others_are_ignored():
    level = Level(batch_size=2, errors=1, first_error='MODELYARD-PROFILE {"latencies": []}\n')
    line = format_line(level)
    assert parse_line(f"2026-01-01T00:00:00Z {line}\r\n") == level
    assert [parse_line(other) for other in ("", "starting {}", line[:-9])] == [None] * 3


def test_an_argument_that_is_no_job_is_bad_input(capsys):
    assert main(["not a job"]) == 2
    assert capsys.readouterr().err.startswith("error: The argument is not a profiling job.")
