import pytest

from tests.support.installations import quick_installation


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.servers)])
def database_url(request, tmp_path):
    return (
        request.getfixturevalue("postgres_url")
        if request.param == "postgresql"
        else f"sqlite:///{tmp_path}/db"
    )


@pytest.fixture
def installation(tmp_path, database_url):
    installation = quick_installation(tmp_path, database_url=database_url)
    yield installation
    installation.close()
