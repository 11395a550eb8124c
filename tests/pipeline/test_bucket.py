import pytest

from modelyard.artifacts.bucket import ensure_bucket
from modelyard.errors import NonRetryableError
from tests.support.installations import quick_installation


@pytest.mark.servers
def test_a_missing_bucket_is_created_only_if_that_is_allowed(tmp_path, minio):
    strict, lenient = (quick_installation(tmp_path, create_bucket=allowed) for allowed in (False, True))
    strict.s3 = lenient.s3 = minio.client()

    with pytest.raises(NonRetryableError, match="Create it, or turn create_bucket on"):
        ensure_bucket(strict, "not-yet")
    ensure_bucket(lenient, "not-yet")
    ensure_bucket(strict, "not-yet")

    assert "not-yet" in [bucket["Name"] for bucket in strict.s3.list_buckets()["Buckets"]]
