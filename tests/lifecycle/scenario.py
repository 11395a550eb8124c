"""An installation whose records and files are real, and whose services are only names."""

from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from modelyard.artifacts import references
from modelyard.db import tables
from modelyard.endpoint import Endpoint
from modelyard.lifecycle import scheduled_pass
from modelyard.platforms.interface import Service, ServiceStatus, State
from modelyard.submissions import submissions
from modelyard.submissions.status import Status, change_status
from tests.support.deployed import record_service
from tests.support.installations import submitted
from tests.support.records import record_json


class FakeServices(dict):
    poll_seconds = 0

    def create(self, spec):
        self[spec.name] = Service(spec.name, spec.role, spec.owner)

    def delete(self, name):
        self.pop(name, None)

    def is_lost(self, name):
        return name not in self

    def status(self, name):
        if name not in self:
            return ServiceStatus(State.ABSENT)
        return ServiceStatus(State.READY, endpoint=Endpoint(f"http://{name}.test", name))

    def list(self):
        return [*self.values()]


class Scenario:
    def __init__(self, installation):
        self.installation, self.database = installation, installation.database
        installation.platform.services = FakeServices()

    def deployed(self, name="tiny", **fields):
        submission_id = submitted(self.installation, name, **fields)
        self.deploy(submission_id)
        return submission_id

    def deploy(self, submission_id):
        self.manifest(submission_id).parent.mkdir(parents=True, exist_ok=True)
        self.manifest(submission_id).touch()
        self.installation.platform.services.create(record_service(self.installation, submission_id))
        change_status(self.database, submission_id, Status.DEPLOYED, "Deployed by a test.")

    def manifest(self, submission_id):
        target = submissions.load(self.database, submission_id).targets[0]
        return Path(references.placement(self.database, submission_id, target).uri) / "manifest.json"

    def record(self, submission_id):
        return record_json(self.database, submission_id)

    def statuses(self, *submission_ids):
        return [submissions.load(self.database, each).status for each in submission_ids]

    def served(self):
        return {service.owner.submission_id for service in self.installation.platform.services.list()}

    def configure(self, **changes):
        settings = self.installation.settings
        changed = type(settings.lifecycle)(**settings.lifecycle.model_dump() | changes)
        self.installation.settings = settings.model_copy(update={"lifecycle": changed})

    def run_lifecycle(self):
        steps = scheduled_pass.carry_out(
            self.installation, scheduled_pass.plan(self.installation, dry_run=False)
        )
        return [(step.action, step.subject) for step in steps]


def age(installation, hours):
    """Let time pass, by moving what the lifecycle reads into the past."""
    with installation.database.write(lock="test") as connection:
        for table in (tables.submissions, tables.protections, tables.ab_tests):
            moments = [column for column in table.c if isinstance(column.type, tables.Moment)]
            for row in connection.execute(table.select()).mappings().all():
                earlier = {each.name: row[each] and row[each] - timedelta(hours=hours) for each in moments}
                this = sa.and_(*(key == row[key] for key in table.primary_key))
                connection.execute(table.update().where(this).values(earlier))
