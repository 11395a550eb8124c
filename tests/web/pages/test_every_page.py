"""What has to hold on every page, and so on each new one."""

import pytest
from playwright.sync_api import expect

from modelyard.lifecycle.requests import OPERATE_DAG, SUBMIT_DAG
from modelyard.orchestration.intakes import Intake
from modelyard.web.app import ROUTERS
from modelyard.web.pages.responses import PageRoute
from modelyard.web.pages.terms import MEANINGS
from tests.support.installations import quick_installation
from tests.web.pages import showcase
from tests.web.pages.axe import serious_findings

ADDRESSES = [address for addresses in showcase.ADDRESSES.values() for address in addresses]
PHONE = {"width": 360, "height": 740}
UNFOLD_ALL = """document.querySelectorAll("details, dialog").forEach((each) => {
  each.open = true;
  each.style.cssText = "position: static; max-width: 100%";
})"""
OUT_OF_REACH = """[...document.querySelectorAll("html, nav a, button, .button, input, select, textarea")]
  .filter((each) => (each.matches("html") ? each.scrollWidth : each.getBoundingClientRect().right) > innerWidth)
  .map((each) => each.outerHTML.slice(0, 80))"""
FIND_IN_PAGE = """async ([address, selector]) => {
  const text = await (await fetch(address, { headers: { Accept: "text/html" } })).text();
  return findAll(selector, new DOMParser().parseFromString(text, "text/html")).map((each) => each.outerHTML);
}"""
CHANGING = (
    "[data-action], #submit, #talk, a[href*=submit]:not([target]), a[href*='chat?'], nav a[href$=battle]"
)


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    installation = quick_installation(tmp_path_factory.mktemp("showcase"))
    return installation, showcase.fill(installation)


@pytest.fixture(scope="module")
def page(context):
    """One tab for all, since opening one costs more than loading a page."""
    with context.new_page() as page:
        errors = []
        page.on("pageerror", errors.append)
        yield page
    assert errors == []


@pytest.fixture
def visit(page, server, filled):
    server.installation, ids = filled
    server.runs.intakes[showcase.SENT] = Intake({"model_repo": "owner/name"})
    server.runs.paused = {f"modelyard__{ids['pending']}"}
    return lambda address: page.goto(address.format(**ids))


def test_every_page_has_an_address_to_be_checked_at():
    routes = [route for router in ROUTERS for route in router.routes if isinstance(route, PageRoute)]
    pages = {route.path for route in routes if "GET" in route.methods} - {"/assets/{name}"}
    assert pages == set(showcase.ADDRESSES)


@pytest.mark.servers
@pytest.mark.parametrize("address", ADDRESSES)
def test_a_page_is_accessible_in_both_themes_fits_a_phone_and_has_no_backtick(page, visit, address):
    assert (visit(address).status == 404) == address.endswith("nobody")
    page.set_viewport_size(PHONE)
    out_of_reach = page.evaluate(OUT_OF_REACH)
    page.set_viewport_size({"width": 1280, "height": 900})
    page.evaluate(UNFOLD_ALL)
    assert "`" not in page.locator("body").inner_text()
    findings = [f"past a phone's edge: {each}" for each in out_of_reach] + serious_findings(page)
    assert not findings, "\n".join(findings)


@pytest.mark.servers
def test_axe_would_notice_dim_text_in_the_dark_theme(page, visit):
    visit("/dags/payroll")
    page.add_style_tag(content="h1 { color: light-dark(black, #333) }")
    assert [each.split(": ")[:2] for each in serious_findings(page)] == [["dark", "color-contrast"]]


@pytest.mark.servers
def test_a_viewer_is_offered_nothing_that_would_be_refused(page, server, visit, filled):
    server.may_trigger = set()
    visit("/chat")
    expect(page.locator("main")).to_contain_text("needs the right to trigger")
    for address in ADDRESSES:
        assert page.evaluate(FIND_IN_PAGE, [address.format(**filled[1]), CHANGING]) == [], address


@pytest.mark.servers
def test_each_right_brings_its_own_controls(page, server, visit):
    for right, controls in (
        (SUBMIT_DAG, ["Chat", "Resubmit"]),
        (OPERATE_DAG, ["Promote", "Scale", "Add a target", "Protect"]),
    ):
        server.may_trigger = {right}
        visit("/submissions/{good}")
        expect(page.locator("#head > .row > :is(a, button)")).to_have_text(controls)


@pytest.mark.servers
def test_the_navigation_and_a_submission_lead_to_evaluations_releases_costs_and_health(page, visit):
    for place in ("Evaluations", "Releases", "Costs", "Health"):
        visit("/submissions/{quick}")
        page.locator("#summary").get_by_role("link", name=place).click()
        expect(page.locator("h1")).to_contain_text(place)
        expect(page.locator("nav [aria-current]")).to_have_text(place)
    expect(page.locator("#problems")).to_contain_text("Its pod crashes. Use Redeploy on")
    expect(page.locator("#pending li")).to_have_count(1)
    for address, heading in (("/costs", "By developer"), ("/names/prod", "At this share")):
        visit(address)
        expect(page.get_by_role("heading", name=heading)).to_be_visible()
    visit("/evaluations")
    page.get_by_role("link", name="Read the replies").click()
    expect(page.locator("#cases")).to_contain_text("Who knows?")


@pytest.mark.servers
@pytest.mark.parametrize(("address", "heading"), [("/keys", "Tokens in"), ("/evaluations", "Baseline")])
def test_a_stacked_table_explains_its_headings_on_a_phone_too(page, visit, address, heading):
    page.set_viewport_size(PHONE)
    visit(address)
    (term := page.locator(".term", has_text=heading)).tap()
    assert term.evaluate("(it) => getComputedStyle(it, '::after').content") == f'"{MEANINGS[heading]}"'
