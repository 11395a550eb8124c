import pytest
from playwright.sync_api import expect

from modelyard.lifecycle import stopping
from tests.lifecycle.scenario import Scenario
from tests.support.deployed import deployed
from tests.support.installations import quick_installation
from tests.support.scripted import saying, scripted
from tests.web.pages.axe import serious_findings
from tests.web.pages.steps import button, refresh

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def talking(tmp_path_factory):
    installation = Scenario(quick_installation(tmp_path_factory.mktemp("talk"))).installation
    with scripted(saying("Hello")) as service:
        names = ("Ada <b>", "Bea")
        yield (
            installation,
            {deployed(installation, service.endpoint, model_name=name): name for name in names},
            service,
        )


@pytest.fixture(autouse=True)
def names(server, talking):
    """By id."""
    server.installation, names, _ = talking
    return names


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def set_scene(page):
    page.get_by_text("Persona and scene").click()
    page.get_by_label("The scene").fill("A pier.")


def test_the_chat_lists_serving_models_by_name_and_id_and_no_others(page, talking, names):
    installation, _, service = talking
    third = deployed(installation, service.endpoint, model_name="Cy")
    page.goto(f"/chat?model={third}")
    expect(page.locator("option").first).to_have_text(f"Cy ({third})")
    stopping.deactivate(installation, third, "Enough.")
    refresh(page)
    expect(page.locator("option")).to_have_text([f"{names[each]} ({each})" for each in reversed(names)])
    expect(page.locator("#unavailable")).to_contain_text(third)
    expect(page.locator("#messages")).to_contain_text(f"{third} no longer serves")


def test_an_address_opens_the_model_that_it_names_whichever_was_chosen_there_before(page, names):
    named, other = names
    page.goto(f"/chat?model={named}")
    page.get_by_label("Model").select_option(other)
    page.goto(f"/chat?model={named}")
    expect(page.get_by_label("Model")).to_have_value(named)
    expect(page.locator("#messages")).to_contain_text(f"{other} was chosen before")


def test_a_chat_and_its_vote_outlast_a_reload_and_it_goes_on_from_there(page):
    page.goto("/chat")
    say(page, "Hi")
    button(page, "Thumbs up").click()
    expect(page.get_by_text("Your vote is counted.")).to_be_visible()
    expect(button(page, "Thumbs up")).to_be_focused()
    page.reload()
    expect(button(page, "Thumbs up")).to_have_attribute("aria-pressed", "true")
    with page.expect_request("**/chat") as sent:
        say(page, "More")
    assert [each["message"] for each in sent.value.post_data_json["chat_history"]] == ["Hi", "Hello", "More"]
    expect(page.locator(".bot")).to_have_count(2)
    assert serious_findings(page) == []


def test_a_battles_result_has_names_and_is_still_there_after_a_link_and_back(page, names):
    page.goto("/battle")
    set_scene(page)
    say(page, "Hi")
    button(page, "B is better").click()
    winner = page.locator(".won a").inner_text()
    page.locator(".won a").click()
    expect(page.locator("h1")).to_contain_text(names[winner])
    page.go_back()
    expect(page.locator(".won small")).to_have_text(f"B was {names[winner]} {winner}")
    expect(page.get_by_label("The scene")).to_have_value("A pier.")
    say(page, "More")
    expect(button(page, "A tie")).to_be_visible()
    assert serious_findings(page) == []


@pytest.mark.parametrize("awaited", ["reply", "vote"])
def test_starting_over_keeps_the_scene_and_drops_what_was_awaited(page, awaited):
    page.goto("/battle")
    set_scene(page)
    if awaited == "reply":
        page.route("**/api/battles", lambda _: None, times=1)  # Never answered.
    say(page, "Hi")
    expect(page.locator(".user" if awaited == "reply" else ".ballot")).to_be_visible()
    button(page, "Start over").click()
    expect(page.locator("#messages")).to_be_empty()
    with page.expect_request("**/api/battles") as sent:
        say(page, "Again")
    body = sent.value.post_data_json
    assert (body["prompt"], len(body["chat_history"])) == ("A pier.", 1)
    expect(page.locator(".pair")).to_have_count(1)
    expect(page.get_by_role("alert")).to_have_count(0)
