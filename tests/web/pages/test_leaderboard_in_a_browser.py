"""The leaderboard and Compare, as a user meets them."""

import re

import pytest
from playwright.sync_api import expect

from modelyard.installation import Installation
from modelyard.ranking import battles, unrated
from tests.support.battles import import_and_rate
from tests.support.installations import quick_installation
from tests.support.records import measured

pytestmark = pytest.mark.servers

SPEEDS = {
    "Ärger": 1,
    "bravo": 2,
    "carla": 1.5,
    "delta": 3,
    "east": 1,
    "fjord": 2,
    "gamma": 1,
    "hotel": 1,
    "iris": 1,
}
LOOKS = """(lines) => lines.map((line) => getComputedStyle(line)).map((it) => `${it.stroke} ${it.strokeDasharray}`)"""


@pytest.fixture(scope="module")
def arena(tmp_path_factory):
    """The first four are one group, best first, and the next two another. `carla` is the least safe."""
    installation = quick_installation(tmp_path_factory.mktemp("arena"))
    ids = {
        name: measured(
            installation,
            speeds=(speed, speed + 0.5),
            flagged=20 * (name == "carla"),
            model_name=name,
            targets=["l40s", "mi300x"],
        )
        for name, speed in SPEEDS.items()
    }
    a, b, c, d, e, f, *_ = ids.values()
    import_and_rate(installation, (a, b, 60, 40), (b, c, 60, 40), (c, d, 60, 40), (e, f, 9, 1))
    return installation, ids


@pytest.fixture(autouse=True)
def ids(server, arena):
    server.installation = arena[0]
    return arena[1]


def names(page):
    return page.locator(".board .name a")


def column(page, heading):
    place = [text.startswith(heading) for text in page.locator(".board th").all_inner_texts()].index(True)
    return [
        text.split("\n")[0] for text in page.locator(f".board td:nth-child({place + 1})").all_inner_texts()
    ]


def compare(page, ids, *chosen):
    page.goto("/compare?" + "&".join(f"id={ids[name]}" for name in chosen))


def search(page, text):
    page.get_by_label("Search").fill(text)
    with page.expect_navigation():
        page.get_by_label("Search").press("Enter")


def test_figures_are_at_the_latency_that_their_heading_names(page, server, ids):
    server.installation = Installation(server.installation.settings.model_copy(update={"latency_target": 2}))
    page.goto("/?sort=throughput_at_target&rating_group=1")
    assert column(page, "Req/s at 2 s") == ["2.06", "1.37", "1.03", "0.69"]
    expect(page.locator(".point[href]").first).to_have_accessible_name(re.compile(r"Ärger .* 0\.69 a second"))
    compare(page, ids, "bravo", "delta")
    expect(page.locator("tr", has_text="Req/s at 2 s").locator("td div")).to_have_text(["1.37", "2.06"])
    page.goto(f"/submissions/{ids['bravo']}")
    expect(page.locator("#figures")).to_contain_text(re.compile(r"1\.37\s+at 2 s"))


def test_the_best_model_that_is_fast_and_safe_enough_is_found_with_the_filters(page):
    page.goto("/?rating_group=1")
    page.get_by_label("Least req/s at 3.7 s").fill("1.5")
    page.get_by_label("Least family friendly").fill("0.95")
    page.get_by_role("button", name="Filter").click()
    expect(names(page)).to_have_text(["bravo", "delta"])
    page.get_by_role("link", name="Req/s").click()
    expect(names(page)).to_have_text(["delta", "bravo"])


def test_the_front_is_the_same_on_every_page_and_in_every_search(page):
    front = ["Ärger", "bravo", "delta"]
    for address in ("/?limit=2&offset=2", "/?limit=2&offset=4", "/"):
        page.goto(address)
        expect(page.locator(".label")).to_have_text(front)
    search(page, "äRG")
    expect(names(page)).to_have_text(["Ärger"])
    expect(page.locator(".label")).to_have_text(front)


def test_ratings_of_groups_that_never_met_do_not_stand_together(page, ids):
    page.goto("/?sort=model_name&descending=false&limit=5")
    assert [text.isdigit() or text for text in column(page, "Rating")] == [True] * 3 + ["in group 2"] * 2
    page.get_by_role("link", name="in group 2").first.click()
    expect(page.locator(".label")).to_have_text(["east", "fjord"])
    assert [text.isdigit() for text in column(page, "Rating")] == [True, True]
    compare(page, ids, "bravo", "east")
    expect(page.locator("tr", has_text="Rating").locator("td div")).to_have_text(["never met the others"] * 2)
    compare(page, ids, "bravo", "east", "delta")
    rated = re.compile(r"^\d+ \d+ to \d+$")
    expect(page.locator("tr", has_text="Rating").locator("td div")).to_have_text(
        [rated, "never met them", rated]
    )


def test_votes_are_in_the_ratings_or_the_page_says_when_they_will_be(page, server, tmp_path, monkeypatch):
    server.installation = installation = quick_installation(tmp_path, lifecycle={"schedule": "0 * * * *"})
    pair = [measured(installation) for _ in range(2)]

    def vote_ten_times():
        for winner in ["model_a"] * 8 + ["model_b"] * 2:
            battle = battles.open_pair(installation.database, *pair)
            battles.vote(installation.database, battle, winner, installation.settings.ratings)
        page.goto("/")

    vote_ten_times()
    assert (column(page, "Rating"), page.locator("#unrated").count()) == (["1120", "880"], 0)
    monkeypatch.setattr(unrated, "MAX_BATTLES", 10)
    vote_ten_times()
    expect(page.locator("#unrated")).to_contain_text(
        re.compile(r"10 battles are not in the ratings.*0 \* \* \* \*")
    )
    page.goto(f"/submissions/{pair[0]}")
    expect(page.locator("#figures")).to_contain_text("10 battles are not in the ratings")


def test_ticks_last_through_paging_sorting_and_searching(page, ids):
    page.goto("/?limit=2")
    page.get_by_label(f"Compare {ids['Ärger']}").check()
    page.get_by_role("link", name="Next").click()
    page.get_by_label(f"Compare {ids['carla']}").check()
    with page.expect_navigation():
        page.get_by_role("link", name="Model", exact=True).click()
    expect(page.get_by_label(f"Compare {ids['carla']}")).to_be_checked()
    search(page, "iris")
    page.get_by_label(f"Compare {ids['iris']}").check()
    page.get_by_role("button", name=f"Untick {ids['carla']}").click()
    search(page, "nobody")
    page.get_by_role("button", name="Compare 2").click()
    expect(page.locator(".sides").first.locator("thead a")).to_have_text(["Ärger", "iris"])
    page.go_back()
    page.get_by_role("button", name="Clear").click()
    expect(page.locator("#compare")).to_be_disabled()


def test_the_most_that_can_be_ticked_have_curves_that_all_differ(page):
    page.goto("/")
    *allowed, ninth = page.get_by_role("checkbox").all()
    for box in allowed:
        box.check()
    expect(ninth).to_be_disabled()
    page.locator("#compare").click()
    expect(page.locator("polyline")).to_have_count(16)
    looks = page.locator("polyline").evaluate_all(LOOKS)
    assert (len(set(looks)), page.locator(".key line").evaluate_all(LOOKS)) == (16, looks)


def test_a_phone_shows_every_rating_and_button_without_scrolling_sideways(page, ids):
    def right_edge(selector):
        return max(
            page.locator(selector).evaluate_all("(all) => all.map((it) => it.getBoundingClientRect().right)")
        )

    page.set_viewport_size({"width": 360, "height": 740})
    page.goto("/?limit=5&offset=1")
    assert right_edge(".board td:nth-child(4), #filters > *, footer :is(a, button)") <= 360 - 12
    compare(page, ids, *list(ids)[:8])
    assert right_edge(".sides td") <= 360 - 12
