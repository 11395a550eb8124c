import html
import re
from urllib.parse import urljoin

import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient

from modelyard.db.tables import artifact_references
from modelyard.lifecycle import names, stopping
from modelyard.measure.evaluation import evaluations
from modelyard.web.app import create_app
from modelyard.web.pages.rendering import ASSETS
from tests.lifecycle.scenario import Scenario
from tests.support.battles import import_and_rate, on_record
from tests.support.installations import quick_installation, submitted
from tests.support.records import add_score, changed, measured
from tests.web.pages.conftest import MARKUP
from tests.web.pages.showcase import failed_evaluation

SCRIPTS_AND_SHEETS = {path.name for path in ASSETS.iterdir() if path.suffix in (".js", ".css")}
PAGES = [
    "/",
    "/submissions/{good}",
    "/submissions/{marked}",
    "/submissions/{failed}",
    "/compare?id={marked}&id={good}&id={failed}",
    "/submit",
    "/submit?like={marked}",
    "/chat",
    "/battle",
    "/names",
    "/keys",
    "/evaluations",
    "/health",
    "/costs",
    "/plan",
    "/plan?model={marked}&rate=40",
]


def rows(page):
    return re.findall(r'name="id" value="(.*?)"', page.text)


def link(page, pattern):
    return html.unescape(re.search(pattern, page.text)[1])


@pytest.mark.parametrize("path", PAGES)
def test_a_page_shows_users_text_as_text_and_finds_its_assets_under_any_prefix(installation, models, path):
    airflow = FastAPI()
    airflow.mount("/deployment/modelyard", create_app(lambda: None, lambda: installation))
    http = TestClient(airflow)
    page = http.get("/deployment/modelyard" + path.format(**models))
    assert page.status_code == 200
    assert "<b id=" not in page.text
    assert "frame-ancestors 'self'" in page.headers["content-security-policy"]
    assets = re.findall(r'(?:src|stylesheet" href)="(.*?)"', page.text)
    assert {each.partition("?")[0].rpartition("/")[2] for each in assets} == SCRIPTS_AND_SHEETS
    if path in PAGES[:2]:  # One at each depth, since all have the same.
        assert {http.get(urljoin(str(page.url), each)).status_code for each in assets} == {200}
    assert {urljoin(str(page.url), each).rpartition("/")[0] for each in assets} == {
        "http://testserver/deployment/modelyard/assets"
    }


def test_markup_is_still_there_to_read(http, models):
    for path in ("/", f"/submissions/{models['failed']}"):
        assert MARKUP in html.unescape(http.get(path).text)
    assert (
        "<b id="
        not in http.get("/", params={"search": MARKUP}).text
        + http.get("/chat", params={"model": MARKUP}).text
    )


def test_the_leaderboard_sorts_filters_and_searches(http, models):
    good, quick, marked, failed = models.values()
    page = http.get("/")
    assert rows(page) == [good, quick, marked, failed]
    by_speed = http.get(link(page, r'href="([^"]*)">Req/s'))
    assert rows(by_speed) == [quick, good, marked, failed]
    assert rows(http.get(link(by_speed, r'href="([^"]*)">Req/s'))) == [marked, good, quick, failed]
    assert rows(http.get("/?status=failed")) == [failed]
    assert rows(http.get("/?search=QUI&status=&sort=celo_rating&descending=True&limit=50")) == [quick]
    assert "Nothing matches" in http.get("/?search=nobody").text


def test_turning_a_page_keeps_the_filters(http, models):
    first = http.get("/?limit=2&status=deployed")
    second = http.get(link(first, r'rel="next" href="(.*?)"'))
    assert (rows(second), 'rel="next"' in second.text) == ([models["marked"]], False)
    assert rows(http.get(link(second, r'rel="prev" href="(.*?)"'))) == rows(first)


def test_the_plot_names_the_models_that_no_other_beats_at_both(http):
    assert re.findall(r'class="label".*?>(.*?)<', http.get("/").text) == ["good", "quick"]


def test_with_no_submission_each_page_says_how_to_make_one(tmp_path):
    http = TestClient(create_app(lambda: None, lambda: quick_installation(tmp_path)))
    assert "modelyard submit first.json" in http.get("/").text
    assert "No model is deployed" in http.get("/chat").text
    assert "needs two deployed models" in http.get("/battle").text


def test_a_comparison_shows_what_differs_and_every_curve(http, models):
    page = http.get("/compare?id={good}&id={quick}".format(**models)).text
    differing = re.search(r'id="differing".*?</table>', page, re.S)[0]
    assert re.findall(r"<tr><th>(\w+)", differing) == ["model_repo", "quantization", "targets"]
    assert page.count("<polyline") == 3


def test_a_comparison_says_when_its_ratings_share_no_scale(tmp_path):
    installation = quick_installation(tmp_path)
    on_record(installation, "abcd")
    import_and_rate(installation, ("a", "b", 6, 4), ("c", "d", 9, 1))
    with installation.database.write(lock="test") as connection:
        artifact = connection.execute(artifact_references.select()).one()._asdict()
        connection.execute(
            artifact_references.insert(), [artifact | {"submission_id": each} for each in "abc"]
        )
    http = TestClient(create_app(lambda: None, lambda: installation))
    assert ["never met" in http.get(f"/compare?id=a&id={other}").text for other in "bc"] == [False, True]


def test_a_figure_is_shown_with_what_it_was_measured_on(tmp_path):
    installation = quick_installation(tmp_path)
    model, other = measured(installation), measured(installation)
    http = TestClient(create_app(lambda: None, lambda: installation))
    address = f"/compare?id={model}&id={other}"
    assert "do not compare" not in http.get(address).text

    own = changed(failed_evaluation(model, other), from_settings=True)
    evaluations.add(installation.database, own)
    by_hand = {"set_name": "trial", "pass_rate": 1, "interval": (0.2, 1), "failure": None}
    evaluations.add(installation.database, changed(own, from_settings=False, **by_hand))
    add_score(installation, third := submitted(installation), 0, classifier="acme/guard")
    text = " ".join(re.sub("<.*?>", " ", http.get(f"{address}&id={third}").text).split())
    assert "0.0% 0.0% to 79.0% support" in text
    assert ("do not compare" in text, "by acme/guard" in text) == (True, True)
    assert "an earlier one failed" in http.get(f"/submissions/{model}").text


def test_the_chat_links_only_to_a_page_that_exists(tmp_path):
    scenario = Scenario(quick_installation(tmp_path))
    installation, model = scenario.installation, scenario.deployed()
    names.promote(installation.database, "prod", model, installation.settings.lifecycle, None)
    stopping.deactivate(installation, model, "Down.", even_if_protected=True)
    http = TestClient(create_app(lambda: None, lambda: installation))
    pages = (http.get("/chat", params={"model": each}).text for each in (model, "PROD", "nobody"))
    links = [re.findall(r'cannot chat with <a href="(.*?)"', page) for page in pages]
    assert links == [[f"submissions/{model}"], ["names/prod"], []]


def test_a_page_past_the_last_leads_back_to_the_first(http):
    start = link(http.get("/?status=deployed&offset=50"), r'href="([^"]*)">Go to its start')
    assert rows(http.get(start)) == rows(http.get("/?status=deployed"))


def test_a_dags_tab_leads_to_its_submission(http, models):
    assert http.get(f"/dags/modelyard__{models['good']}").url.path == f"/submissions/{models['good']}"
    assert rows(http.get("/dags/modelyard_submit"))[0] == models["failed"]
    assert "not one of Modelyard" in http.get("/dags/payroll").text


def test_the_filled_in_form_submits_the_same_again(http, models):
    page = http.get(f"/submit?like={models['marked']}").text
    fields = re.findall(r'<input name="(\w+)" value="(.*?)"', page)
    fields += re.findall(r'<textarea name="(\w+)".*?>(.*?)</textarea>', page, re.S)
    fields += re.findall(r'<select name="(\w+)".*?selected>(.*?)<', page)
    conf = http.post("/submit", json={name: html.unescape(value) for name, value in fields}).json()
    record = http.get(f"/api/submissions/{models['marked']}").json()
    assert {"model_name", "targets", "quantization", "formatter", "generation_params"} <= set(conf)
    assert conf == {name: record[name] for name in conf}


def test_the_form_names_a_mistake_before_airflow_stores_it(http):
    given = {"model_repo": "owner/name", "targets": "l40"}
    answer = http.post("/submit", json=given, headers={"Accept": "*/*"})
    assert (answer.status_code, "l40s" in answer.json()["detail"]) == (400, True)


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [
        ("/submissions/nobody", 404, "There is no submission"),
        ("/compare?id=one&id=one", 400, "Tick 2 to 8"),
        ("/?sort=colour", 422, "sort"),
        ("/assets/routes.py", 422, "name"),
    ],
)
def test_a_browser_gets_a_failure_as_a_page(http, path, status, message):
    page = http.get(path)
    assert (page.status_code, page.headers["content-type"]) == (status, "text/html; charset=utf-8")
    assert message in page.text


def test_a_browser_with_no_login_is_sent_to_it_and_back(installation):
    def refuse():
        raise HTTPException(401)

    http = TestClient(create_app(refuse, lambda: installation), follow_redirects=False)
    assert http.get("/submissions/a").status_code == 401
    sent_to = http.get("/submissions/a?b=c", headers={"Accept": "text/html"}).headers["location"]
    assert sent_to == "../../api/v2/auth/login?next=%2Fsubmissions%2Fa%3Fb%3Dc"


def test_the_blank_form_leaves_the_formatter_and_the_stopping_words_to_intake(http):
    fields = re.findall(r'<textarea name="(\w+)".*?>(.*?)</textarea>', http.get("/submit").text, re.S)
    given = {name: html.unescape(value) for name, value in fields}
    conf = http.post("/submit", json=given | {"model_repo": "owner/name"}).json()
    assert given["formatter"] == ""
    assert "formatter" not in conf
    assert "stopping_words" not in conf["generation_params"]
