import pytest
from fastapi.testclient import TestClient

from modelyard.web.app import create_app
from tests.support.battles import import_and_rate
from tests.support.installations import quick_installation
from tests.support.records import add_profile, add_score, failed, measured, profile_at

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
