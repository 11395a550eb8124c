"""The buttons of the pages for names and keys."""

import pytest
from playwright.sync_api import expect

from modelyard.traffic import keys
from tests.web.pages.steps import mistake_at, press

pytestmark = pytest.mark.servers


def test_a_canary_is_started_raised_completed_and_rolled_back(page, scenario):
    old, new = scenario.deployed(), scenario.deployed()
    page.goto("/names")
    press(page, "Promote a model", "Promote", submission_id=old, name="prod")
    page.get_by_role("link", name="prod").click()
    page.wait_for_url("**/names/prod")
    press(page, "Start a canary", "Set the share", share="10")
    expect(mistake_at(page, "share")).to_contain_text("should be a percentage")
    page.keyboard.press("Escape")
    press(page, "Start a canary", "Set the share", submission_id=new, share="10%", auto=True)
    expect(page.locator("#verdict")).to_contain_text("Waiting, and climbs by itself")
    press(page, "Raise", "Set the share")
    expect(page.locator("h1")).to_contain_text("canary at 25%")
    press(page, "Complete", "Yes, complete")
    expect(page.locator("#sides dd").first).to_have_text(new)
    press(page, "Roll back", "Yes, roll back")
    expect(page.locator("#sides dd").first).to_have_text(old)
    expect(page.locator("#history li")).to_have_count(5)


def test_a_key_is_shown_once_and_can_be_revoked(page, scenario):
    model = scenario.deployed()
    page.goto("/keys")
    fields = {"requests_per_minute": "60", "expires_at": "2040-01-31", "metrics": True}
    press(page, "Add a key", "Add", name="shop", models=f"{model}, nobody")
    expect(mistake_at(page, "models")).to_contain_text("The page Releases and the leaderboard show them")
    page.keyboard.press("Escape")
    press(page, "Add a key", "Add", name="shop", models=f"{model}, ", **fields)
    expect(shown := page.locator("#new-key pre")).to_contain_text("myk-")
    key = shown.inner_text()
    with scenario.database.read() as connection:
        grant = keys.grants(connection)[keys.digest_of(key.encode())]
    assert (grant.models, grant.metrics, grant.requests_per_minute) == ({model}, True, 60)
    page.get_by_role("button", name="Done").click()
    expect(shown).to_be_empty()
    press(page, "Revoke shop", "Yes, revoke")
    expect(page.locator("#keys .badge")).to_have_text("revoked")
    assert key not in page.content()


def test_a_name_is_removed_and_its_history_stays(page, scenario):
    model = scenario.deployed()
    page.goto("/names")
    press(page, "Promote a model", "Promote", name="trial", submission_id=model)
    page.get_by_role("link", name="trial").click()
    press(page, "Remove", "Yes, remove")
    expect(page.locator("h1")).to_have_text("trial removed")
    page.get_by_role("link", name="Releases").click()
    page.locator("#removed").get_by_role("link", name="trial").click()
    expect(page.locator("#history .badge")).to_have_text(["removed", "promoted"])
