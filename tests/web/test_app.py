import pytest
from fastapi.testclient import TestClient

from modelyard.chat.conversation import MAX_BYTES
from modelyard.errors import BadInput
from modelyard.web.app import create_app
from tests.support.deployed import deployed
from tests.support.installations import quick_installation, submitted
from tests.support.records import record_json
from tests.support.scripted import saying, scripted


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    return quick_installation(tmp_path_factory.mktemp("installation"))


@pytest.fixture(scope="module")
def newest_first(installation):
    """One that is deployed, and two later ones that are pending."""
    with scripted(saying("Hello")) as server:
        yield [deployed(installation, server.endpoint), submitted(installation), submitted(installation)][
            ::-1
        ]


@pytest.fixture(scope="module")
def http(installation):
    return TestClient(create_app(lambda: None, lambda: installation))


def test_submissions_come_in_pages(http, newest_first):
    def page(query):
        body = http.get(f"/api/submissions?{query}").json()
        return [each["submission_id"] for each in body["submissions"]], body["total"]

    assert page("limit=2") == (newest_first[:2], 3)
    assert page("limit=2&offset=2") == (newest_first[2:], 3)
    assert page("status=deployed") == (newest_first[2:], 1)


@pytest.mark.parametrize("query", ["limit=0", "limit=501", "offset=-1", f"offset={10**30}", "status=up"])
def test_a_bad_query_is_named(http, query):
    response = http.get(f"/api/submissions?{query}")
    assert response.status_code == 422
    assert query.partition("=")[0] in response.json()["detail"]


def test_a_submission_is_its_record(http, installation, newest_first):
    assert http.get(f"/api/submissions/{newest_first[0]}").json() == record_json(
        installation.database, newest_first[0]
    )
    assert http.get("/api/submissions/nobody").status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://public.test"}, 200),
        ({"Origin": "http://testserver"}, 200),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "http://testserver:81"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_scripts_and_our_own_pages_may_post(http, newest_first, headers, status):
    assert (
        http.post(f"/api/submissions/{newest_first[2]}/chat", json={}, headers=headers).status_code == status
    )
    assert http.get("/api/submissions", headers=headers).status_code == 200


def test_a_body_past_the_limit_is_refused(http):
    assert http.post("/api/submissions/any/chat", json="x" * MAX_BYTES).status_code == 413


def test_openapi_describes_the_routes(http):
    described = http.get("/openapi.json").json()
    assert {"/api/submissions", "/api/submissions/{submission_id}/chat"} <= set(described["paths"])
    assert "chat_history" in described["components"]["schemas"]["Conversation"]["properties"]


def test_bad_settings_fail_requests_until_they_are_mended(installation):
    def load():
        if mistakes:
            raise BadInput(mistakes.pop())
        return installation

    mistakes = ["unknown key 'platfrom'"]
    http = TestClient(create_app(lambda: None, load))
    response = http.get("/api/submissions")
    assert (response.status_code, response.json()) == (503, {"detail": "unknown key 'platfrom'"})
    assert http.get("/api/submissions").status_code == 200
