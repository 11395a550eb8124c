import json

import pytest
from fastapi.testclient import TestClient
from typer.testing import CliRunner

from modelyard.cli.main import app
from modelyard.costs.plan import Load, plan
from modelyard.submissions.records import get_record
from modelyard.web.app import create_app
from tests.support.installations import environment_for, quick_installation
from tests.support.records import changed, measured

POOLS = {"l40s": {"price_per_gpu_hour": 1}, "mi300x": {"price_per_gpu_hour": 4}, "h100": {"replicas": 2}}


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    return quick_installation(tmp_path_factory.mktemp("plan"), pools=POOLS)


@pytest.fixture(scope="module")
def record(installation):
    """At 3.7 s a replica sustains 2.5 requests a second on mi300x, and 1.5 on l40s."""
    return get_record(
        installation.database, measured(installation, speeds=(2.5, 1.5), targets=["mi300x", "l40s"])
    )


@pytest.fixture
def plan_for(installation, record):
    def plan_for(rate=40, latency=None, **changes):
        profiles = [changed(each, **changes) for each in record.profiles]
        return plan(
            changed(record, profiles=profiles), Load(rate=rate, latency=latency), installation.settings
        )

    return plan_for


def test_the_cheapest_comes_first_and_the_uncertainty_is_carried_through(plan_for, record):
    slow, fast = plan_for().options
    assert (slow.target, slow.replicas, slow.monthly_cost) == ("l40s", 27, 27 * 730)
    assert (fast.target, fast.replicas, fast.monthly_cost) == ("mi300x", 16, 16 * 4 * 730)
    assert fast.throughput_interval == pytest.approx(record.profiles[0].throughput_3p7s_interval, abs=0.01)
    assert (fast.replicas_interval, fast.monthly_cost_interval) == ((16, 17), (16 * 4 * 730, 17 * 4 * 730))


def test_a_pool_in_use_without_a_profile_names_the_command_that_measures_it(plan_for, installation, record):
    commands = [f"modelyard add-target {record.submission_id} {pool}" for pool in ("a100", "h100")]
    assert [gap.command for gap in plan_for().gaps] == commands[1:]
    gaps = plan(record, Load(rate=1), installation.settings, profiled_on=["a100", "cpu"]).gaps
    assert [gap.command for gap in gaps] == commands
    gaps = plan(changed(record, status="torndown"), Load(rate=1), installation.settings).gaps
    assert [gap.command for gap in gaps] == [None]


def test_a_latency_beyond_the_curve_gets_no_more_than_was_measured(plan_for, record):
    (fast,) = (each for each in plan_for(latency=600).options if each.target == "mi300x")
    assert fast.throughput == pytest.approx(max(row.throughput for row in record.profiles[0].latencies))
    assert "Fewer replicas may do" in fast.notes[0]


def test_a_latency_below_the_curve_has_no_answer(plan_for, record):
    found = plan_for(latency=1.4)
    assert [each.target for each in found.options] == ["mi300x"]
    assert found.gaps[0].reason == "One request alone takes 1.49 s, so no number of replicas reaches 1.4 s."
    assert (
        "with 3 requests at once"
        in plan_for(latency=1.4, latencies=record.profiles[0].latencies[2:]).gaps[0].reason
    )


def test_a_noisy_profile_has_no_upper_bound_and_one_without_margins_no_interval(plan_for, record):
    def interval(margin):
        rows = [changed(row, latency_margin=margin) for row in record.profiles[0].latencies]
        return plan_for(latencies=rows).options[0].replicas_interval

    assert interval(50)[1] is None
    assert interval(None) is None


def test_the_price_is_that_of_what_was_measured(plan_for):
    assert plan_for(gpu_counts={"NVIDIA L40S": 2}).options[0].monthly_cost == 27 * 2 * 730
    on_a_laptop = plan_for(gpu_counts={"CPU": 1}).options
    assert [(each.target, each.monthly_cost) for each in on_a_laptop] == [("mi300x", None), ("l40s", None)]
    assert on_a_laptop[0].notes[0] == "It was measured on 1 x CPU, not on mi300x."


def test_the_command_the_route_and_the_page_agree(installation, record):
    http, model = TestClient(create_app(lambda: None, lambda: installation)), record.submission_id
    environment = environment_for(installation.settings.home.parent, pools=POOLS)

    def run(*arguments):
        return CliRunner().invoke(app, ["plan", model, "--rate", "40", *arguments], env=environment).stdout

    assert (
        json.loads(run("--latency", "3.7", "--json"))
        == http.get(f"/api/submissions/{model}/plan?rate=40").json()
    )
    assert f'plan?model={model}"' in http.get(f"/submissions/{model}").text
    printed, page = run(), http.get(f"/plan?model={model}&rate=40&latency=").text
    for text in (printed, page):
        assert "46,720 (46,720 to 49,640)" in text
    assert f"modelyard add-target {model} h100" in printed
    assert f'Use <b>Add a target</b> on <a href="./submissions/{model}">' in page
    for query in ("rate=0", "rate=nan", "rate=1&latency=-1", "latency=1"):
        assert http.get(f"/api/submissions/{model}/plan?{query}").status_code == 422
