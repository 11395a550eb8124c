"""The task of `modelyard_lifecycle`."""

import logging
from dataclasses import asdict

from airflow.sdk import task

from modelyard.orchestration.defaults import LONG, RESULTS, param
from modelyard.orchestration.hooks import load_installation
from modelyard.orchestration.stage import fail_without_retry

log = logging.getLogger(__name__)


@task(execution_timeout=LONG, outlets=[RESULTS])
def lifecycle() -> list[dict[str, str]]:
    """Its XCom lists the steps. It is one task, so that a retry decides afresh."""
    from modelyard.lifecycle.scheduled_pass import carry_out, plan

    with fail_without_retry():
        dry_run = param("dry_run")
    installation = load_installation()
    planned = plan(installation, dry_run=dry_run)
    for step in planned.steps if dry_run else ():
        log.info("Would %s %s: %s", step.action, step.subject, step.reason)
    return [asdict(step) for step in (planned.steps if dry_run else carry_out(installation, planned))]
