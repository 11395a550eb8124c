import pytest

from modelyard.artifacts.bucket import ensure_bucket
from modelyard.errors import NonRetryableError


@pytest.mark.servers
def test_a_missing_bucket_is_created_only_if_that_is_allowed(minio):
    s3 = minio.client()

    with pytest.raises(NonRetryableError, match="Create it, or turn create_bucket on"):
        ensure_bucket(s3, "not-yet", create=False)
    ensure_bucket(s3, "not-yet", create=True)
    ensure_bucket(s3, "not-yet", create=False)

    assert "not-yet" in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]
