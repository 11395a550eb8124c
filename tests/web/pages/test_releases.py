"""The buttons of the pages for names and keys."""

import pytest
from playwright.sync_api import expect

from modelyard.traffic import keys

pytestmark = pytest.mark.servers


def press(page, button, then, **fields):
    page.get_by_role("button", name=button, exact=True).click()
    dialog = page.get_by_role("dialog")
    for name, value in fields.items():
        field = dialog.locator(f"[name={name}]")
        if name == "submission_id":
            field.select_option(value)
        else:
            field.check() if value is True else field.fill(value)
    dialog.get_by_role("button", name=then, exact=True).click()


def test_a_canary_is_started_raised_completed_and_rolled_back(page, scenario):
    old, new = scenario.deployed(), scenario.deployed()
    page.goto("/names")
    press(page, "Promote a model", "Promote", submission_id=old, name="prod")
    page.get_by_role("link", name="prod").click()
    page.wait_for_url("**/names/prod")
    press(page, "Start a canary", "Set the share", share="10")
    expect(page.get_by_role("alert")).to_contain_text("should be a percentage")
    press(page, "Start a canary", "Set the share", share="10%", auto=True)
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
