"""The sweep runs in a process of its own, whose limit the server does not share."""

import subprocess
import sys

import pytest

from modelyard.endpoint import Endpoint
from modelyard.measure.profiling.job import Job, encode_job, parse_line
from modelyard.measure.profiling.settings import Sweep, Workload
from tests.support.simulated_server import running_server


@pytest.fixture
def limited(tokenizer_folder):
    def run(ulimit, latency, **sweep):
        with running_server(latency, streams=False) as server:
            job = Job(
                endpoint=Endpoint(server.url, "m"),
                tokenizer=str(tokenizer_folder),
                workload=Workload(input_tokens=8, output_tokens=2, best_of=1),
                sweep=Sweep(**sweep),
            )
            shell = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh"]
            command = [*shell, sys.executable, "-m", "modelyard.profiling", encode_job(job)]
            return subprocess.run(command, capture_output=True, text=True), server

    return run


def test_a_concurrency_above_the_soft_limit_fails_no_request(limited):
    ran, _ = limited("-Sn 64", lambda _: 0.3, batches=[100], samples=100)
    (row,) = parse_line(ran.stdout.splitlines()[-1]).latencies
    assert (row.samples, row.errors) == (100, 0)


def test_a_fixed_sweep_above_the_hard_limit_is_refused_before_any_load(limited):
    ran, server = limited("-n 64", lambda _: 0.002, batches=[1, 100], samples=4)
    assert (ran.returncode, server.bodies) == (2, [])
    assert "concurrency of 100" in ran.stderr
    assert "ulimit -n" in ran.stderr


def test_an_adaptive_sweep_goes_on_until_a_level_meets_the_hard_limit(limited):
    ran, _ = limited("-n 64", lambda _: 0.02, latency_target=30, samples=6)
    levels = [parse_line(line) for line in ran.stdout.splitlines()]
    assert [(level.batch_size, level.errors) for level in levels] == [(1, 0), (4, 0), (16, 0)]
    assert ran.returncode == 2
    assert "ulimit -n" in ran.stderr


def test_an_adaptive_sweep_that_stays_below_the_hard_limit_ends_well(limited):
    ran, _ = limited("-n 64", lambda _: 0.05, latency_target=0.01, samples=6)
    assert ran.returncode == 0, ran.stderr
