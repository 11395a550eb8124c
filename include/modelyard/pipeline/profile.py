"""Measure a target's artifact under load, on a service that exists for nothing else."""

from dataclasses import replace
from typing import Any

from modelyard.chat.tokenizer import load_tokenizer
from modelyard.installation import Installation
from modelyard.measure.profiling import profiles
from modelyard.measure.profiling.job import Job, encode_job, parse_line
from modelyard.measure.profiling.regression import compare
from modelyard.measure.profiling.results import Level, Profile, cost_per_1000_requests
from modelyard.measure.profiling.settings import Workload
from modelyard.measure.profiling.sweep import run_sweep
from modelyard.pipeline.render import require_servable
from modelyard.platforms.interface import ProfileJob, Role, ServiceSpec
from modelyard.services import specs
from modelyard.services.uses import Purpose
from modelyard.submissions import submissions
from modelyard.submissions.ownership import require_not_called_off
from modelyard.submissions.stages import TaskRun


def profiler_name(task: TaskRun) -> str:
    assert task.target
    return specs.profiler_name(task.submission_id, task.target, task.run)


def delete_profiler(installation: Installation, task: TaskRun) -> None:
    installation.services.release(task.submission_id, Purpose.PROFILE, profiler_name(task))


def profile(installation: Installation, task: TaskRun) -> dict[str, Any]:
    """The whole stage, where the sweep runs in the task. However it ends, the GPU is given back."""
    database = installation.database
    try:
        if not profiles.is_complete(database, task):
            job = _start(installation, task)
            result = run_sweep(
                job.endpoint,
                load_tokenizer(job.tokenizer, s3_client=installation.connections.s3_for(job.tokenizer)),
                job.workload,
                job.sweep,
                done=job.done,
                on_level=lambda level: _add_level(installation, task, level),
            )
            record(installation, task, result)
    finally:
        delete_profiler(installation, task)
    return profiles.metrics(database, task)


def plan(installation: Installation, task: TaskRun) -> ProfileJob:
    """The sweep as a job beside its service, so that the network is not what is measured."""
    assert task.target
    job, name = _start(installation, task), profiler_name(task)
    endpoint = replace(installation.platform.services.endpoint_for_jobs(name), model=job.endpoint.model)
    job = job.model_copy(update={"endpoint": endpoint})
    return ProfileJob(
        task.owner(installation.id), task.target, encode_job(job), name, job.sweep.longest_seconds
    )


def record_line(installation: Installation, task: TaskRun, line: str) -> None:
    """Store the result on a line of that job's log, if it holds one."""
    result = parse_line(line)
    if isinstance(result, Level):
        _add_level(installation, task, result)
    elif result:
        record(installation, task, result)


def _add_level(installation: Installation, task: TaskRun, level: Level) -> None:
    """A stop deletes the profiler, which a level would take for overload."""
    require_not_called_off(installation.database, task)
    profiles.add_level(installation.database, task, level)


def record(installation: Installation, task: TaskRun, result: Profile) -> None:
    assert task.target
    database, settings = installation.database, installation.settings
    require_not_called_off(database, task)
    before = profiles.previous(database, task)
    comparison = compare(before, result, settings.reprofile.minimum_change) if before else None
    price = settings.serving_pool(task.target).price_per_gpu_hour
    devices = sum(profiles.gpu_counts(database, task).values())
    cost = cost_per_1000_requests(price and price * devices, result.throughput_at_target)
    profiles.complete(database, task, result, cost, comparison)


def _start(installation: Installation, task: TaskRun) -> Job:
    """Have the profiler ready, and say what is left to measure."""
    assert task.target
    stored = submissions.load_model(installation.database, task.submission_id)
    params, placement = stored.generation_params, require_servable(installation, stored, task.target)
    owner = task.owner(installation.id)
    spec = specs.model_spec(profiler_name(task), Role.PROFILER, owner, stored.pins, params, placement)
    delete_profiler(installation, task)  # One that an earlier try left may be half-started or under load.
    installation.services.use(task, Purpose.PROFILE, spec)
    model, *neighbours = _add_models(installation, spec, placement.adapter_uri)
    (status,) = installation.services.require_ready([spec.name])
    workload = Workload(
        input_tokens=params.max_input_tokens,
        output_tokens=params.max_output_tokens,
        best_of=params.best_of if params.temperature else 1,  # Chat asks for one greedy sample.
        sampling=params.sampling,
        other_models=tuple(neighbours),
    )
    return Job(
        endpoint=replace(status.require_endpoint(), model=model),
        tokenizer=placement.uri,
        workload=workload,
        sweep=installation.settings.sweep(task.target),
        done=tuple(
            profiles.begin(installation.database, task, status.engine, status.gpu_counts, len(neighbours))
        ),
    )


def _add_models(installation: Installation, spec: ServiceSpec, adapter: str | None) -> list[str]:
    """The names to send the load to. The neighbours are copies, which cost a server what other adapters do."""
    if not (adapter and spec.room):
        return [spec.name]
    count = min(installation.settings.sharing.profile_neighbours, spec.room.slots - 1)
    names = ["adapter", *(f"neighbour-{number}" for number in range(1, count + 1))]
    for name in names:
        installation.platform.services.add_model(spec.name, name, adapter)
    return names
