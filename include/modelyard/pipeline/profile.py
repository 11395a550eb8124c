"""Measure a target's artifact under load, on a service that exists for nothing else."""

from dataclasses import dataclass
from typing import Any

from modelyard.chat.tokenizer import load_tokenizer
from modelyard.installation import Installation
from modelyard.measure.profiling import profiles
from modelyard.measure.profiling.regression import compare
from modelyard.measure.profiling.results import Level, Profile, cost_per_1000_requests
from modelyard.measure.profiling.settings import Sweep, Workload
from modelyard.measure.profiling.sweep import run_sweep
from modelyard.pipeline import services
from modelyard.platforms.interface import ServiceSpec, ServiceStatus
from modelyard.submissions import submissions
from modelyard.submissions.stages import TaskRun


@dataclass(frozen=True)
class SweepJob:
    service: ServiceSpec
    status: ServiceStatus
    workload: Workload
    sweep: Sweep
    done: list[Level]


def reserve(installation: Installation, job: TaskRun) -> str:
    return services.profiler_name(job)


def delete_profiler(installation: Installation, job: TaskRun) -> None:
    installation.serving.delete(services.profiler_name(job))


def profile(installation: Installation, job: TaskRun) -> dict[str, Any]:
    """The stage when the sweep runs in the task itself. However it ends, the GPU is given back."""
    try:
        if not profiles.is_complete(installation.database, job):
            planned = plan(installation, job)
            artifact = planned.service.model
            result = run_sweep(
                services.endpoint_of(planned.status),
                load_tokenizer(artifact, s3_client=installation.connections.s3_for(artifact)),
                planned.workload,
                planned.sweep,
                done=planned.done,
                on_level=lambda level: profiles.add_level(installation.database, job, level),
            )
            record(installation, job, result)
    finally:
        delete_profiler(installation, job)
    return profiles.metrics(installation.database, job)


def plan(installation: Installation, job: TaskRun) -> SweepJob:
    """Have the profiler ready, and say what is left to measure."""
    stored = submissions.load(installation.database, job.submission_id)
    spec = services.profiler_spec(installation, stored, job)
    delete_profiler(
        installation, job
    )  # Whatever an earlier try left may be half-started or still under load.
    (status,) = services.start_and_wait(installation, [spec])
    params = stored.generation_params
    workload = Workload(
        input_tokens=params.max_input_tokens,
        output_tokens=params.max_output_tokens,
        best_of=params.best_of
        if params.temperature
        else 1,  # Greedy samples are all alike, so chat asks for one.
        sampling=params.sampling,
    )
    done = profiles.begin(installation.database, job, status.engine, status.gpu_counts)
    return SweepJob(spec, status, workload, installation.settings.sweep(spec.target), done)


def record(installation: Installation, job: TaskRun, result: Profile) -> None:
    assert job.target
    before = profiles.previous(installation.database, job)
    comparison = compare(before, result, installation.settings.reprofile.minimum_change) if before else None
    price = installation.settings.serving_pool(job.target).price_per_gpu_hour
    devices = sum(profiles.gpu_counts(installation.database, job).values())
    cost = cost_per_1000_requests(price and price * devices, result.throughput_at_target)
    profiles.complete(installation.database, job, result, cost, comparison)
