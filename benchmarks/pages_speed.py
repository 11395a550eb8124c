"""Every page and API call on a full database: python -m benchmarks.pages_speed [--database-url URL]

Times are those of the plugin's application, in this process: no network, and no check of Airflow's login.
The models are stand-ins that answer at once, and no run is started.
Exits with 1 if a median is over 300 ms. The import and a lifecycle pass, which are no calls, are timed once.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import sqlalchemy as sa
from fastapi.testclient import TestClient

from benchmarks.ratings_speed import write_battles
from modelyard.db.tables import submissions
from modelyard.lifecycle.dispatch import Runs
from modelyard.lifecycle.scheduled_pass import plan
from modelyard.ranking.ratings.stored import rate_all
from modelyard.submissions.status import Status, change_status
from modelyard.web.app import create_app
from tests.support.battles import import_file, on_record
from tests.support.deployed import deployed
from tests.support.installations import quick_installation
from tests.support.records import add_profile, measured, profile_at
from tests.support.scripted import saying, scripted

LIMIT_MS = 300
REPEATS = 10
ACTIONS = ("protect", "unprotect", "add-target", "deactivate", "redeploy", "cancel", "teardown", "resubmit")
HI = {"chat_history": [{"sender": "User", "message": "Hi"}]}


@contextlib.contextmanager
def timed(what):
    started, cpu = time.perf_counter(), time.process_time()
    yield
    print(
        f"{what}: {time.perf_counter() - started:.1f} s ({time.process_time() - cpu:.1f} s of CPU)",
        flush=True,
    )


def fill(installation, models=10_000, battles=1_000_000):
    """Inactive submissions with throughputs, and battles that link them all in one group."""
    names, path = (
        [f"team-model-{index}_v1" for index in range(models)],
        installation.settings.home.parent / "all.csv",
    )
    on_record(installation, names)
    speeds = np.random.default_rng(0).uniform(0.5, 5, models).tolist()
    update = (
        submissions.update()
        .where(submissions.c.submission_id == sa.bindparam("name"))
        .values(status="inactive")
    )
    with installation.database.write(lock="benchmark") as connection:
        rows = zip(names, speeds, strict=True)
        connection.execute(update, [{"name": name, "throughput_at_target": speed} for name, speed in rows])
    write_battles(path, battles, models)
    with timed(f"Import {battles:,} battles"):
        import_file(installation, path)
    rate_all(installation.database, installation.settings.ratings)


def reads(old, serving):
    return [
        "/",
        "/?search=model-9&sort=throughput_at_target&offset=1000",
        f"/submissions/{old}",
        "/compare?" + "&".join(f"id={each}" for each in [old, *serving[:7]]),
        *("/chat", "/battle", f"/submit?like={old}", "/openapi.json"),
        *("/api/submissions", "/api/submissions?limit=500&offset=9000", f"/api/submissions/{old}"),
        *("/api/leaderboard", "/api/battles", "/api/names", "/api/ab-tests"),
    ]


def timings(http, old, serving):
    """Yield a name and milliseconds for each call. Each change is made to a submission of its own."""

    def call(name, method, path, body=None):
        started = time.perf_counter()
        answer = http.request(method, path, json=body).raise_for_status()
        yield f"{method} {name}", 1000 * (time.perf_counter() - started)
        return answer

    for index, one in enumerate(serving[: REPEATS + 1]):
        for path in reads(old, serving):
            yield from call(path.replace(old, "ID")[:56], "GET", path)
        pair = yield from call("/api/battles", "POST", "/api/battles", HI)
        yield from call("vote", "POST", f"/api/battles/{pair.json()['battle_id']}/vote", {"winner": "tie"})
        name, test = (
            f"/api/names/name-{index}",
            {"name": f"test-{index}", "submissions": [one, serving[-1]], "hours": 1},
        )
        for each in (one, serving[-1]):
            yield from call("name", "PUT", name, {"submission_id": each})
        yield from call("name", "GET", name)
        yield from call("rollback", "POST", f"{name}/rollback")
        yield from call("name", "DELETE", name)
        yield from call("/api/ab-tests", "POST", "/api/ab-tests", test)
        yield from call("A/B test", "GET", f"/api/ab-tests/{test['name']}")
        yield from call("end of an A/B test", "POST", f"/api/ab-tests/{test['name']}/end")
        bodies = {"chat": HI, "add-target": {"target": "l40s"}}
        for action in ("chat", *ACTIONS):
            yield from call(action, "POST", f"/api/submissions/{one}/{action}", bodies.get(action))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database-url", default="", help="Of an empty database. SQLite by default.")
    url = parser.parse_args().database_url
    with tempfile.TemporaryDirectory() as folder, scripted(saying("Hello")) as server:
        installation = quick_installation(Path(folder), database_url=url)
        fill(installation)
        serving = [deployed(installation, server.endpoint) for _ in range(50)]
        targets = ["l40s", "mi300x"]
        old = measured(installation, "old", (1.4, 2.6), targets=targets)
        for week in range(1, 53):
            for target in targets:
                add_profile(installation, old, target, profile_at(2), day=7 * week)
        change_status(installation.database, old, Status.INACTIVE, "It has no stand-in to answer for it.")
        runs = mock.Mock(Runs)
        runs.is_paused.return_value = False
        app = create_app(lambda: None, lambda: installation, runs)
        http, found = TestClient(app), {}
        for name, milliseconds in timings(http, old, serving):
            found.setdefault(name, []).append(milliseconds)
        with timed("A lifecycle pass, up to its decisions"):
            plan(installation, dry_run=False)
    print(f"{'ms':<62}{'first':>7}{'median':>7}{'worst':>7}")
    for name, (first, *warm) in found.items():
        print(f"{name:<62}{first:7.0f}{statistics.median(warm):7.0f}{max(warm):7.0f}")
    sys.exit(any(statistics.median(each[1:]) > LIMIT_MS for each in found.values()))


if __name__ == "__main__":
    main()
