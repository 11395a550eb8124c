"""Build a target's artifact, and check it before anything serves it."""

import secrets
from typing import Any

from modelyard.artifacts import references
from modelyard.artifacts.bucket import ensure_bucket
from modelyard.artifacts.files import mark_use, mirror_of, remove_leftovers, require_manifest, whole_manifest
from modelyard.artifacts.jobs import quantize_job
from modelyard.artifacts.references import Placement
from modelyard.db.reserve import keep_reserve
from modelyard.db.tables import now
from modelyard.errors import NonRetryableError
from modelyard.installation import Installation
from modelyard.pipeline.render import require_servable
from modelyard.platforms.interface import JobUsage, QuantizeJob
from modelyard.submissions import ids, submissions
from modelyard.submissions.ownership import CalledOff, claim, require_not_called_off, why_called_off
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import Status


def quantize(installation: Installation, task: TaskRun) -> dict[str, Any]:
    """The whole stage, where the task runs the job itself. The pod operator calls `plan` and `record`."""
    if job := plan(installation, task):
        _run(installation, task, job)
    return record(installation, task)


def _run(installation: Installation, task: TaskRun, job: QuantizeJob) -> None:
    submission_id, name, since = task.submission_id, f"quantize-{secrets.token_hex(8)}", now()
    keep_reserve(installation.settings.database_url)

    def record_time() -> None:
        installation.meter.jobs_ran([JobUsage(name, submission_id, "quantize", job.target, 1, since, now())])

    def on_line() -> None:
        record_time()  # As it goes, since a task that is killed gets no further.
        # A stop deletes a pod, but cannot reach a task's child.
        if why := why_called_off(installation.database, task, "while it was being quantized"):
            raise CalledOff(why)

    try:
        installation.platform.jobs.run(job, on_line)
    finally:
        record_time()


def plan(installation: Installation, task: TaskRun) -> QuantizeJob | None:
    """None if the artifact exists, and has been checked if it should be: then no node is needed."""
    database, settings, connections = installation.database, installation.settings, installation.connections
    stored = submissions.load_model(database, task.submission_id)
    is_own_dag = task.run.dag_id == ids.dag_id(task.submission_id)
    if task.target == stored.targets[0] or (stored.status == Status.FAILED and is_own_dag):
        claim(database, task, settings.steps)
    elif stored.status == Status.FAILED:
        raise NonRetryableError(f"{task.submission_id} has failed. Redeploy it, and add the target again.")
    elif stored.status == Status.TORNDOWN:
        raise NonRetryableError(f"{task.submission_id} is torn down. Submit the model again.")
    placement = _placement(installation, task)
    if placement.uri.startswith("s3://"):
        ensure_bucket(connections.s3, placement.uri.split("/")[2], create=settings.create_bucket)
    for place in filter(None, [*placement.uris, mirror_of(settings.mirror_url, stored.pins.revision)]):
        mark_use(database, connections, place)
    job = quantize_job(settings, stored, stored.pins, placement, task.owner(installation.id))
    manifest = whole_manifest(connections, placement.uri)
    is_built = manifest and (manifest.check is not None or "--check" not in job.arguments)
    has_base = not placement.base_uri or whole_manifest(connections, placement.base_uri)
    if is_built and has_base:
        return None
    for uri in placement.uris:
        remove_leftovers(database, connections, uri)
    require_not_called_off(database, task)
    return job


def record(installation: Installation, task: TaskRun) -> dict[str, Any]:
    """Copy the manifest's figures to the record, and then apply the quality gate."""
    database, placement = installation.database, _placement(installation, task)
    manifest = require_manifest(installation.connections, placement.uri)
    facts = {"size_bytes": manifest.size_bytes, "weight_error": manifest.weight_error}
    references.mark_ready(database, task.submission_id, placement.target, quality=manifest.check, **facts)
    require_servable(installation, submissions.load_model(database, task.submission_id), placement.target)
    quality = manifest.check and {name: value for name, value in manifest.check.items() if name != "layers"}
    return {"key": manifest.key, "scheme": placement.scheme, "quality": quality} | facts


def _placement(installation: Installation, task: TaskRun) -> Placement:
    assert task.target
    return references.placement(installation.database, task.submission_id, task.target)
