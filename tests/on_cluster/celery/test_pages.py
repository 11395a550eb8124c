"""The pages inside Airflow's own, in headless Chromium. The tests run in order, and the last stops the service."""

import contextlib
import re
from urllib.parse import urldefrag, urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

from modelyard.submissions import ids
from tests.on_cluster.celery.conftest import PASSWORD
from tests.support.servers import program, wait_for

STEP_MS, TASK_MS = 45_000, 120_000
LINKS = "all => all.map(link => [link.getAttribute('href'), link.hasAttribute('download')])"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=STEP_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@contextlib.contextmanager
def logged_in(browser, company, user, path):
    """By way of a link to `path`. Nothing may be asked for outside the prefix, and no asset of ours may fail."""

    def is_outside(url):
        return url.startswith("http") and not url.startswith(company.url)

    def is_failed_asset(response):
        return "/modelyard/assets/" in response.url and response.status >= 400

    page = browser.new_page(base_url=f"{company.url}/", ignore_https_errors=True)
    page.set_default_timeout(STEP_MS)
    faults = []
    page.on("request", lambda request: is_outside(request.url) and faults.append(request.url))
    page.on("response", lambda response: is_failed_asset(response) and faults.append(response.url))
    page.goto(path)
    page.fill("[name=username]", user)
    page.fill("[name=password]", PASSWORD)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    page.on("pageerror", faults.append)  # Only now, since a script of FAB's own login page fails.
    yield page
    assert faults == []


@pytest.fixture(scope="module")
def page(browser, company, submitted):
    with logged_in(browser, company, "user", f"modelyard/submissions/{submitted}") as page:
        yield page


@pytest.fixture(autouse=True)
def screenshot(page, tmp_path):
    yield
    page.screenshot(path=tmp_path / "end.png")
    page.goto("about:blank")  # An open page keeps asking for updates.


def frame(page):
    return page.frame_locator("iframe[title=Modelyard]")


def follow(ours, link, heading):
    """Wait for the page that a click leads to, and for its scripts."""
    link.click()
    expect(ours.locator("h1")).to_contain_text(heading)
    loaded = (
        "new Promise(go => document.readyState == 'complete' ? go() : addEventListener('load', () => go()))"
    )
    ours.locator("body").evaluate(loaded)


def open_the_submission(page, submission_id):
    """From Airflow's menu."""
    page.goto("assets")  # Of Airflow's pages, one that asks for little.
    page.get_by_test_id("nav-sidebar").locator("a[href$='/plugin/modelyard']").click()
    ours = frame(page)
    follow(ours, ours.locator(f"a[href$='submissions/{submission_id}']").last, "tiny")
    return ours


def test_a_link_to_a_page_leads_through_the_login_and_back(company, page, submitted):
    expect(page).to_have_url(f"{company.url}/modelyard/submissions/{submitted}")
    expect(page.locator("h1 .badge")).to_have_text(re.compile("pending|deployed"))


def test_a_submissions_dag_has_its_page_as_a_tab_and_as_a_link_in_its_docs(company, airflow, page, submitted):
    wait_for(lambda: airflow.run_state(ids.dag_id(submitted), ids.FIRST_RUN_ID), "the run", TASK_MS / 1000, 2)
    page.goto(f"dags/{ids.dag_id(submitted)}")
    page.locator("a[href$='/plugin/submission']").click()
    expect(frame(page).locator("h1 .badge")).to_have_text(re.compile("pending|deployed"))
    page.get_by_test_id("markdown-button").click()
    link = page.get_by_role("link", name="Its page")
    assert link.evaluate("a => a.href") == f"{company.url}/modelyard/submissions/{submitted}"


def test_the_form_triggers_intake_and_shows_what_it_refuses(page, submitted):
    ours = open_the_submission(page, submitted)
    follow(ours, ours.get_by_role("link", name="Resubmit"), "Resubmit")
    ours.locator("[name=model_repo]").fill("tests/absent")
    ours.get_by_role("button", name="Submit").click()
    expect(ours.get_by_role("alert")).to_contain_text("tests/absent does not exist", timeout=TASK_MS)


def test_a_stage_leads_to_its_log_which_only_the_bucket_has(company, page, deployed):
    open_the_submission(page, deployed).get_by_role("link", name="stress_check").click()
    expect(page).to_have_url(re.compile(f"^{company.url}/dags/.*/runs/submitted/tasks/stress_check"))
    expect(page.get_by_text("mean time").first).to_be_visible()


def test_the_api_server_chats_with_the_model(page, deployed):
    ours = open_the_submission(page, deployed)
    follow(ours, ours.locator("#head").get_by_role("link", name="Chat"), "Chat")
    ours.get_by_label("Message").fill("Hi")
    ours.get_by_label("Message").press("Enter")
    ours.get_by_role("button", name="Thumbs up").click()
    expect(ours.get_by_text("Your vote is counted.")).to_be_visible()


def test_a_viewer_sees_the_pages_and_no_button_that_changes_anything(browser, company, deployed):
    with logged_in(browser, company, "viewer", "modelyard/") as page:
        ours = open_the_submission(page, deployed)
        expect(ours.locator("h1 .badge")).to_have_text("deployed")
        assert ours.locator("#head button, #head .button").all_inner_texts() == []


def test_every_link_on_every_page_leads_to_a_page_under_the_prefix(company, page, deployed):
    waiting, seen = [f"{company.url}/modelyard/"], set()
    while waiting:
        assert page.goto(url := waiting.pop()).ok, url
        for address, is_download in page.locator("a[href]").evaluate_all(LINKS):
            link = urldefrag(urljoin(page.url, address)).url
            assert link.startswith(f"{company.url}/"), f"{link} on {url}"
            path = link.partition("?")[0]  # Sorting and filtering make endless variations.
            if is_download:
                assert page.request.get(link).ok, link
            elif path not in seen and link.startswith(f"{company.url}/modelyard/"):
                seen.add(path)
                waiting.append(link)
    assert {f"{company.url}/modelyard/{path}" for path in ("chat", "keys", f"submissions/{deployed}")} <= seen


def test_the_buttons_change_the_status_and_a_worker_clears_the_cluster(page, airflow, cluster, finished):
    ours = open_the_submission(page, finished)
    assert cluster.names("inferenceservices")
    for button, status in (("Protect", "protected"), ("Unprotect", "deployed"), ("Deactivate", "inactive")):
        ours.get_by_role("button", name=button, exact=True).click()
        if button != "Unprotect":
            ours.get_by_role("button", name="Yes").click()
        expect(ours.locator("h1 .badge")).to_have_text(status)
    assert airflow.record(finished)["status_history"][-1]["actor"] == "user"
    wait_for(lambda: not cluster.names("inferenceservices"), "the services to go", TASK_MS / 1000, 1)
