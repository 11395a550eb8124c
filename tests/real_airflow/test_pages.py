"""The pages as a person uses them, in headless Chromium. The tests share a browser, and run in order."""

import contextlib
import re

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from modelyard.submissions import ids
from tests.support.installations import tiny_submission
from tests.support.servers import program, wait_for

NAME = "<i>from the form</i>"
PIPELINE_MS = 300_000
# A route could refuse other hosts too, but would turn the browser's cache off.
LOOPBACK_ONLY = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture(scope="module")
def page(airflow):
    """Logged in, by way of a link to one of our pages."""
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=LOOPBACK_ONLY)
        page = browser.new_page(base_url=airflow.url)
        page.set_default_timeout(60_000)
        errors, requested = [], set()
        page.on("pageerror", errors.append)
        page.on("request", lambda request: requested.add(request.url))
        page.goto("/modelyard/submit")
        page.fill("[name=username]", airflow.login["username"])
        page.fill("[name=password]", airflow.login["password"])
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Submit a model")).to_be_visible()
        yield page
        elsewhere = [url for url in requested if url.startswith("http") and not url.startswith(airflow.url)]
        assert (errors, elsewhere) == ([], [])


@pytest.fixture(scope="module")
def ours(page):
    return page.frame_locator("iframe[title=Modelyard]")


def arrive(ours, heading):
    """Wait for the page that a click leads to, and for its scripts."""
    expect(ours.locator("h1")).to_contain_text(heading)
    loaded = (
        "new Promise(go => document.readyState == 'complete' ? go() : addEventListener('load', () => go()))"
    )
    ours.locator("body").evaluate(loaded)


def open_the_submission(page, ours):
    page.goto("/plugin/modelyard")
    ours.get_by_role("link", name=NAME).last.click()
    arrive(ours, NAME)


@contextlib.contextmanager
def paused(airflow, dag_id):
    airflow.request("PATCH", f"/api/v2/dags/{dag_id}", json={"is_paused": True})
    try:
        yield
    finally:
        airflow.request("PATCH", f"/api/v2/dags/{dag_id}", json={"is_paused": False})


def say(ours, text):
    ours.get_by_label("Message").fill(text)
    ours.get_by_label("Message").press("Enter")


def test_a_model_goes_from_airflows_form_to_deployed_on_a_page_that_updates_by_itself(
    root, airflow, page, ours
):
    page.goto("/dags/modelyard_submit")
    page.get_by_test_id("trigger-dag-button").first.click()
    page.fill("[name=element_model_repo]", tiny_submission(root, "form")["model_repo"])
    page.fill("[name=element_model_name]", NAME)
    with page.expect_response(lambda response: response.request.method == "POST") as triggered:
        page.get_by_test_id("trigger-dag-submit").click()
    run_id = triggered.value.json()["dag_run_id"]
    wait_for(lambda: airflow.xcom("modelyard_submit", run_id, "intake"), "intake", 120, 0.5)

    page.get_by_test_id("nav-sidebar").locator("a[href$='/plugin/modelyard']").click()
    ours.get_by_role("link", name=NAME).click()
    expect(ours.locator("h1")).to_have_text(f"{NAME} pending")
    expect(ours.locator("h1")).to_have_text(f"{NAME} deployed", timeout=PIPELINE_MS)
    expect(ours.get_by_role("group", name="Throughput against latency")).to_be_visible(timeout=PIPELINE_MS)


def test_a_stage_leads_to_its_log_and_the_dag_has_the_page_as_a_tab(page, ours):
    ours.get_by_role("link", name="stress_check").click()
    expect(page).to_have_url(re.compile("/runs/submitted/tasks/stress_check"))
    expect(page.get_by_text("mean time").first).to_be_visible()
    page.goto(page.url.partition("/runs/")[0])
    page.locator("a[href$='/plugin/submission']").click()
    expect(ours.locator("h1")).to_contain_text(NAME)


def test_the_pages_follow_airflows_theme(page, ours):
    for scheme in ("dark", "light"):
        page.evaluate("scheme => document.documentElement.className = scheme", scheme)
        expect(ours.locator("html")).to_have_css("color-scheme", scheme)


def test_a_chat_has_the_prompt_and_the_candidates_a_click_away(page, ours):
    open_the_submission(page, ours)
    ours.locator("#head").get_by_role("link", name="Chat").click()
    arrive(ours, "Chat")
    say(ours, "<b>Hi</b>")
    ours.get_by_text("Prompt (").click()
    expect(ours.locator(".bot pre")).to_contain_text("<b>Hi</b><|im_end|>")
    ours.get_by_text("Candidates (").click()
    expect(ours.locator(".bot li").first).to_be_visible()


def test_a_vote_is_blind_and_counted(airflow, page, ours, deployed):
    page.goto("/plugin/modelyard")
    ours.get_by_role("link", name="Battle", exact=True).click()
    arrive(ours, "Battle")
    say(ours, "Hi")
    expect(ours.get_by_role("button", name="B is better")).to_be_visible()
    expect(ours.locator(".pair a")).to_have_count(0)
    ours.get_by_role("button", name="B is better").click()
    winner = ours.locator(".won a").inner_text()
    newest = airflow.request("GET", "/modelyard/api/battles")["battles"][0]
    assert (newest["model_b"], newest["winner"]) == (winner, "model_b")


def test_a_blend_goes_from_our_form_to_a_chat_whose_vote_and_comment_are_on_its_page(
    airflow, page, ours, deployed
):
    open_the_submission(page, ours)
    members = [deployed, ours.locator("main").get_attribute("data-submission")]
    ours.get_by_role("link", name="Submit", exact=True).click()
    ours.get_by_role("link", name="Blend models").click()
    arrive(ours, "Blend models")
    ours.locator("[name=submissions]").fill(", ".join(members))
    ours.get_by_role("button", name="Submit").click()
    expect(ours.locator("h1 .badge")).to_have_text("deployed", timeout=PIPELINE_MS)
    blend = ours.locator("main").get_attribute("data-submission")

    ours.locator("#head").get_by_role("link", name="Chat").click()
    arrive(ours, "Chat")
    say(ours, "Hi")
    ours.get_by_role("button", name="Thumbs down").click()
    ours.get_by_label("Comment").fill("<b>Dull</b>")
    ours.get_by_label("Comment").press("Enter")
    expect(ours.get_by_text("Your vote and comment are stored.")).to_be_visible()

    assert airflow.first_outcome(blend) == "success"
    page.goto(f"/modelyard/submissions/{blend}")
    expect(page.locator("#feedback")).to_contain_text("<b>Dull</b>")
    record = airflow.request("POST", f"/modelyard/api/submissions/{blend}/deactivate")
    assert (record["num_feedback"], record["thumbs_up_ratio"]) == (1, 0)
    assert 0 <= record["family_friendly_score"] <= 1
    user = airflow.login["username"]
    assert [each["actor"] for each in record["status_history"]] == [user, "modelyard", user]
    assert airflow.outcome(**record["run"]) == "success"


def test_resubmit_opens_the_form_filled_in_and_shows_what_intake_refuses(root, page, ours):
    open_the_submission(page, ours)
    ours.get_by_role("link", name="Resubmit").click()
    arrive(ours, "Resubmit")
    expect(ours.locator("[name=model_name]")).to_have_value(NAME)
    (root / "models/empty").mkdir(exist_ok=True)
    ours.locator("[name=model_repo]").fill(str(root / "models/empty"))
    ours.get_by_role("button", name="Submit").click()
    expect(ours.get_by_role("alert")).to_contain_text("has no files")


def test_the_scale_button_asks_for_a_number_and_a_run_applies_it(page, ours, airflow):
    open_the_submission(page, ours)
    ours.get_by_role("button", name="Scale", exact=True).click()
    dialog = ours.get_by_role("dialog")
    expect(dialog.get_by_label("Replicas")).to_have_value("1")
    with page.expect_response("**/scale") as answer:
        dialog.get_by_role("button", name="Scale").click()
    record = answer.value.json()
    assert (record["replicas"], record["changed"]) == (1, True)
    assert airflow.outcome(**record["run"]) == "success"
    assert airflow.xcom(*record["run"].values(), "scale")["replicas"] == 1


def test_the_buttons_change_the_status(page, ours):
    open_the_submission(page, ours)
    for button, status in (("Protect", "protected"), ("Unprotect", "deployed"), ("Tear down", "torndown")):
        ours.get_by_role("button", name=button, exact=True).click()
        if button != "Unprotect":
            ours.get_by_role("button", name="Yes").click()
        expect(ours.locator("h1 .badge")).to_have_text(status)


def test_back_and_forward_go_from_page_to_page_also_after_a_reload(page, ours):
    page.goto("/plugin/modelyard")
    arrive(ours, "Leaderboard")
    for name in ("Health", "Costs"):
        ours.locator("nav").get_by_role("link", name=name).click()
        arrive(ours, name)
    ours.get_by_label("First day").fill("2026-01-01")
    ours.get_by_role("button", name="Show").click()
    expect(page).to_have_url(re.compile("since=2026-01-01"))
    page.reload()
    expect(ours.get_by_label("First day")).to_have_value("2026-01-01")
    arrive(ours, "Costs")
    page.go_back()
    expect(ours.get_by_label("First day")).not_to_have_value("2026-01-01")
    arrive(ours, "Costs")
    for step, name in ((page.go_back, "Health"), (page.go_back, "Leaderboard"), (page.go_forward, "Health")):
        step()
        arrive(ours, name)


def test_a_link_that_is_pressed_while_the_page_still_loads_is_followed(page, ours):
    held = []
    page.route("**/assets/tips.js*", lambda route: held.append(route), times=1)
    page.goto("/plugin/modelyard", wait_until="commit")
    expect(ours.locator("h1")).to_contain_text("Leaderboard")
    wait_for(lambda: ours.locator("body").evaluate("typeof go == 'function'") and held, "the scripts")
    ours.locator("nav").get_by_role("link", name="Keys").click()
    held[0].continue_()
    arrive(ours, "Keys")
    expect(page).to_have_url(re.compile("/modelyard/keys$"))


def test_a_resubmit_from_a_dags_tab_is_sent_once_and_ends_under_its_own_dag(airflow, page, ours, deployed):
    def count():
        return airflow.request("GET", "/api/v2/dags/modelyard_submit/dagRuns")["total_entries"]

    def is_in_a_tab():
        with contextlib.suppress(Error):  # The page waits for a click only if the reload outlasted intake.
            ours.locator("main:not([data-refresh]) #sent .primary").click(timeout=500)
        return page.url.endswith("/plugin/submission")

    before = count()
    page.goto(f"/dags/modelyard__{deployed}/plugin/submission")
    arrive(ours, "tiny")
    ours.get_by_role("link", name="Resubmit").click()
    arrive(ours, "Resubmit")
    ours.locator("[name=model_name]").fill("again")
    ours.get_by_role("button", name="Submit").click()
    expect(ours.locator("#sent")).to_be_visible()
    page.reload()
    wait_for(is_in_a_tab, "the new DAG", 180)
    arrive(ours, "again")
    new = ours.locator("main").get_attribute("data-submission")
    expect(page).to_have_url(re.compile(f"/dags/modelyard__{new}/plugin/submission$"))

    # A DAG that is paused before it is triggered would fail the submission.
    wait_for(lambda: airflow.run_state(ids.dag_id(new), ids.FIRST_RUN_ID), "its run", 120, 0.5)
    with paused(airflow, f"modelyard__{new}"):
        with paused(airflow, "modelyard_operate"):
            for dag_id in (f"modelyard__{new}", "modelyard_operate"):
                expect(ours.get_by_role("heading", name=f"The DAG {dag_id} is paused")).to_be_visible()
        page.go_back()
        expect(ours.locator("#sent")).to_contain_text(f"This form made {new}")
        cancelled = airflow.request("POST", f"/modelyard/api/submissions/{new}/cancel")
    assert count() == before + 1
    assert airflow.outcome(**cancelled["run"]) == "success"
    airflow.first_outcome(new)  # So that later tests have the pool to themselves.


def test_after_logging_out_elsewhere_a_page_says_that_it_no_longer_updates(page, ours):
    page.goto("/plugin/modelyard/modelyard/health")
    arrive(ours, "Health")
    page.request.get("/api/v2/auth/logout", max_redirects=0)
    ours.locator("body").evaluate(
        "() => refresh()"
    )  # Without the wait, in which Airflow could leave for its login.
    expect(ours.locator("#stale")).to_contain_text("Your login has ended")
