"""Check that the artifacts' bucket exists before a job starts, and create it if allowed."""

from typing import TYPE_CHECKING, Any

from modelyard.errors import ModelyardError, NonRetryableError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


def ensure_bucket(s3: "S3Client", bucket: str, *, create: bool) -> None:
    from quantizer.stores.s3 import NETWORK_ERRORS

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
        if not create:
            raise NonRetryableError(
                f"The bucket {bucket} does not exist. Create it, or turn create_bucket on."
            ) from None
        _create_bucket(s3, bucket)


def _create_bucket(s3: "S3Client", bucket: str) -> None:
    region = s3.meta.region_name
    where: dict[str, Any] = {}
    if region not in (None, "us-east-1", "aws-global"):  # S3 refuses to be told its default region.
        where["CreateBucketConfiguration"] = {"LocationConstraint": region}
    try:
        s3.create_bucket(Bucket=bucket, **where)
    except s3.exceptions.BucketAlreadyOwnedByYou:
        return  # Another target's task was quicker.
    except s3.exceptions.ClientError as error:
        raise ModelyardError(f"The bucket {bucket} does not exist and cannot be created: {error}") from None
