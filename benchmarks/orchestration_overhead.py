"""What Airflow adds to one submission: python -m benchmarks.orchestration_overhead [--repeats N]

The baseline is the same stages, called one after another in this process. The artifact is already built and the
model is tiny, so nearly all of the baseline is the start of three engines.
"""

import argparse
import statistics
import time

from benchmarks.installations import moment, temporary_installation
from modelyard.lifecycle import stopping
from modelyard.orchestration.rest_client import SUBMIT_DAG
from modelyard.pipeline.deploy import deploy
from modelyard.pipeline.deployed import deployed
from modelyard.pipeline.family_friendly import family_friendly
from modelyard.pipeline.finish import finish
from modelyard.pipeline.profile import profile
from modelyard.pipeline.quantize import quantize
from modelyard.pipeline.render import render
from modelyard.pipeline.reply_check import reply_check
from modelyard.pipeline.stress_check import stress_check
from modelyard.pipeline.wait_for_gpus import wait_for_gpus
from modelyard.submissions import ids
from tests.support.installations import job_for, modelyard, submission_file, submitted, tiny_submission
from tests.support.servers import wait_for

STAGES = (
    quantize,
    render,
    wait_for_gpus,
    deploy,
    stress_check,
    reply_check,
    deployed,
    family_friendly,
    profile,
)


def without_airflow(installation):
    started = time.time()
    submission_id = submitted(installation)
    job = job_for(submission_id, target="cpu")
    for stage in STAGES:
        stage(installation, job)
    finish(installation, submission_id, job.run, [])
    seconds = time.time() - started
    stopping.deactivate(installation, submission_id, "Timed.")
    return seconds


def under_the_scheduler(ours, airflow):
    """Return seconds, Airflow's CPU seconds, and each task's start and end."""
    cpu = ours.airflow_cpu_seconds()
    submit_run = airflow.start(SUBMIT_DAG, tiny_submission(ours.root))
    submission_id = wait_for(lambda: airflow.xcom(SUBMIT_DAG, submit_run, "intake"), "intake", 120, 2)
    own_run = ids.dag_id(submission_id), ids.FIRST_RUN_ID
    wait_for(lambda: airflow.run_state(*own_run) in ("success", "failed"), "the run", 400, 2)
    cpu = ours.airflow_cpu_seconds() - cpu
    assert airflow.run_state(*own_run) == "success", airflow.record(submission_id)["stages"]
    stopping.deactivate(ours.installation, submission_id, "Timed.")
    triggered = moment(airflow.run(SUBMIT_DAG, submit_run)["queued_at"])
    spans = {
        name: (moment(task["start_date"]) - triggered, moment(task["end_date"]) - triggered)
        for name, task in (airflow.tasks(SUBMIT_DAG, submit_run) | airflow.tasks(*own_run)).items()
    }
    return moment(airflow.run(*own_run)["end_date"]) - triggered, cpu, spans


def by_the_command(ours):
    started = time.time()
    modelyard("run", submission_file(ours.root), env=ours.environment)
    return time.time() - started


def idle_cores(ours, seconds=30):
    before = ours.airflow_cpu_seconds()
    time.sleep(seconds)
    return (ours.airflow_cpu_seconds() - before) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = range(parser.parse_args().repeats)
    with temporary_installation() as ours:
        without_airflow(ours.installation)  # Builds the artifact, and pays for this process's imports.
        baseline = statistics.median(without_airflow(ours.installation) for _ in repeats)
        command = statistics.median(by_the_command(ours) for _ in repeats)
        with ours.up() as airflow:
            runs = sorted((under_the_scheduler(ours, airflow) for _ in repeats), key=lambda run: run[0])
            idle = idle_cores(ours)
    seconds, cpu, spans = runs[len(runs) // 2]
    print(f"{'The median run, in seconds':<30}{'start':>7}{'end':>7}")
    for name, (start, end) in sorted(spans.items(), key=lambda item: item[1]):
        print(f"{name:<30}{start:7.1f}{end:7.1f}")
    print(f"The stages alone: {baseline:.1f} s")
    for way, total in (("Under the scheduler", seconds), ("By `modelyard run`", command)):
        print(f"{way}: {total:.1f} s, which adds {total - baseline:.1f} s ({total / baseline:.2f}x)")
    print(f"Each run under the scheduler: {', '.join(f'{run[0]:.1f}' for run in runs)} s")
    print(f"Airflow and its tasks used {cpu:.1f} s of CPU. Idle, it uses {idle:.2f} cores.")


if __name__ == "__main__":
    main()
