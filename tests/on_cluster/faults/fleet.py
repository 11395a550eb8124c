"""One submission for each stage, each held in the middle of it, so that a fault meets all stages at once."""

import contextlib
import secrets

from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.submissions import ids
from tests.support.installations import SHORT
from tests.support.models import tiny_model
from tests.support.servers import wait_for

TASKS = {
    "intake": "intake",
    "quantize": "quantize_cpu",
    "deploy": "wait_ready",
    "stress_check": "stress_check",
    "profile": "profile_cpu.profile",
    "family_friendly": "family_friendly",
}
"""The task in which each stage is held."""
PATIENCE = 400


class Member:
    def __init__(self, testbed, stage, random):
        self.testbed, self.stage, self.task_id = testbed, stage, TASKS[stage]
        self.repo = f"t{secrets.token_hex(2)}/{stage.replace('_', '-')}"
        self.id = ids.submission_id(self.repo, 1)
        self.service = ids.service_name(self.id)
        self.own_run = (ids.dag_id(self.id), ids.FIRST_RUN_ID)
        self.profiler = ids.temporary_name("profiler", self.id, "cpu", *self.own_run)
        self.submit_run = (SUBMIT_DAG, f"submit-{self.id}")
        self.run = self.submit_run if stage == "intake" else self.own_run
        self.is_held, self.has_arrived = True, False
        self.requests_to_pass = random.randrange(1, 5)
        self.bytes_to_pass = None
        models = testbed.installation.root / "models"
        if stage == "quantize":
            # New weights, or the artifact would exist; and enough of them for a multipart upload.
            sizes = {"hidden_size": 256, "intermediate_size": 8192}
            folder = tiny_model(models / self.repo, seed=len(testbed.hub.repos), **sizes)
            self.bytes_to_pass = (folder / "model.safetensors").stat().st_size * random.uniform(0.9, 0.98)
        else:
            folder = models / "tiny"
        testbed.hub.repos[self.repo] = folder

    def __repr__(self):
        return self.id

    def submit(self):
        self.testbed.airflow.trigger(*self.submit_run, {"model_repo": self.repo, "generation_params": SHORT})

    @property
    def task(self):
        return self.testbed.tasks(self.run).get(self.task_id)

    @property
    def row(self):
        return next(
            iter(self.testbed.ours("SELECT * FROM submissions WHERE submission_id = %s", self.id)), None
        )

    def is_in_place(self):
        assert self.testbed.run_state(self.run) not in ("success", "failed"), self.story()
        if not self.has_arrived or (self.stage == "quantize" and not self.testbed.uploads()):
            return False
        return self.task.state == ("deferred" if self.stage in ("quantize", "deploy") else "running")

    def stop_here(self):
        self.has_arrived = True
        return self.is_held

    def holds_download(self, request):
        if self.repo not in request.path:
            return False
        past = self.bytes_to_pass and request.start + request.sent > self.bytes_to_pass
        return (self.stage == "intake" or past) and self.stop_here()

    def holds_service(self, service):
        return self.stage == "deploy" and service["metadata"]["name"] == self.service and self.stop_here()

    def holds_request(self, name):
        """Asked once for each request to a model."""
        if not self.is_held or self.stage not in ("stress_check", "profile", "family_friendly"):
            return False
        if name != (self.profiler if self.stage == "profile" else self.service):
            return False
        if self.stage == "family_friendly" and self.row.status == "pending":
            return False
        self.requests_to_pass -= 1
        return self.requests_to_pass < 0 and self.stop_here()

    def story(self):
        tries = "SELECT stage, attempt, error FROM stages WHERE submission_id = %s AND error IS NOT NULL"
        states = {name: task.state for name, task in self.testbed.tasks(self.run).items()}
        unwell = {name: state for name, state in states.items() if state != "success"}
        row, errors = self.row, [tuple(each) for each in self.testbed.ours(tries, self.id)]
        status = row and f"{row.status} ({row.status_reason})"
        return f"{self.id}: {status}, run {self.testbed.run_state(self.run)}, tasks {unwell}, errors {errors}"


class Fleet:
    def __init__(self, testbed, stages, random):
        self.testbed, self.random = testbed, random
        self.members = [Member(testbed, stage, random) for stage in stages]

    def __iter__(self):
        return iter(self.members)

    @contextlib.contextmanager
    def held(self):
        testbed = self.testbed
        testbed.hub.holds = lambda request: any(each.holds_download(request) for each in self)
        testbed.controller.holds = self.holds_service
        testbed.ingress.holder = lambda name: next((each for each in self if each.holds_request(name)), None)
        try:
            # Intake comes last, since its requests to the Hub would time out while the others get ready.
            for group in ([m for m in self if m.stage != "intake"], [m for m in self if m.stage == "intake"]):
                for member in group:
                    member.submit()
                self.wait(lambda group=group: all(each.is_in_place() for each in group), "their stages")
            yield self
        finally:
            self.release()

    def holds_service(self, service):
        self.testbed.inspect(service)
        return any(each.holds_service(service) for each in self)

    def release(self):
        for member in self:
            member.is_held = False

    def wait(self, condition, what):
        try:
            wait_for(condition, what, PATIENCE, 1)
        except AssertionError as error:
            raise AssertionError("\n".join([str(error), self.story()])) from None

    def story(self):
        return "\n".join(member.story() for member in self)
