"""One random sequence on a new installation: its operations, with runs, passes and mishaps between them."""

import collections
import contextlib
import io
import itertools
import math
import random
import time
from dataclasses import dataclass
from types import SimpleNamespace

import psycopg
import pytest
from airflow.sdk.bases.operator import ExecutorSafeguard
from psycopg.rows import namedtuple_row

from modelyard.artifacts import marks
from modelyard.chat import tokenizer
from modelyard.db import deletions
from modelyard.db.database import Database
from modelyard.db.tables import now
from modelyard.errors import BadInput, ModelyardError
from modelyard.installation import Installation
from modelyard.lifecycle import dispatch, names, operations, protections, reaper, scheduled_pass, stopping
from modelyard.lifecycle.requests import Action, Promotion
from modelyard.orchestration import defaults, graph, operate, operators, stage, submit, triggers
from modelyard.platforms.kubernetes import kserve
from modelyard.settings.schema import Settings
from modelyard.submissions import ids
from quantizer.stores import s3
from tests.on_cluster.faults import audit
from tests.on_cluster.faults.testbed import BUCKET, Records
from tests.sequences.airflow import CONTEXT, Airflow, WithoutALoop
from tests.sequences.cluster import Cluster, QuantizePods
from tests.sequences.draw import Generator, submission_for
from tests.sequences.turns import Turns

FIRST_TARGET, SECOND_TARGET, CAP = "a100", "l40s", 5
GAPS = {0: 6, 8: 6, 25: 4, 70: 1}
"""The turns between two operations, and their weights."""
IMPATIENCE = [{}, {}, {}, {"idle_hours": 1e-9}, {"teardown_after_hours": 1e-9}]
"""Settings under which a lifecycle pass finds something to do."""


@dataclass
class Shared:
    """What sequences share."""

    settings: dict
    models: dict
    operate_dag: object
    servers: object
    minio: object
    postgres: object


class OpenInstallation(Installation):
    def close(self):
        """A task's own would close now."""


class Sequence(Records):
    def __init__(self, shared, seed, monkeypatch):
        self.shared, self.seed, self.random = shared, seed, random.Random(seed)
        self.database, self.s3, self.served = shared.postgres.new_database(), shared.minio.client(), {}
        self.connection = psycopg.connect(self.database, row_factory=namedtuple_row, autocommit=True)
        self.turns, self.ingress = Turns(self.random), shared.servers
        self.cluster = Cluster(self.turns, self.ingress.url, self.inspect)
        self.installation = OpenInstallation(Settings(**shared.settings, database_url=self.database))
        self.airflow = Airflow(self.turns, self.installation, shared.operate_dag)
        self.counts, self.lines, self.mishaps, self.passes = collections.Counter(), [], [], {}
        self.ingress.cluster, self.ingress.stores = self.cluster, self.installation.connections.store
        self._connect(monkeypatch)
        self._take_turns(monkeypatch)
        self._ignore_the_clock(monkeypatch)
        self._name_in_order(monkeypatch)

    def _connect(self, monkeypatch):
        installation, client = self.installation, self.shared.minio.client()
        installation.connections.s3, installation.connections.kubernetes = client, None
        installation.database._engine.pool._pre_ping = False  # A tenth of the time.
        installation.platform.jobs = QuantizePods(self.cluster, installation)
        monkeypatch.setattr(s3, "new_client", lambda *_: client)
        monkeypatch.setattr(kserve, "Api", lambda *_: self.cluster)
        monkeypatch.setattr(graph, "job_operators", lambda shape: graph.JobOperators())
        monkeypatch.setattr(ExecutorSafeguard, "test_mode", True)
        for module in (operate, operators, stage, submit, triggers):
            monkeypatch.setattr(module, "load_installation", lambda: installation)
        for module in (defaults, submit):
            monkeypatch.setattr(module, "get_current_context", CONTEXT.get)

    def _take_turns(self, monkeypatch):
        turns, read, sleep = self.turns, Database.read, time.sleep

        @contextlib.contextmanager
        def read_in_turn(database):
            with turns.transaction(), read(database) as connection:
                yield connection

        monkeypatch.setattr(Database, "read", read_in_turn)
        monkeypatch.setattr(time, "sleep", lambda seconds: turns.sleep(seconds) or sleep(seconds))
        monkeypatch.setattr(triggers, "asyncio", WithoutALoop)
        monkeypatch.setattr(stage, "signal", SimpleNamespace(SIGTERM=None, signal=lambda *_: None))
        self.installation.connections.s3.meta.events.register("before-call.s3", lambda **_: turns.step())

    def _ignore_the_clock(self, monkeypatch):
        """Waits have no deadline, and the lease of a deletion that was stopped lasts 3,000 turns."""
        turns, start = self.turns, now()
        monkeypatch.setattr(stopping, "WRITER_SECONDS", math.inf)
        monkeypatch.setattr(reaper, "RESTORE_SECONDS", math.inf)
        monkeypatch.setattr(deletions, "now", lambda: start + deletions.LEASE * turns.count / 3000)
        monkeypatch.setattr(marks, "time", SimpleNamespace(time=lambda: turns.count / 5, sleep=time.sleep))

    def _name_in_order(self, monkeypatch):
        """Names decide the order of some work, and a cached tokenizer saves steps."""
        numbers = itertools.count()
        monkeypatch.setattr(operations, "secrets", SimpleNamespace(token_hex=lambda _: f"{next(numbers):08}"))
        monkeypatch.setattr(ids, "secrets", SimpleNamespace(choice=self.random.choice))
        tokenizer._load.cache_clear()

    def ours(self, sql, *arguments):
        return self.connection.execute(sql, arguments).fetchall()

    def close(self):
        self.connection.close()
        self.installation.database.close()
        s3.S3Store(BUCKET, "", self.s3).delete_all()

    def play(self, length):
        """Return the violations."""
        generator = Generator(self.random, self.shared.models, SECOND_TARGET)
        for _ in range(length):
            operation = generator.draw(self.ours("SELECT * FROM submissions ORDER BY timestamp"))
            self._note(f"{operation}: {self._perform(operation)}")
            self._between()
            if self.random.random() < 0.2:
                self._await_a_change()
            self.turns.run(*self.random.choices(list(GAPS), GAPS.values()))
        self.turns.run()
        found = list(audit.within_cap(self, FIRST_TARGET, CAP))
        self.installation.settings = self._settings_with(caps={})  # So that the runs in the queue end too.
        self.turns.run()
        self._start_pass("reaper", self._reap)
        self.turns.run()
        found += audit.promises(self) + list(audit.runs_in_order(self))
        return [*found, *self._red_without_cause(), *self.airflow.crashes]

    def _await_a_change(self):
        """So that operations also meet a run just after it has deployed its model."""
        changes = "SELECT count(*) FROM status_history"
        before = self.ours(changes)
        while self.ours(changes) == before and not all(each.waits_for_gpus for each in self.turns.activities):
            self.turns.run(5)

    def _note(self, text):
        self.lines.append(f"turn {self.turns.count:5}  {text}")

    def _perform(self, operation):
        """Others take their turns meanwhile."""
        if operation.action in ("submit", "blend"):
            run = self.airflow.submit(submission_for(operation, self.shared.models, FIRST_TARGET))
            self.turns.run_until(lambda: run.submission_id or run.state == "failed")
            refusals = [] if run.submission_id else run.errors or ["It crashed."]
        else:
            refusals = []
            activity = self.turns.start(lambda: self._request(operation, refusals))
            self.turns.run_until(lambda: activity.dead)
        self.counts[operation.action, "refused" if refusals else "accepted"] += 1
        return f"refused ({refusals[0]})" if refusals else "accepted"

    def _request(self, operation, refusals):
        installation, action, subject = self.installation, operation.action, operation.subject
        database, settings = installation.database, installation.settings
        try:
            if action == "promote":
                dispatch.promote(database, settings, operation.body["name"], Promotion(submission_id=subject))
            elif action == "unpromote":
                names.unpromote(database, subject, settings.lifecycle)
            elif action == "unprotect":
                protections.unprotect(database, subject)
            else:
                dispatch.operate(installation, self.airflow, Action(action), subject, **operation.body)
        except BadInput as refusal:
            refusals.append(str(refusal))

    def _between(self):
        chance = self.random.random
        if chance() < 0.15:
            self._start_pass("reaper", self._reap)
        if chance() < 0.1:
            changes = self.random.choice(IMPATIENCE)
            self._start_pass("lifecycle", lambda: self._run_lifecycle(changes), *changes)
        if chance() < 0.08 and (going := self.airflow.going()):
            self.airflow.mark_failed(run := self.random.choice(going))
            self._note(f"mark {run.dag_id} {run.run_id} failed")
            self.counts["mark failed", "between"] += 1
            self.mishaps.append(self.airflow.runs[run].submission_id)

    def _start_pass(self, name, work, *details):
        """One of each at a time, as in Airflow."""
        if name in self.passes and not self.passes[name].dead:
            return

        def reporting():
            try:
                self._note(f"{name} did: {work()}")
            except ModelyardError as error:
                self._note(f"{name} is red: {error}")

        self._note(" ".join([name, "starts", *details]))
        self.counts[name, "between"] += 1
        self.passes[name] = self.turns.start(reporting)

    def _reap(self):
        done = reaper.reap(self.installation, self.airflow.state_for_the_reaper)
        return {kind: found for kind, found in done.items() if found}

    def _run_lifecycle(self, changes):
        view = OpenInstallation(self._settings_with(**changes), self.installation.connections)
        view.database, view.platform = self.installation.database, self.installation.platform
        steps = scheduled_pass.carry_out(view, scheduled_pass.plan(view, dry_run=False))
        return [f"{step.action} {step.subject}" for step in steps]

    def _settings_with(self, **changes):
        settings = self.installation.settings
        return settings.model_copy(update={"lifecycle": settings.lifecycle.model_copy(update=changes)})

    def runs(self):
        return list(self.airflow.runs.values())

    def _red_without_cause(self):
        """Beyond the promises: no race may fail a run whose submission nobody stopped."""
        for run in self.runs():
            if (
                run.state == "failed"
                and run.submission_id
                and not audit.was_disturbed(self, run, self.mishaps)
            ):
                yield f"{run.dag_id} {run.run_id} is red, and nothing stopped it: {run.errors}"

    def story(self):
        return "\n".join([f"Sequence {self.seed}:", *self.lines])


@contextlib.contextmanager
def sequence_of(shared, seed):
    """Prints what happened, and not what the quantizer says."""
    with pytest.MonkeyPatch.context() as patch, contextlib.closing(Sequence(shared, seed, patch)) as sequence:
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                yield sequence
        finally:
            print(sequence.story())
