import pytest

from tests.support.battles import on_record
from tests.support.installations import quick_installation


@pytest.fixture
def installation(tmp_path):
    installation = quick_installation(tmp_path)
    yield installation
    installation.database.close()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.servers)])
def abcd(request, tmp_path):
    """An installation with the submissions a, b, c and d, on each kind of database."""
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else ""
    installation = quick_installation(tmp_path, database_url=url)
    on_record(installation, "abcd")
    yield installation
    installation.database.close()
