"""See to it that the artifacts' bucket exists before a pod is paid for."""

from typing import Any

from modelyard.errors import ModelyardError, NonRetryableError
from modelyard.installation import Installation


def ensure_bucket(installation: Installation, bucket: str) -> None:
    from quantizer.stores.s3 import NETWORK_ERRORS

    s3 = installation.connections.s3
    try:
        s3.head_bucket(Bucket=bucket)
    except NETWORK_ERRORS as error:
        raise ModelyardError(
            f"S3 does not answer: {error} Check the connection that s3_conn_id names."
        ) from None
    except s3.exceptions.ClientError as error:
        # A role that is confined to a prefix may not ask about the bucket, and can still use it.
        if error.response["Error"]["Code"] not in ("404", "NoSuchBucket"):
            return
        if not installation.settings.create_bucket:
            raise NonRetryableError(
                f"The bucket {bucket} does not exist. Create it, or turn create_bucket on."
            ) from None
        _create_bucket(installation, bucket)


def _create_bucket(installation: Installation, bucket: str) -> None:
    s3, region = installation.connections.s3, installation.connections.s3.meta.region_name
    where: dict[str, Any] = {}
    if region not in (None, "us-east-1", "aws-global"):  # S3 refuses to be told its default region.
        where["CreateBucketConfiguration"] = {"LocationConstraint": region}
    try:
        s3.create_bucket(Bucket=bucket, **where)
    except s3.exceptions.BucketAlreadyOwnedByYou:
        return  # Another target's task was quicker.
    except s3.exceptions.ClientError as error:
        raise ModelyardError(f"The bucket {bucket} does not exist and cannot be created: {error}") from None
