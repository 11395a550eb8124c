import httpx
import pytest

from modelyard.chat.conversation import MAX_BYTES

HI = {"chat_history": [{"sender": "User", "message": "Hi"}]}


@pytest.fixture(scope="module")
def token(airflow):
    login = {name: airflow.login[name] for name in ("username", "password")}
    return httpx.post(f"{airflow.url}/auth/token", json=login, timeout=60).json()["access_token"]


def test_the_plugin_loads_once_and_without_errors(airflow):
    names = [plugin["name"] for plugin in airflow.request("GET", "/api/v2/plugins")["plugins"]]
    assert names.count("modelyard") == 1
    assert airflow.request("GET", "/api/v2/plugins/importErrors")["import_errors"] == []


def test_a_deployed_model_is_listed_and_chats(airflow, deployed):
    page = airflow.request("GET", "/modelyard/api/submissions?status=deployed")
    assert deployed in [each["submission_id"] for each in page["submissions"]]
    reply = airflow.request("POST", f"/modelyard/api/submissions/{deployed}/chat", json=HI)
    assert reply["model_input"].endswith("Hi\nBot:")
    assert len(reply["candidates"]) == 2
    assert reply["model_output"] == reply["candidates"][0]["text"]


@pytest.mark.parametrize("path", ["openapi.json", "api/submissions"])
def test_only_airflows_own_token_or_cookie_opens_a_route(airflow, token, path):
    def status(headers):
        return httpx.get(f"{airflow.url}/modelyard/{path}", headers=headers, timeout=60).status_code

    assert [status({}), status({"Authorization": "Bearer made-up"})] == [401, 403]
    assert [status({"Authorization": f"Bearer {token}"}), status({"Cookie": f"_token={token}"})] == [200, 200]


def test_a_logged_in_browser_posts_only_from_airflows_pages_and_within_the_limit(airflow, token):
    def status(origin, body):
        headers = {"Cookie": f"_token={token}", "Origin": origin}
        url = f"{airflow.url}/modelyard/api/submissions/nobody/chat"
        return httpx.post(url, headers=headers, json=body, timeout=60).status_code

    assert status(airflow.url, HI) == 404
    assert status("https://elsewhere.test", HI) == 403
    assert status(airflow.url, {"memory": "x" * MAX_BYTES}) == 413
