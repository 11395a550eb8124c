"""A submission's page, as it updates itself and as its buttons are pressed."""

import pytest
from playwright.sync_api import expect

from modelyard.db.tables import now
from modelyard.lifecycle import operations, protections, stopping
from modelyard.lifecycle.requests import OPERATE_DAG, SUBMIT_DAG, Action, ProtectionRequest
from modelyard.submissions import health, ids
from tests.support.installations import job_for, submitted
from tests.support.records import add_stages
from tests.web.pages.conftest import open_context
from tests.web.pages.steps import button, mistake_at, press, refresh

pytestmark = pytest.mark.servers


@pytest.fixture
def model(scenario):
    return scenario.deployed()


@pytest.fixture
def own_page(browser, server):
    """For a test that sets the clock or cuts the network."""
    with open_context(browser, server) as context:
        yield context.new_page()


def protect(scenario, model):
    protections.protect(scenario.database, model, ProtectionRequest(reason="For `them`."))


def status(page):
    return page.locator("h1 .badge")


@pytest.mark.parametrize("cause", ["Your login has ended", "Airflow does not answer"])
def test_a_page_says_when_it_no_longer_updates_and_recovers(own_page, server, scenario, model, cause):
    page = own_page
    page.clock.install()
    page.goto(f"/submissions/{model}")
    if "login" in cause:
        server.is_logged_in = False
    else:
        page.context.set_offline(True)
    stopping.deactivate(scenario.installation, model, "Enough.")
    page.clock.fast_forward(3000)
    expect(page.locator("#stale")).to_contain_text("This page no longer updates")
    expect(page.locator("#stale")).to_contain_text(cause)
    expect(status(page)).to_have_css("text-decoration-line", "line-through")

    server.is_logged_in = True
    page.context.set_offline(False)
    page.clock.fast_forward(3000)
    expect(status(page)).to_have_text("inactive")
    expect(page.locator("#stale")).to_be_empty()


@pytest.mark.parametrize("address", ["/?search={model}", "/compare?id={model}&id={other}"])
def test_the_leaderboard_and_compare_update_themselves_too(own_page, server, scenario, model, address):
    page, badges = own_page, own_page.locator("td:has(.badge)").first.locator(".badge")
    page.clock.install()
    page.goto(address.format(model=model, other=submitted(scenario.installation)))
    health.report_unhealthy(scenario.database, model, "Its pod crashes.", now())
    page.clock.fast_forward(61_000)
    expect(badges).to_have_text(["deployed", "unhealthy"])
    server.is_logged_in = False
    page.clock.fast_forward(61_000)
    expect(page.locator("#stale")).to_contain_text("This page no longer updates")


def test_a_tick_follows_its_row_out_of_the_leaderboard_and_keeps_the_focus(page, scenario, model):
    page.goto(f"/?status=deployed&search={model}")
    page.get_by_label(f"Compare {model}", exact=True).check()
    stopping.deactivate(scenario.installation, model, "Enough.")
    refresh(page)
    button(page, f"Untick {model}").focus()
    refresh(page)
    expect(button(page, f"Untick {model}")).to_be_focused()
    expect(page.locator("#compare")).to_have_text("Compare 1")


def test_a_pending_submission_names_each_paused_dag_that_it_waits_for(page, server, scenario, model):
    new = submitted(scenario.installation)
    stopping.deactivate(scenario.installation, model, "Enough.")
    operations.request(scenario.installation, Action.REDEPLOY, model)
    for waiting, dag_id in ((new, SUBMIT_DAG), (new, ids.dag_id(new)), (model, OPERATE_DAG)):
        server.runs.paused = {dag_id}
        page.goto(f"/submissions/{waiting}")
        expect(page.locator(".banner h2")).to_have_text(f"The DAG {dag_id} is paused")
    expect(page.locator("[data-action]")).to_have_count(0)
    server.runs.paused = set()
    refresh(page)
    expect(page.locator(".banner")).to_have_count(0)
    expect(button(page, "Cancel")).to_be_visible()


def test_a_refusal_comes_with_the_present_state_and_goes_with_its_cause(page, scenario, model):
    page.goto(f"/submissions/{model}")
    button(page, "Deactivate").click()
    protect(scenario, model)
    button(page, "Yes, deactivate").click()
    expect(page.get_by_role("alert")).to_have_text(f"{model} is protected. First use Unprotect on {model}.")
    expect(status(page)).to_have_text("protected")
    expect(page.locator("#head")).to_contain_text("For `them`.")
    refresh(page)
    expect(page.get_by_role("alert")).to_be_visible()

    protections.unprotect(scenario.database, model)
    refresh(page)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_protected_model_that_has_stopped_can_be_unprotected_and_only_then_torn_down(page, scenario, model):
    protect(scenario, model)
    stopping.deactivate(scenario.installation, model, "Down.", even_if_protected=True)
    page.goto(f"/submissions/{model}")
    expect(button(page, "Tear down")).to_have_count(0)
    button(page, "Unprotect").click()
    press(page, "Tear down", "Yes, tear down")
    expect(status(page)).to_have_text("torndown")


def test_a_refresh_keeps_the_focus_and_what_was_folded(page, scenario, model):
    add_stages(scenario.installation, job_for(model), {"render": 2})
    page.goto(f"/submissions/{model}")
    page.locator("#stages summary").click()
    button(page, "Scale").focus()
    add_stages(scenario.installation, job_for(model), {"deploy": 3})
    protect(scenario, model)
    refresh(page)
    expect(page.locator("#stages li")).to_have_count(2)
    expect(page.locator("#stages li").first).to_be_hidden()
    expect(button(page, "Scale")).to_be_focused()


def test_the_focus_stays_on_a_pressed_button_or_goes_to_what_takes_its_place(page, model):
    page.goto(f"/submissions/{model}")
    press(page, "Scale", "Scale", replicas="65000")
    expect(mistake_at(page, "replicas")).to_contain_text("Replicas: should be less than")
    page.keyboard.press("Control+A")
    page.keyboard.type("1\n")
    expect(page.locator("[data-action=scale]")).to_be_focused()
    press(page, "Protect", "Yes, protect")
    expect(button(page, "Unprotect")).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Protect")).to_be_focused()


def test_a_click_never_reaches_a_button_that_took_the_place_of_its_own(own_page, scenario, model):
    page = own_page
    protect(scenario, model)
    page.goto(f"/submissions/{model}")
    button(page, "Unprotect").click()
    expect(status(page)).to_have_text("deployed")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.get_by_role("dialog")).to_have_count(0)

    protect(scenario, model)
    refresh(page)
    button(page, "Unprotect").hover()
    protections.unprotect(scenario.database, model)
    page.clock.set_fixed_time(1)
    refresh(page)
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("dialog")).to_have_count(0)

    page.clock.set_fixed_time(3)
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("dialog")).to_have_count(1)


def test_a_target_is_added_and_the_model_is_promoted_from_its_page(page, server, scenario, model):
    page.goto(f"/submissions/{model}")
    press(page, "Add a target", "Add", target="l40s")
    expect(page.locator("#facts")).to_contain_text("cpu, l40s")
    press(page, "Promote", "Promote", name="shop")
    expect(page.locator("#summary")).to_contain_text("shop promoted")
    assert [each.conf["target"] for each in server.runs.requests] == ["l40s"]
