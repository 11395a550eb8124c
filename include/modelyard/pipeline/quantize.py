"""Build a target's artifact, and judge it before anything serves it."""

import collections
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from modelyard.artifacts import references
from modelyard.artifacts.bucket import ensure_bucket
from modelyard.artifacts.references import Placement
from modelyard.children import last_error
from modelyard.errors import BadInput, ModelyardError, NonRetryableError, from_quantizer
from modelyard.installation import Installation
from modelyard.pipeline.claim import claim
from modelyard.platforms.interface import Owner
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.jobs import quantize_pod
from modelyard.settings.schema import Settings
from modelyard.submissions import submissions
from modelyard.submissions.schema import Submission
from modelyard.submissions.stages import TaskRun
from modelyard.submissions.status import Status
from modelyard.submissions.submissions import Pins, StoredSubmission
from quantizer.manifest import Manifest, read_manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class QuantizeJob:
    arguments: list[str]
    """What follows `python -m quantizer`."""
    target: str
    owner: Owner
    source_bytes: int


def describe(
    settings: Settings,
    submission: Submission | StoredSubmission,
    pins: Pins,
    placement: Placement,
    owner: Owner,
) -> QuantizeJob:
    options = {
        "--quantization": submission.quantization,
        "--target": placement.target,
        "--scheme": placement.scheme,
        "--revision": pins.revision,
        "--base-revision": pins.base_revision,
        "--calibration": submission.calibration,
        "--mirror": settings.mirror_url and f"{settings.mirror_url}/{pins.revision}",
    }
    arguments = [submission.model_repo, placement.uri]
    arguments += [word for flag, value in options.items() if value for word in (flag, value)]
    if settings.quality.check and settings.quality.limit(placement.scheme) is not None:
        arguments.append("--check")
    return QuantizeJob(arguments, placement.target, owner, pins.source_bytes)


def pod(settings: Settings, job: QuantizeJob) -> Resource:
    if not (destination := job.arguments[1]).startswith("s3://"):
        raise BadInput(
            f"Pods cannot write to {destination}. Set artifacts_url to an s3:// prefix, and submit again."
        )
    return quantize_pod(
        settings.kubernetes,
        settings.pool(job.target),
        target=job.target,
        owner=job.owner,
        arguments=job.arguments,
        source_bytes=job.source_bytes,
    )


def plan(installation: Installation, job: TaskRun) -> QuantizeJob:
    stored = submissions.load(installation.database, job.submission_id)
    if job.target == stored.targets[0] or stored.status == Status.FAILED:
        claim(installation, job)
    elif stored.status == Status.TORNDOWN:
        raise NonRetryableError(f"{job.submission_id} is torn down. Submit the model again.")
    placement = references.placement(
        installation.database, job.submission_id, job.target or stored.targets[0]
    )
    if placement.uri.startswith("s3://"):
        ensure_bucket(installation, placement.uri.split("/")[2])
    owner = Owner(installation.id, job.submission_id, job.run.dag_id, job.run.run_id)
    return describe(installation.settings, stored, stored.pins, placement, owner)


def is_built(installation: Installation, job: TaskRun) -> bool:
    """Whether the artifact is there, and checked if it should be: then no node has to be paid for."""
    placement = _placement(installation, job)
    with from_quantizer():
        manifest = read_manifest(installation.connections.store(placement.uri))
    quality = installation.settings.quality
    wants_check = quality.check and quality.limit(placement.scheme) is not None
    return manifest is not None and (manifest.check is not None or not wants_check)


def run_here(installation: Installation, job: TaskRun) -> dict[str, Any]:
    """The stage on `local`: the pod's own command, as a child process."""
    arguments = plan(installation, job).arguments
    if not is_built(installation, job):
        environment = dict(os.environ)
        environment |= (
            installation.connections.s3_environment() if installation.connections.s3_for(*arguments) else {}
        )
        environment |= installation.connections.hub_environment()
        _run(
            [sys.executable, "-P", "-m", "quantizer", *arguments],
            environment,
            partial(_require_wanted, installation, job),
        )
    return record(installation, job)


def _require_wanted(installation: Installation, job: TaskRun) -> None:
    """A cancellation deletes a pod, but cannot reach a task's child. So the task has to look."""
    if (status := submissions.load(installation.database, job.submission_id).status) in (
        Status.FAILED,
        Status.TORNDOWN,
    ):
        raise NonRetryableError(f"{job.submission_id} became {status} while it was being quantized.")


def _run(command: list[str], environment: dict[str, str], on_line: Callable[[], None]) -> None:
    tail: collections.deque[str] = collections.deque(maxlen=20)
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as child:
        try:
            for line in child.stdout or ():
                log.info("%s", line.rstrip())
                tail.append(line)
                on_line()
        except BaseException:
            child.terminate()
            raise
    if child.returncode:
        cause = last_error(tail) or f"The quantizer ended with status {child.returncode}. Did memory run out?"
        raise (BadInput if child.returncode == 2 else ModelyardError)(cause)


def record(installation: Installation, job: TaskRun) -> dict[str, Any]:
    """Copy the manifest's figures to the record, then hold them against the threshold."""
    placement = _placement(installation, job)
    manifest = _manifest(installation, placement)
    facts = {"size_bytes": manifest.size_bytes, "weight_error": manifest.weight_error}
    references.mark_ready(
        installation.database, job.submission_id, placement.target, quality=manifest.check, **facts
    )
    _require_quality(installation.settings, manifest)
    quality = manifest.check and {name: value for name, value in manifest.check.items() if name != "layers"}
    return {"key": manifest.key, "scheme": placement.scheme, "quality": quality} | facts


def require_servable(installation: Installation, placement: Placement) -> None:
    _require_quality(installation.settings, _manifest(installation, placement))


def _placement(installation: Installation, job: TaskRun) -> Placement:
    assert job.target
    return references.placement(installation.database, job.submission_id, job.target)


def _manifest(installation: Installation, placement: Placement) -> Manifest:
    with from_quantizer():
        manifest = read_manifest(installation.connections.store(placement.uri))
    if manifest is None:
        raise NonRetryableError(
            f"{placement.uri} has no manifest, so it is no artifact. Clear the quantize task."
        )
    if not placement.uri.endswith(f"/{manifest.key}"):
        raise NonRetryableError(
            f"{placement.uri} was built from other input than intake saw: the calibration text or the "
            "quantizer's version has changed. Delete it and submit again."
        )
    return manifest


def _require_quality(settings: Settings, manifest: Manifest) -> None:
    limit = settings.quality.limit(manifest.scheme)
    if not settings.quality.check or manifest.check is None or limit is None:
        return
    kl = manifest.check["kl"]
    if kl is None or not kl <= limit:
        remedy = "Add calibration text or use s0" if manifest.scheme == "w4a16" else "Use quantization none"
        raise NonRetryableError(
            f"Quantizing damaged the model: its KL from the original is {kl if kl is None else f'{kl:.3g}'}, "
            f"above the limit of {limit:g}. {remedy}, or raise quality.max_kl.{manifest.scheme}."
        )
