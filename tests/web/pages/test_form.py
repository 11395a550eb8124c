import re

import pytest
from playwright.sync_api import expect

from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.submissions import ids, submissions
from tests.support.installations import submitted
from tests.web.pages.axe import serious_findings
from tests.web.pages.steps import button, mistake_at, refresh

pytestmark = pytest.mark.servers


def send(page, **fields):
    for name, value in fields.items():
        page.fill(f"[name={name}]", value)
    button(page, "Submit").click()


def test_a_reload_and_back_show_what_became_of_the_form_and_send_nothing(page, server, models):
    page.goto("/submit")
    send(page, model_repo="owner/name")
    expect(page.locator("#sent")).to_contain_text("Reading owner/name")
    server.runs.paused = {SUBMIT_DAG}
    page.reload()
    expect(page.locator("#sent h1")).to_have_text("Sent")
    expect(page.locator(".banner h2")).to_have_text(f"The DAG {SUBMIT_DAG} is paused")

    server.runs.paused = set()
    server.runs.end_intake(submission_id=models["good"])
    page.wait_for_url(f"**/submissions/{models['good']}")
    page.go_back()
    expect(page.locator("#sent")).to_contain_text(f"This form made {models['good']}")
    expect(page.locator("form")).to_have_count(0)
    assert [each.conf["model_repo"] for each in server.runs.requests] == ["owner/name"]


def test_a_form_that_is_sent_again_after_a_lost_connection_names_the_same_run(page, server, models):
    page.goto(f"/submit?like={models['good']}")
    page.route("**/submit?sent=*", lambda route: route.abort(), times=1)
    send(page)
    expect(page.get_by_role("alert")).to_contain_text("Airflow does not answer")
    first_try = page.url
    send(page)
    expect(page.locator("#sent")).to_be_visible()
    assert first_try.endswith(f"sent={server.runs.requests[0].run.run_id}")


def test_there_is_no_submit_button_while_its_dag_is_paused_and_what_was_typed_stays(page, server):
    server.runs.paused = {SUBMIT_DAG}
    page.goto("/submit")
    page.fill("[name=model_repo]", "owner/name")
    expect(button(page, "Submit")).to_have_count(0)
    server.runs.paused = set()
    refresh(page)
    expect(page.locator("[name=model_repo]")).to_be_focused()
    send(page)
    expect(page.locator("#sent")).to_contain_text("owner/name")


def test_resubmitting_with_another_repo_drops_the_old_repos_commit_and_name(page, server, scenario):
    model, commit = submitted(scenario.installation), "a" * 40
    submissions.update(scenario.database, model, model_repo="owner/tiny", revision=commit)
    page.goto(f"/submit?like={model}")
    for repo, revision in (("owner/other", ""), ("owner/tiny", commit)):
        page.fill("[name=model_repo]", repo)
        expect(page.locator("[name=revision]")).to_have_value(revision)
    send(page, model_repo="owner/other")
    expect(page.locator("#sent")).to_be_visible()
    [conf] = [each.conf for each in server.runs.requests]
    assert (conf.get("revision"), conf["model_name"]) == (None, "other")


def test_a_resubmit_from_a_dags_tab_leads_to_the_tab_of_the_new_dag_once_that_exists(page, server, models):
    server.runs.missing = {new_dag := ids.dag_id(models["quick"])}
    page.goto(f"/dags/{ids.dag_id(models['good'])}")
    page.get_by_role("link", name="Resubmit").click()
    send(page)
    expect(page.locator("#sent")).to_be_visible()
    server.runs.end_intake(submission_id=models["quick"])
    expect(page.locator("#sent")).to_contain_text("Waiting for Airflow to list its DAG")
    server.runs.missing = set()
    page.wait_for_url(f"**/dags/{new_dag}/plugin/submission")


def test_a_mistake_stands_beside_its_field_in_a_section_that_has_opened(page, server):
    page.goto("/submit")
    page.get_by_text("Prompting and sampling").click()
    page.fill("[name=generation_params]", '{"temperature": "<b>hot</b>"}')
    page.get_by_text("Prompting and sampling").click()
    send(page, model_repo="owner/name")
    expect(mistake := mistake_at(page, "generation_params")).to_be_visible()
    expect(mistake).to_contain_text(re.compile("Generation parameters: temperature: .*<b>hot</b>"))
    expect(page.locator("[name=generation_params]")).to_be_focused()
    assert (serious_findings(page), "sent" in page.url, server.runs.requests) == ([], False, [])
    page.fill("[name=generation_params]", "{}")
    expect(mistake).to_have_count(0)


def test_what_intake_refuses_comes_back_beside_its_field_in_the_filled_in_form(page, server):
    page.goto("/submit")
    send(page, model_repo="owner/name", tags="nightly")
    expect(page.locator("#sent")).to_be_visible()
    server.runs.end_intake(rejection="owner/name has no `config.json`.", has_failed=True)
    expect(mistake_at(page, "model_repo")).to_have_text("owner/name has no config.json.")
    expect(page.locator("[name=tags]")).to_have_value("nightly")
    send(page, model_repo="owner/other")
    expect(page.locator("#sent")).to_contain_text("owner/other")
    assert len(server.runs.intakes) == 2


@pytest.mark.parametrize(
    ("address", "given", "pressed", "message"),
    [
        ("/submit?blend=true", {"submissions": "a_v1, b_v1"}, "Submit", "The leaderboard shows the ids"),
        ("/plan", {"rate": "0"}, "Plan", "Requests a second: should be greater than 0"),
        ("/costs", {"since": "2999-01-01"}, "Show", "First day: 2999-01-01 is after"),
    ],
)
def test_the_other_forms_show_a_mistake_beside_its_field_too(page, address, given, pressed, message):
    [(name, value)] = given.items()
    page.goto(address)
    page.fill(f"[name={name}]", value)
    button(page, pressed).click()
    expect(mistake_at(page, name)).to_contain_text(message)
    expect(page.locator(f"[name={name}]")).to_have_value(value)
