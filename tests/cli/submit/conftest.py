import pytest

from modelyard.submissions.records import get_record
from tests.support.installations import quick_installation
from tests.support.records import failed, measured


@pytest.fixture(scope="package")
def installation(tmp_path_factory):
    return quick_installation(tmp_path_factory.mktemp("remote"))


@pytest.fixture(scope="package")
def record(installation):
    """2 requests a second on `cpu`, and 0.98 family friendly."""
    return get_record(installation.database, measured(installation))


@pytest.fixture(scope="package")
def broken(installation):
    return get_record(installation.database, failed(installation, "`@everyone`\n\n![](x)"))
