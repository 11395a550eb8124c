"""Whether artifacts can be written, listed, read and deleted. The stores would retry a dead server for a minute."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from modelyard.findings import Finding, Status
from modelyard.platforms.interface import Platform
from modelyard.platforms.kubernetes.workloads import GIB
from modelyard.settings.schema import Settings
from quantizer.errors import QuantizerError
from quantizer.stores import Store

_LOW_SPACE = 5 * GIB
_REMEDIES = {
    "PathStyleRequestNotAllowed": "Set S3_USER_VIRTUAL_BUCKET=true, also in the secret that pods read."
}


def check_storage(settings: Settings, platform: Platform) -> Iterator[Finding]:
    for name, setting in (("storage", "artifacts_url"), ("mirror", "mirror_url")):
        url = getattr(settings, setting)
        if url.startswith("s3://"):
            yield _check_prefix(name, url, create_bucket=settings.create_bucket and name == "storage")
        elif url:
            yield platform.diagnose_folder(name, setting, url) or _check_folder(name, Path(url))


def _check_folder(name: str, folder: Path) -> Finding:
    try:
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        remedy = "Give this user write access, or name another folder."
        return Finding(name, Status.FAILED, f"Cannot write to {folder}: {error.strerror}.", remedy)
    free = shutil.disk_usage(nearest).free
    detail = f"{folder} is writable, with {free / GIB:.1f} GiB free."
    if free < _LOW_SPACE:
        return Finding(name, Status.WARNING, detail, "Make room: `modelyard teardown ID` frees an artifact.")
    return Finding(name, Status.OK, detail)


def _check_prefix(name: str, url: str, *, create_bucket: bool) -> Finding:
    from botocore import config, exceptions

    from quantizer.stores.s3 import MissingBucket, S3Store
    from quantizer.stores.s3_client import new_client

    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    folder = f"{prefix.strip('/')}/.doctor-{secrets.token_hex(8)}"
    brief = config.Config(connect_timeout=5, read_timeout=10, retries={"total_max_attempts": 1})
    try:
        _make_a_jobs_calls(S3Store(bucket, folder, new_client(brief)))
    except MissingBucket:
        detail = f"The bucket {bucket} does not exist."
        if create_bucket:
            return Finding(name, Status.WARNING, detail, "Create it, or the first submission will try to.")
        return Finding(name, Status.FAILED, detail, "Create it, or correct its name.")
    except (QuantizerError, exceptions.BotoCoreError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, exceptions.ParamValidationError):
            return Finding(
                name,
                Status.FAILED,
                f"{bucket!r} is not a valid bucket name.",
                "Name your bucket in the settings.",
            )
        if isinstance(cause, exceptions.ClientError):
            code = cause.response["Error"]["Code"]
            remedy = _REMEDIES.get(
                code, f"Check the keys, and that they may list, read, write and delete under {url}."
            )
            return Finding(name, Status.FAILED, f"S3 answers {code} to {cause.operation_name}.", remedy)
        remedy = "Check the AWS_* variables. This command does not read Airflow's connections."
        return Finding(name, Status.FAILED, f"Cannot use {url}: {cause}.", remedy)
    return Finding(
        name, Status.OK, f"Wrote, uploaded in parts, listed, read and deleted objects under {url}."
    )


def _make_a_jobs_calls(store: Store) -> None:
    from quantizer.stores.s3 import PART_BYTES

    store.write("whole", b"whole", replace=False)
    try:
        store.write("in-parts", bytes(PART_BYTES + 1), replace=False)
        for file in store.list().values():
            store.read(file, 1, 3)
    finally:
        store.delete_each(["whole", "in-parts"])
