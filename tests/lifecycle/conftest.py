import pytest

from tests.lifecycle.scenario import Scenario
from tests.support.installations import quick_installation


@pytest.fixture
def installation(tmp_path):
    installation = quick_installation(tmp_path, mirror_url=str(tmp_path / "mirror"))
    yield installation
    installation.close()


@pytest.fixture
def scenario(installation):
    return Scenario(installation)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def each_database(request, tmp_path):
    """For what rests on the database's locks."""
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else ""
    installation = quick_installation(tmp_path, database_url=url)
    yield Scenario(installation)
    installation.close()
