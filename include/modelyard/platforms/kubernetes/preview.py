"""What `kubernetes` would create for a submission, worked out with no cluster and no database."""

import re
from collections.abc import Iterator
from dataclasses import replace

from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

from modelyard.artifacts.jobs import quantize_job
from modelyard.artifacts.references import Placement
from modelyard.connections import Connections
from modelyard.platforms.interface import BenchmarksJob, Job, Owner, ProfileJob, Role, ServiceSpec, StepJob
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.inference_services import inference_service
from modelyard.platforms.kubernetes.jobs import job_pod
from modelyard.services.sharing import Demand
from modelyard.services.specs import catalogs_url, model_spec, shared_spec
from modelyard.settings.schema import Settings
from modelyard.submissions import ids
from modelyard.submissions.intake import sizing
from modelyard.submissions.intake.admission import LOGPROB, admit
from modelyard.submissions.intake.pinning import pin
from modelyard.submissions.locations import is_hub_repo
from modelyard.submissions.schema import Submission
from modelyard.submissions.submissions import Pins, SharingPins
from quantizer.schemes import Scheme

EXAMPLE_REGISTRY = "registry.example.com"
EXAMPLE_ARTIFACTS = "s3://example-bucket/artifacts"
KNOWN_LATER = "<filled in when it runs>"
"""A job's argument, which holds the address of a running service."""
GUESSED_BILLIONS = 7
HUB_TIMEOUT_SECONDS = 10


def preview(settings: Settings, given: Submission, version: int) -> tuple[list[Resource], list[str]]:
    """The objects in the order of their creation, and a note on each thing that had to be made up."""
    submission = admit(given, settings)
    settings, notes = _with_examples(settings)
    if _can_read(submission):
        # The reward model is shared, so its service is no part of this submission's objects.
        _, pins = pin(
            settings,
            Connections(settings),
            submission.model_copy(update={"reward_model": LOGPROB}),
            asked_to_share=given.serving == "shared",
        )
        notes += pins.notes.values()
    else:
        pins = guess_pins(submission)
        notes.append(
            f"{submission.model_repo} cannot be read from here, so memory and GPU counts are a guess, for "
            f"{pins.num_parameters / 1e9:g}B parameters. Check its spelling, HF_TOKEN and the network."
        )
    return list(_objects(settings, submission, pins, version)), notes


def guess_pins(submission: Submission) -> Pins:
    """From a size in the repo's name, such as 70B, 8x7B or 135M."""
    size = re.search(r"(?<![a-z\d.])(?:(\d+)x)?(\d+(?:\.\d+)?)([bm])(?![a-z])", submission.model_repo.lower())
    billions = (
        int(size[1] or 1) * float(size[2]) / (1 if size[3] == "b" else 1000) if size else GUESSED_BILLIONS
    )
    count = round(billions * 1e9)
    return Pins(
        revision=submission.revision,
        base_revision=None,
        calibration_sha256=None,
        architecture="The model",
        num_parameters=count,
        source_bytes=2 * count,
        weight_bytes={scheme: count * scheme.spec.bits // 8 for scheme in Scheme},
        attention_heads=32,
        cache_bytes_per_token=128 * 1024,
        reward=LOGPROB,
        sharing=_guess_sharing(count) if submission.serving == "shared" else None,
    )


def _guess_sharing(num_parameters: int) -> SharingPins:
    """As for full weights of Llama's proportions."""
    return SharingPins(
        rank=0,
        bytes_per_rank=num_parameters // 1500,
        base_output_version=1,
        schemes_with_adapters=list(Scheme),
        obstacles={},
    )


def _objects(settings: Settings, submission: Submission, pins: Pins, version: int) -> Iterator[Resource]:
    submission_id, params = ids.submission_id(submission.model_repo, version), submission.generation_params
    run = (ids.dag_id(submission_id), ids.FIRST_RUN_ID)
    owner = Owner("preview", submission_id, *run)
    placements = [
        sizing.place(settings, pins, submission.quantization, params, t) for t in submission.targets
    ]
    for placement in placements:
        yield job_pod(settings, quantize_job(settings, submission, pins, placement, owner))

    name, lasting = ids.service_name(submission_id), Owner(owner.installation, submission_id)
    live = replace(
        model_spec(name, Role.LIVE, lasting, pins, params, placements[0]), replicas=submission.replicas
    )
    if pins.sharing:  # The service that it starts if none that runs has room.
        live = shared_spec(Demand.of(placements[0], params.context_length, pins.sharing.rank).own, live)
    yield _service(settings, live)
    yield from (job_pod(settings, job) for job in _steps_and_benchmarks(settings, owner, placements[0]))

    for placement in placements:
        name = ids.temporary_name("profiler", submission_id, placement.target, *run)
        yield _service(settings, model_spec(name, Role.PROFILER, owner, pins, params, placement))
        if settings.kubernetes.profile_in_pod:
            seconds = settings.sweep(placement.target).longest_seconds
            yield job_pod(settings, ProfileJob(owner, placement.target, KNOWN_LATER, name, seconds))


def _service(settings: Settings, spec: ServiceSpec) -> Resource:
    catalog = f"{catalogs_url(settings.artifacts_url, spec.owner.installation)}/{spec.name}"
    return inference_service(replace(spec, catalog=catalog), settings.kubernetes, settings.pool(spec.target))


def _steps_and_benchmarks(settings: Settings, owner: Owner, live: Placement) -> Iterator[Job]:
    for step in sorted(settings.steps, key=lambda step: step.when == "after_deployed"):
        if step.image:
            yield StepJob.of(step, owner, record="{}")
    if settings.evaluation.tasks:
        yield BenchmarksJob(owner, KNOWN_LATER, live.uri)


def _with_examples(settings: Settings) -> tuple[Settings, list[str]]:
    """So that a newcomer can look before setting anything."""
    notes = []
    if not settings.kubernetes.image_registry:
        kubernetes = settings.kubernetes.model_copy(update={"image_registry": EXAMPLE_REGISTRY})
        settings = settings.model_copy(update={"kubernetes": kubernetes})
        notes.append(f"kubernetes.image_registry is not set, so {EXAMPLE_REGISTRY} stands in for it.")
    if not settings.artifacts_url.startswith("s3://"):
        settings = settings.model_copy(update={"artifacts_url": EXAMPLE_ARTIFACTS})
        notes.append(f"artifacts_url is not an s3:// prefix, so {EXAMPLE_ARTIFACTS} stands in for it.")
    return settings, notes


def _can_read(submission: Submission) -> bool:
    """One quick try: intake would keep at an unreachable Hub for a minute."""
    if not is_hub_repo(submission.model_repo):
        return True
    url = hf_hub_url(submission.model_repo, "config.json", revision=submission.revision)
    try:
        get_hf_file_metadata(url, timeout=HUB_TIMEOUT_SECONDS)
    except (errors.EntryNotFoundError, errors.RevisionNotFoundError):
        return True  # An adapter, or a mistake that intake explains.
    except Exception:  # The Hub's client lets its HTTP library's own errors through.
        return False
    return True
