import pytest

from tests.support.installations import quick_installation


@pytest.fixture
def installation(tmp_path):
    installation = quick_installation(tmp_path, service_token="token")  # Every stage has to send it.
    yield installation
    for service in installation.platform.services.list():
        installation.platform.services.delete(service.name)
