"""Plots and headings, on every page that has them."""

import itertools
import re
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from modelyard.canaries import checks
from modelyard.db.tables import canary_steps, gpu_holds, now
from modelyard.web.pages.charts import Series
from modelyard.web.pages.labels import Label, with_room
from tests.support.battles import import_and_rate
from tests.support.installations import quick_installation
from tests.support.records import measured
from tests.web.pages import showcase

WITH_PLOTS = (
    "/",
    "/compare?id={good}&id={quick}",
    "/submissions/{good}",
    "/names/prod",
    "/costs",
    "/plan?model={good}",
)
# Headings that say all there is to say.
PLAIN = {"", "Model", "Status", "Submitted", "Name", "Submission", "Stage", "Pool", "Developer", "Day"}
PLAIN |= {"Round", "Measured", "Engine", "Last used", "Requests", "GPUs", "Measure", "l40s", "mi300x"}
OVERLAPS = """(plots) => plots.flatMap((plot) => {
  const boxes = [...plot.querySelectorAll(".texts span")].filter((it) => it.checkVisibility())
    .map((it) => [it.textContent, it.getBoundingClientRect()]);
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const isCut = (a) => a.left < 0 || a.right > innerWidth;
  return boxes.filter(([, a], index) => isCut(a) || boxes.slice(0, index).some(([, b]) => meet(a, b)))
    .map(([text]) => text);
})"""
TIP = """(it) => {
  const tip = getComputedStyle(it, "::after");
  return tip.display === "none" || tip.content === "none" ? null : JSON.parse(tip.content);
}"""


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """Three more models crowd the front with long names, and the canary and the costs get something to plot."""
    installation = quick_installation(tmp_path_factory.mktemp("plots"))
    ids = showcase.fill(installation)
    for speed in (1.6, 1.7, 1.8):
        model = measured(installation, speeds=(speed,), model_name=f"WIDE MMM model of speed {speed}")
        import_and_rate(installation, (model, ids["quick"], round(84 - 15 * speed), 40))
    job = {"name": "job", "pool": "l40s", "gpus": 1, "submission_id": model, "stage": "quantize"}
    with installation.database.write(lock="test") as connection:
        an_hour_ago = now() - timedelta(hours=1)
        connection.execute(canary_steps.update().values(started_at=an_hour_ago, checked_at=an_hour_ago))
        connection.execute(gpu_holds.insert(), job | {"started_at": an_hour_ago, "seen_at": now()})
    checks.check_all(installation.database, installation.settings)
    return installation, ids


@pytest.fixture
def visit(page, server, filled):
    server.installation, ids = filled
    return lambda address: page.goto(address.format(**ids))


def test_any_number_of_lines_differ_in_colour_or_dashes():
    line = Series("any", [])
    assert len({(line.colour(place), line.dashes(place)) for place in range(50)}) == 50


@given(
    st.lists(
        st.builds(
            Label,
            st.sampled_from(["7", "Mar 02", "模型模型", "long" * 9]),
            st.floats(0, 100),
            st.floats(0, 100),
        ),
        min_size=1,
    )
)
def test_labels_that_are_shown_together_stay_apart_however_wide_the_plot_grows(labels):
    placed = with_room(labels)
    assert placed[0][1] == ["narrow", "medium", "wide"]
    for name, width in (("narrow", 210), ("narrow", 399), ("medium", 799), ("wide", 1200)):
        shown = [label for label, classes in placed if name in classes]
        assert not any(one.overlaps(other, width) for one, other in itertools.combinations(shown, 2))


@pytest.mark.servers
def test_no_labels_overlap_and_a_touch_shows_a_points_figures(page, visit):
    for address in WITH_PLOTS:
        visit(address)
        for width in (1280, 700, 320):
            page.set_viewport_size({"width": width, "height": 740})
            assert page.locator(".plot").evaluate_all(OVERLAPS) == [], (address, width)
        url, plots = page.url, page.locator(".plot").all()
        assert plots, address
        for plot in plots:
            plot.tap(force=True)
            point = plot.locator(".point:focus")
            assert re.search(r"\d", point.evaluate(TIP))
        assert page.url == url


@pytest.mark.servers
def test_a_second_touch_follows_a_points_link(page, visit, filled):
    visit("/")
    point = page.get_by_role("link", name=re.compile(r"^quick .* 3\.00 a second"))
    point.tap()
    expect(point).to_be_focused()
    point.tap()
    page.wait_for_url(f"**/submissions/{filled[1]['quick']}")


@pytest.mark.servers
def test_the_keyboard_walks_along_and_between_lines_and_leaves_with_one_tab(page, visit):
    def after(key):
        page.keyboard.press(key)
        return page.locator(":focus").evaluate(TIP)

    visit("/submissions/{good}")
    page.locator(".point").first.focus()
    assert after("ArrowRight") == "l40s, 2 at once: 0.90 a second in 2.22 s"
    assert after("ArrowDown").startswith("mi300x, ")
    assert after("End").startswith("mi300x, 12 at once")
    assert after("Escape") is None
    after("Tab")
    expect(page.locator(".plot").first.locator(":focus")).to_have_count(0)


@pytest.mark.servers
def test_every_heading_of_figures_explains_itself_also_on_touch(page, visit):
    unexplained = set()
    for address in (
        "/",
        "/submissions/{good}",
        "/names/prod",
        "/keys",
        "/costs",
        "/plan?model={good}&rate=40",
    ):
        visit(address)
        unexplained |= {text.strip() for text in page.locator("th:not(:has(.term))").all_text_contents()}
    assert unexplained <= PLAIN
    visit("/")
    (mark := page.locator("th", has_text="Won").locator(".term")).tap()
    assert mark.evaluate(TIP).startswith("The share of its battles that it won.")
    assert "sort" not in page.url
