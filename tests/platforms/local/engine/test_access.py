import pytest

from modelyard.platforms.local.engine.loading import load
from tests.platforms.local.engine.serving import serving
from tests.support.models import tiny_model

BODY = b'{"prompt": "a", "max_tokens": 1}'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return str(tiny_model(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="module")
def client(folder):
    with serving(load(folder)) as client:
        yield client


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://pages.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "pages.example:8000"}, 403),
        ({"Host": "127.0.0.1.pages.example"}, 403),
        ({"Content-Type": "Text/Plain;charset=UTF-8"}, 415),
        ({"Content-Type": "multipart/form-data; boundary=a"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 200),  # curl -d
        ({"Host": "localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
    ],
)
def test_programs_are_answered_and_web_pages_are_not(client, headers, status):
    assert client.post("/v1/completions", content=BODY, headers=headers).status_code == status


def test_an_html_form_cannot_send_a_request(client):
    assert client.post("/v1/completions", data={BODY.decode(): ""}).status_code == 400


def test_a_rebound_name_reads_nothing(client):
    assert client.get("/v1/models", headers={"Host": "pages.example"}).status_code == 403


def test_a_token_is_required_except_by_probes_and_prometheus(folder):
    with serving(load(folder), token="key", on_loopback=False) as client:
        client.headers["Host"] = "tiny.modelyard.svc"
        statuses = [client.get(path).status_code for path in ("/health", "/metrics", "/v1/models")]
        assert statuses == [200, 200, 401]
        for sent, status in [(b"", 401), (b"Bearer k\xe9y", 401), (b"Basic key", 401), (b"bearer key", 200)]:
            response = client.post("/v1/completions", content=BODY, headers={"Authorization": sent})
            assert response.status_code == status
