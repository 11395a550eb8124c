"""From a source's name to its model. An adapter's base is found and opened too."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from quantizer.checkpoint import families
from quantizer.checkpoint.assembly import assemble
from quantizer.checkpoint.lora import adapter_config
from quantizer.checkpoint.model import Model
from quantizer.checkpoint.repo import Repo, is_place, open_repo
from quantizer.errors import BadInput
from quantizer.fixes import OUTPUT_VERSION

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


NAME_THE_BASE = "with base_model in the submission, or --base for the quantizer"


def open_model(
    source: str,
    revision: str | None = None,
    base_revision: str | None = None,
    *,
    base: str | None = None,
    output_version: int = OUTPUT_VERSION,
    s3_client: "S3Client | None" = None,
    token: str | None = None,
    admit_base: Callable[[str], object] | None = None,
) -> Model:
    """`base` takes the place of the one that an adapter names."""
    opened = functools.partial(open_repo, s3_client=s3_client, token=token, output_version=output_version)
    repo = opened(source, None if is_place(source) else revision)
    if repo.is_adapter:
        adapter_config.require_mergeable(repo)
        model = _on_base(repo, open_base(repo, opened, admit_base, base, base_revision))
    elif base:
        raise BadInput(f"{source} has full weights, so it needs no base. Leave out base_model (--base).")
    else:
        model = assemble(repo, None)
    repo.require_revision(revision)  # Only now is it known which files count.
    return model


def open_base(
    repo: Repo,
    opened: Callable[[str, str | None], Repo],
    admit_base: Callable[[str], object] | None,
    base: str | None = None,
    base_revision: str | None = None,
) -> Repo:
    source = repo.source
    named = repo.config.get("base_model_name_or_path")
    if not (base := base or named) or not isinstance(base, str):
        raise BadInput(f"{source} names no base in its adapter_config.json. Name one {NAME_THE_BASE}.")
    wanted = base_revision or (repo.config.get("revision") if base == named else None)
    if is_place(base) and "://" not in base:
        base = str(Path(base).expanduser().resolve())
    if admit_base:
        admit_base(base)
    try:
        base_repo = opened(base, str(wanted) if wanted else None)
    except BadInput as error:
        raise BadInput(
            f"{source} is an adapter whose base cannot be used: {error} Another can be named {NAME_THE_BASE}."
        ) from None
    if base_repo.is_adapter:
        raise BadInput(f"The base of {source}, {base}, is itself an adapter. {adapter_config.REMEDY}")
    return base_repo


def _on_base(adapter: Repo, base: Repo) -> Model:
    try:
        return assemble(adapter, base)
    except families.AlreadyQuantized as error:
        raise BadInput(
            f"{adapter.source} is an adapter whose base {error.cause} "
            f"Name the unquantized model {NAME_THE_BASE}."
        ) from None
