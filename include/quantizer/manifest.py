"""An artifact's record. It is written last: a folder without one is not an artifact."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

from quantizer.errors import BadInput
from quantizer.schemes import Scheme
from quantizer.stores.base import ARTIFACT_MARKER, Files, MissingFile

FORMAT_VERSION = 1
# Raise this with any change to the files of an adapter that is stored by itself.
ADAPTER_VERSION = 1


def artifact_key(
    revision: str,
    scheme: Scheme,
    *,
    base_revision: str | None = None,
    calibration_sha256: str | None = None,
    output_version: int = 1,
) -> str:
    """A name, safe in paths and labels, made of everything that decides an artifact's bytes."""
    calibration = calibration_sha256 if scheme.spec.calibrated else None
    identity = json.dumps([output_version, revision, base_revision, scheme, calibration])
    return f"{scheme}-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


def adapter_key(revision: str, base_key: str, output_version: int = 1) -> str:
    """For an adapter that is stored by itself. Its check holds for one artifact of its base."""
    # Up to output version 3, no fix was part of this key.
    version = [output_version] if output_version > 3 else []
    identity = json.dumps([ADAPTER_VERSION, revision, base_key, *version])
    return f"lora-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


@dataclass(frozen=True)
class FileRecord:
    size: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    key: str
    scheme: Scheme
    source: str
    revision: str
    files: dict[str, FileRecord]
    # By tensor: |quantized - original| / |original|, in the Frobenius norm.
    tensor_errors: dict[str, float] = field(default_factory=dict)
    # By tensor or file: why it was left unquantized, rounded instead of fitted, untied, or not merged.
    notes: dict[str, str] = field(default_factory=dict)
    base_revision: str | None = None
    calibration_sha256: str | None = None
    check: dict[str, Any] | None = None
    output_version: int = 1
    source_quantization: str | None = None  # The format that the source had, if it was quantized already.
    # Of an adapter that is stored by itself. Its `scheme` and `tensor_errors` are those of that base.
    base_key: str | None = None
    rank: int | None = None

    @property
    def size_bytes(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def weight_error(self) -> dict[str, float] | None:
        """The mean and the largest of `tensor_errors`, or None if nothing was quantized."""
        errors = self.tensor_errors.values()
        return {"mean": sum(errors) / len(errors), "max": max(errors)} if errors else None

    def encode(self) -> bytes:
        return json.dumps({"format_version": FORMAT_VERSION} | dataclasses.asdict(self), indent=1).encode()


def read_manifest(store: Files) -> Manifest | None:
    if (stored := read_record(store, ARTIFACT_MARKER, FORMAT_VERSION)) is None:
        return None
    try:
        known = {item.name: stored[item.name] for item in dataclasses.fields(Manifest) if item.name in stored}
        known["files"] = {name: FileRecord(f["size"], f["sha256"]) for name, f in stored["files"].items()}
        known["scheme"] = Scheme(stored["scheme"])
        return Manifest(**known)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise _foreign(store, ARTIFACT_MARKER) from None


def read_record(store: Files, name: str, newest_version: int) -> dict[str, Any] | None:
    """One of our versioned JSON files, or None if it is not there."""
    try:
        stored = json.loads(store.read(name))
        too_new = stored["format_version"] > newest_version
    except MissingFile:
        return None
    except (KeyError, TypeError, ValueError):
        raise _foreign(store, name) from None
    if too_new:
        raise BadInput(
            f"{name} in {store.url} has format {stored['format_version']}, and this version reads up to "
            f"{newest_version}. Upgrade Modelyard."
        )
    return dict(stored)


def _foreign(store: Files, name: str) -> BadInput:
    return BadInput(
        f"{name} in {store.url} is damaged or not the quantizer's. Name another place, or empty this one."
    )
