"""An installation in which every page has something to show, and the address of each."""

from datetime import timedelta
from unittest import mock

from modelyard.canaries import checks, steps
from modelyard.canaries.tallies import Tally
from modelyard.db.tables import now
from modelyard.lifecycle import names
from modelyard.measure.evaluation import evaluations
from modelyard.measure.evaluation.results import Evaluation
from modelyard.platforms.interface import JobUsage
from modelyard.submissions import health
from modelyard.traffic import counts, keys
from modelyard.traffic.counts import Count
from modelyard.traffic.requests import KeyRequest
from tests.lifecycle.scenario import Scenario
from tests.support.battles import import_and_rate
from tests.support.deployed import deployed_blend
from tests.support.installations import submitted
from tests.support.records import add_profile, failed, measured, profile_at

SENT = "form-0123456789abcdef"
ADDRESSES = {
    "/": ["/"],
    "/compare": ["/compare?id={good}&id={quick}"],
    "/submissions/{submission_id}": [
        f"/submissions/{{{each}}}" for each in ("good", "unhealthy", "pending", "failed", "blend")
    ]
    + ["/submissions/nobody"],
    "/dags/{dag_id}": ["/dags/payroll"],
    "/submit": ["/submit?like={good}", "/submit?blend=true", f"/submit?sent={SENT}"],
    "/chat": ["/chat?model={failed}"],
    "/battle": ["/battle"],
    "/evaluations": ["/evaluations"],
    "/evaluations/{number}": ["/evaluations/1"],
    "/names": ["/names"],
    "/names/{name}": ["/names/prod", "/names/beta"],
    "/keys": ["/keys"],
    "/costs": ["/costs"],
    "/plan": ["/plan?model={good}&rate=40"],
    "/health": ["/health"],
}
"""By route."""


def fill(installation):
    """Return the submissions' ids, by what each is there for."""
    scenario, database, rules = Scenario(installation), installation.database, installation.settings.lifecycle
    good = measured(installation, "good", (1.5, 2.5), targets=["l40s", "mi300x"], tags=["nightly"])
    quick = measured(installation, "quick", (3,), targets=["l40s"], quantization="q4")
    add_profile(installation, good, "l40s", profile_at(1.2), day=7)
    import_and_rate(installation, (good, quick, 60, 40))
    unhealthy = scenario.deployed("a-model-with-a-name-that-goes-on-for-a-long-time")
    installation.meter.jobs_ran(
        [JobUsage("pod", good, "quantize", "l40s", 2, now() - timedelta(days=2), now())]
    )
    health.report_unhealthy(
        database, unhealthy, f"Its pod crashes. Run `modelyard redeploy {unhealthy}`.", now()
    )
    for name, model in (("prod", good), ("beta", quick)):
        names.promote(database, name, model, rules, None)
    names.unpromote(database, "beta", rules)
    _start_canary(installation, quick)
    keys.add(database, KeyRequest(name="shop", models=["prod", unhealthy], requests_per_minute=60))
    evaluations.add(database, failed_evaluation(good, quick))
    return {
        "good": good,
        "quick": quick,
        "unhealthy": unhealthy,
        "blend": deployed_blend(installation, good, quick),
        "pending": submitted(installation, "good"),
        "failed": failed(installation, "It ran out of memory. Lower `max_input_tokens`.", "good"),
    }


def _start_canary(installation, model):
    database = installation.database
    names.give_share(database, "prod", model, 0.25, None)
    with database.read() as connection:
        step = steps.open_step(connection, "prod")
    tallies = {(step.id, cohort): Tally(requests=5, seconds=5) for cohort in range(300)}
    counts.add_batch(database, "batch", 1, {("key", model): Count()}, tallies)
    with mock.patch.object(checks, "CHECK_SECONDS", 0):
        checks.check_all(database, installation.settings)


def failed_evaluation(model, baseline):
    case = {"key": "k", "line": 1, "id": "greeting", "message": "Where is my parcel?"}
    case |= {"verdict": "fail", "reply": "Who knows?", "reason": "It lacks 'track'."}
    case |= {"baseline": {"verdict": "pass", "reply": "You can track it with the link in your email."}}
    return Evaluation(
        submission_id=model,
        at=now(),
        set_name="support",
        set_version="3f9a1c",
        pass_rate=0,
        interval=(0, 0.79),
        passes=0,
        fails=1,
        errors=0,
        judge=None,
        model_labelled=0,
        baseline_id=baseline,
        baseline_pass_rate=1,
        minimum=0.5,
        failure="Its pass rate is below the minimum.",
        cases=[case],
    )
