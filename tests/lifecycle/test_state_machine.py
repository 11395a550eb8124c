"""Any order of commands, passes and waiting, on the real functions, against the design's table of statuses."""

import contextlib
import itertools
import shutil
import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from modelyard.db import tables
from modelyard.db.tables import now
from modelyard.errors import BadInput, NonRetryableError
from modelyard.lifecycle import (
    ab_tests,
    activity,
    gpu_queue,
    names,
    operations,
    protections,
    scheduled_pass,
    stopping,
)
from modelyard.lifecycle.requests import AbTest, Action, ProtectionRequest
from tests.lifecycle.scenario import Scenario, age
from tests.support.installations import quick_installation, submitted

MAY_BECOME = {
    "pending": {"deployed", "failed"},
    "deployed": {"protected", "inactive", "torndown"},
    "protected": {"deployed", "inactive"},
    "inactive": {"pending", "torndown"},
    "failed": {"pending", "torndown"},
    "torndown": set(),
}
SERVING = {"deployed", "protected"}
CAPACITY = 3

ids = st.sampled_from([f"models-tiny_v{version}" for version in (1, 2, 3, 4)])
few_names = st.sampled_from(["a", "b"])


class Lifecycle(RuleBasedStateMachine):
    """Four submissions share one artifact, on a pool with room for three."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(prefix="modelyard-lifecycle-"))
        rules = {"caps": {"cpu": {"gpus": CAPACITY + 1, "reserve": 1}}, "ab_tests_at_once": 2}
        self.installation = quick_installation(self.root, lifecycle=rules)
        self.scenario, self.database, self.rules = (
            Scenario(self.installation),
            self.installation.database,
            self.installation.settings.lifecycle,
        )
        first = self.scenario.deployed()
        self.manifest = self.scenario.manifest(first)
        self.scenario.deployed(), self.scenario.deployed(), submitted(self.installation)

    def teardown(self):
        self.installation.close()
        shutil.rmtree(self.root)

    def rows(self):
        kept = (tables.submissions, tables.status_history, tables.protections, tables.names, tables.ab_tests)
        with self.database.read() as connection:
            return [connection.execute(table.select()).all() for table in kept]

    def twice(self, command):
        """A refusal changes nothing, and nor does a repeat."""
        before = self.rows()
        with contextlib.suppress(BadInput):
            command()
            before = self.rows()
            command()
        assert self.rows() == before

    @rule(submission_id=ids)
    def deploy(self, submission_id):
        if self.scenario.statuses(submission_id) == ["pending"]:
            try:
                if not gpu_queue.ask_for_gpus(
                    self.installation.database, submission_id, self.installation.settings
                ):
                    self.scenario.deploy(submission_id)
            except NonRetryableError as error:
                stopping.fail(self.installation, submission_id, str(error))

    @rule(submission_id=ids, action=st.sampled_from(sorted(set(Action) - {Action.ADD_TARGET})))
    def ask(self, submission_id, action):
        def command():
            if operations.request(self.installation, action, submission_id).next_run:
                stopping.clean_up(self.installation, submission_id)

        self.twice(command)

    @rule(submission_id=ids, with_an_end=st.booleans())
    def protect(self, submission_id, with_an_end):
        request = ProtectionRequest(until=now().timestamp() + 3600 if with_an_end else None)
        self.twice(lambda: protections.protect(self.database, submission_id, request))

    @rule(submission_id=ids)
    def unprotect(self, submission_id):
        self.twice(lambda: protections.unprotect(self.database, submission_id))

    @rule(name=few_names, submission_id=ids)
    def promote(self, name, submission_id):
        self.twice(lambda: names.promote(self.database, name, submission_id, self.rules, None))

    @rule(name=few_names)
    def roll_back(self, name):
        self.twice(lambda: names.roll_back(self.database, name, self.rules, None))

    @rule(name=few_names)
    def unpromote(self, name):
        self.twice(lambda: names.unpromote(self.database, name, self.rules))

    @rule(
        name=st.sampled_from("abc"),
        pair=st.lists(ids, min_size=2, max_size=2, unique=True),
        stops=st.booleans(),
    )
    def add_test(self, name, pair, stops):
        test = AbTest(name=name, submissions=pair, hours=50, deactivate=pair[:stops])
        self.twice(lambda: ab_tests.add(self.database, test, self.installation.settings))

    @rule(name=st.sampled_from("abc"))
    def end_test(self, name):
        def command():
            for submission_id in ab_tests.end_by_hand(
                self.database, name, self.installation.settings
            ).deactivated:
                stopping.clean_up(self.installation, submission_id)

        self.twice(command)

    @rule(hours=st.sampled_from([2, 80, 200]), late_protection=st.none() | ids)
    def run_lifecycle(self, hours, late_protection):
        age(self.installation, hours)
        before = self.rows()
        planned = scheduled_pass.plan(self.installation, dry_run=True)
        assert self.rows() == before
        if late_protection:
            self.protect(late_protection, with_an_end=False)
        kept = [key for key, model in activity.models(self.database).items() if _is_kept_by_hand(model)]
        taken = scheduled_pass.carry_out(self.installation, planned)
        assert set(self.scenario.statuses(*kept)) <= {"protected"}
        assert late_protection or taken == planned.steps

    @invariant()
    def records_services_and_files_agree(self):
        rows, history, protections, promoted, _ = self.rows()
        status = {row.submission_id: row.status for row in rows}
        for submission_id in status:
            past = [row.status for row in history if row.submission_id == submission_id]
            assert past[-1] == status[submission_id]
            assert all(new in MAY_BECOME[old] for old, new in itertools.pairwise(past))
        protected = {key for key in status if status[key] == "protected"}
        running = [item for item in ab_tests.queue(self.database) if item.state == "running"]
        assert protected == {row.submission_id for row in protections}
        assert protected >= {row.submission_id for row in promoted}
        assert protected >= {each for item in running for each in item.submissions}
        assert len(running) <= 2
        assert self.scenario.served() == {key for key in status if status[key] in SERVING}
        assert len(self.scenario.served()) <= CAPACITY
        assert self.manifest.exists() == (set(status.values()) != {"torndown"})


def _is_kept_by_hand(model):
    return any(each.holder == "hand" and not each.until for each in model.protections)


TestLifecycle = Lifecycle.TestCase
TestLifecycle.settings = settings(max_examples=20, stateful_step_count=40)
