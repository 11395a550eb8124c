"""The profile stage when the sweep runs beside its service, so that the network is not what is measured."""

from modelyard.installation import Installation
from modelyard.measure.profiling import job as argument
from modelyard.measure.profiling import profiles
from modelyard.measure.profiling.results import Level
from modelyard.pipeline import profile
from modelyard.platforms.kubernetes import Resource
from modelyard.platforms.kubernetes.jobs import profile_pod
from modelyard.platforms.kubernetes.kserve import KServe
from modelyard.submissions.stages import TaskRun


def pod(installation: Installation, job: TaskRun) -> Resource:
    """Have the profiler ready, and render the pod that measures what is left to measure."""
    planned = profile.plan(installation, job)
    service, sweep = planned.service, planned.sweep
    assert isinstance(installation.serving, KServe)
    work = argument.Job(
        endpoint=installation.serving.endpoint_in_cluster(service.name),
        tokenizer=service.model,
        workload=planned.workload,
        sweep=sweep,
        done=tuple(planned.done),
    )
    return profile_pod(
        installation.settings.kubernetes,
        installation.settings.pool(service.target),
        target=service.target,
        owner=service.owner,
        job=argument.encode_job(work),
        service=service.name,
        seconds=sweep.max_seconds + sweep.request_timeout,
    )


def take_line(installation: Installation, job: TaskRun, line: str) -> None:
    """Store the result on a line of the pod's log, if it holds one."""
    result = argument.parse_line(line)
    if isinstance(result, Level):
        profiles.add_level(installation.database, job, result)
    elif result:
        profile.record(installation, job, result)
