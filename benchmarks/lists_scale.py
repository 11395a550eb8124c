"""`list`, `export` and the leaderboard with many submissions: python -m benchmarks.lists_scale [--submissions N]

Each submission has a curve, a rating, a job and a service. Each command is a process of its own, beside pandas
reading the view `submission_results` whole. Over HTTP the server is Modelyard's application alone, without Airflow.
Exits with 1 if one of our processes reaches 300 MiB.
"""

import argparse
import contextlib
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from modelyard.db import tables
from tests.support.installations import environment_for, quick_installation
from tests.support.records import measured
from tests.support.servers import free_port, listens, wait_for

LIMIT_MIB = 300
COMMANDS = ("list", "list --json", "export --format csv", "export --format json", "export --format parquet")
QUERIES = ("", "search=ZOË-99", "sort=throughput_at_target", "min_throughput=2&min_family_friendly=0.95")
HEAD_BYTES = 4096  # More than a header, so that rows have arrived.
PANDAS = """
import sqlite3, sys, pandas
query = "SELECT * FROM submission_results ORDER BY timestamp DESC"
pandas.read_sql(query, sqlite3.connect(sys.argv[1])).to_csv(sys.stdout, index=False)
"""
SERVER = """
import sys, fastapi, uvicorn
from modelyard.installation import Installation
from modelyard.web.app import PREFIX, create_app
root = fastapi.FastAPI()
root.mount(PREFIX, create_app(lambda: None, Installation.load))
uvicorn.run(root, port=int(sys.argv[1]), log_level="warning")
"""


def fill(installation, count):
    """Copies of one real submission, made in SQL because that is quick."""
    measured(installation)
    own, at = {"submission_id": "id"}, "datetime('2026-03-02', n || ' minutes') || '.000000'"
    end = at.replace("03-02", "03-03")
    names = dict.fromkeys(("service_name", "intake_key"), "id") | {"model_name": "'Zoë-' || n"}
    rating = {"celo_rating": "800 + 400 * x", "celo_low": "791 + 400 * x", "celo_high": "809 + 400 * x"}
    figures = {
        "rating_group": "1",
        "throughput_at_target": "0.5 + 4 * y",
        "family_friendly_score": "1 - z / 5",
    }
    slower = {name: f"{name} * (1.3 - 0.7 * y)" for name in ("latency", "next_latency")}
    times = {"started_at": at, "ended_at": end}
    hold = times | {"seen_at": end, "pool": "'cpu'", "gpus": "1"}
    use = {"service_name": "id", "purpose": "'model'", "dag_id": "''", "run_id": "''"}
    with installation.database.write(lock="benchmark") as connection:

        def insert(table, values, copied=False):
            values = ({name: name for name in table.c.keys()} if copied else {}) | values  # noqa: SIM118
            source = f"numbers CROSS JOIN (SELECT * FROM {table} LIMIT 99)" if copied else "numbers"
            connection.exec_driver_sql(
                f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())} FROM {source}"
            )

        draw = random.Random(0).random
        connection.exec_driver_sql("CREATE TEMPORARY TABLE numbers (n, id, x, y, z)")
        numbers = [(n, f"team-model-{n}_v1", draw(), draw(), draw()) for n in range(1, count)]
        connection.exec_driver_sql("INSERT INTO numbers VALUES (?, ?, ?, ?, ?)", numbers)
        insert(tables.submissions, own | names | rating | figures | {"timestamp": at}, copied=True)
        insert(tables.curve_points, own | slower, copied=True)
        insert(tables.services, {"name": "id", "spec": "'{}'"})
        insert(tables.service_uses, own | times | use)
        insert(tables.gpu_holds, own | hold | {"name": "id || '-job'", "stage": "'quantize'"})
        insert(tables.gpu_holds, hold | {"name": "id", "replicas": "1"})


def peak_mib(pid):
    """Not `ru_maxrss`, which starts at the size of the parent."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


def measure(name, arguments, environment):
    started = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE) as process:
        size, peak = len(process.stdout.read(HEAD_BYTES)), 0
        first = time.perf_counter() - started
        while chunk := process.stdout.read1():
            size, peak = size + len(chunk), max(peak, peak_mib(process.pid))
        cpu = sum(psutil.Process(process.pid).cpu_times()[:2])
    assert process.returncode == 0
    seconds = time.perf_counter() - started
    print(f"{name:<34}{first:12.1f}{seconds:8.1f}{cpu:8.1f}{peak:8.0f}{size / 2**20:12.0f}", flush=True)
    return peak


@contextlib.contextmanager
def server(environment):
    port = free_port()
    with subprocess.Popen([sys.executable, "-c", SERVER, str(port)], env=environment) as process:
        try:
            wait_for(lambda: listens("127.0.0.1", port), "the server")
            yield f"http://127.0.0.1:{port}", process.pid
        finally:
            process.terminate()


def time_leaderboard(url, note):
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
        for query in QUERIES:
            times = [
                http.get(f"/modelyard/?{query}").raise_for_status().elapsed.total_seconds() for _ in range(3)
            ]
            print(f"The leaderboard{note}, ?{query}: {statistics.median(times):.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--submissions", type=int, default=100_000)
    for way in ("--in-process", "--over-http"):
        parser.add_argument(way, nargs="*", choices=COMMANDS, default=COMMANDS, metavar="COMMAND")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root, peaks = Path(folder), []
        with contextlib.closing(quick_installation(root)) as installation:
            fill(installation, options.submissions)
        environment = environment_for(root) | {"MODELYARD_AIRFLOW_TOKEN": "any"}
        print(f"{'':<34}{'first rows':>12}{'all (s)':>8}{'CPU':>8}{'MiB':>8}{'MiB written':>12}")
        measure("pandas, to CSV", ["-c", PANDAS, root / "home/modelyard.db"], os.environ)
        peaks += [
            measure(each, ["-m", "modelyard", *each.split()], environment) for each in options.in_process
        ]
        with server(environment | {"MODELYARD_LATENCY_TARGET": "2.5"}) as (url, _):
            time_leaderboard(url, " at a changed target")
        with server(environment) as (url, pid):
            time_leaderboard(url, "")
            for each in options.over_http:
                arguments = ["-m", "modelyard", *each.split(), "--url", url]
                peaks.append(measure(f"{each}, over HTTP", arguments, environment))
            peaks.append(peak_mib(pid))
            print(f"The server's peak: {peaks[-1]:.0f} MiB")
    sys.exit(max(peaks) >= LIMIT_MIB)


if __name__ == "__main__":
    main()
