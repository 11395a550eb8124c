import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect, sync_playwright

from modelyard.web.app import create_app
from tests.lifecycle.scenario import Scenario
from tests.support.battles import import_and_rate
from tests.support.installations import quick_installation
from tests.support.records import add_profile, add_score, failed, measured, profile_at
from tests.support.servers import program
from tests.web.pages.server import Server

WAIT_MS = 20_000
MARKUP = '"><b id="theirs">{{ 7 * 7 }}'


@pytest.fixture(scope="package")
def installation(tmp_path_factory):
    return quick_installation(tmp_path_factory.mktemp("pages"))


@pytest.fixture(scope="package")
def models(installation):
    """`good` beats `quick`, which beats `marked`, whose every text is markup."""
    texts = {"model_name": MARKUP, "developer_uid": MARKUP, "formatter": {"prompt_template": MARKUP}}
    good = measured(installation, "good", (1.5, 2.5), targets=["l40s", "mi300x"], formatter="chatml")
    quick = measured(installation, "quick", (3,), targets=["l40s"], formatter="chatml", quantization="q4")
    marked = measured(installation, "marked", (1,), flagged=0, **texts)
    add_score(installation, marked, 1, reply=MARKUP)
    add_profile(installation, good, "l40s", profile_at(1.2), day=7)
    import_and_rate(installation, (good, quick, 60, 40), (quick, marked, 60, 40))
    return {"good": good, "quick": quick, "marked": marked, "failed": failed(installation, MARKUP)}


@pytest.fixture(scope="package")
def http(installation, models):
    return TestClient(create_app(lambda: None, lambda: installation), headers={"Accept": "text/html"})


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="package")
def running_server():
    with Server() as server:
        yield server


@pytest.fixture
def server(running_server, installation, models):
    """It serves `models`, which no test may change, until a test sets `server.installation`."""
    running_server.reset(installation)
    return running_server


@pytest.fixture(scope="package")
def changing_scenario(tmp_path_factory):
    return Scenario(quick_installation(tmp_path_factory.mktemp("browser")))


@pytest.fixture
def scenario(server, changing_scenario):
    """Has the server show an installation that tests may change. Each makes its own submissions."""
    server.installation = changing_scenario.installation
    return changing_scenario


def open_context(browser, server):
    context = browser.new_context(base_url=server.url, has_touch=True)
    context.set_default_timeout(WAIT_MS)
    expect.set_options(timeout=WAIT_MS)
    return context


@pytest.fixture(scope="package")
def context(browser, running_server):
    """One for all tests, so that the assets are fetched once. Its clock and its network have to stay as they are."""
    return open_context(browser, running_server)


@pytest.fixture
def page(context, server):
    """A tab with no history. An error in a script fails the test. Mark its users `servers`."""
    with context.new_page() as page:
        errors = []
        page.on("pageerror", errors.append)
        yield page
    assert errors == []
