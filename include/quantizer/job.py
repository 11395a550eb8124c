"""The whole job: reuse the artifact or build it, then check it."""

import contextlib
import dataclasses
import logging
import tempfile
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from os.path import normpath
from pathlib import Path
from typing import Any

from quantizer.build import Build
from quantizer.checkpoint.loadable import require_readable_settings
from quantizer.checkpoint.lora.unmerged import check_unused_adapter
from quantizer.checkpoint.model import Model
from quantizer.checkpoint.opening import open_model
from quantizer.destination import Destination
from quantizer.errors import BadInput, QuantizerError, explained_os_errors
from quantizer.families.experts import with_experts_split
from quantizer.families.family import Family
from quantizer.families.matching import exact_family
from quantizer.fixes import OUTPUT_VERSION, Fix
from quantizer.kernels import choose_device
from quantizer.layout import plan_layout
from quantizer.manifest import Manifest, artifact_key, read_manifest
from quantizer.mirror import mirrored_revision, open_mirror, write_mirror
from quantizer.progress import Progress
from quantizer.quality.calibration import read_calibration
from quantizer.schemes import Scheme
from quantizer.staging import stage
from quantizer.stores import Store, open_store
from quantizer.stores.base import ARTIFACT_MARKER
from quantizer.stores.folder import FolderStore

log = logging.getLogger(__name__)

# Given the keys that may claim the place, it writes all but the manifest, and returns that.
Builder = Callable[[Collection[str]], Manifest]


@dataclass(frozen=True)
class Job:
    source: str
    dest: str
    scheme: Scheme
    revision: str | None = None
    base_revision: str | None = None
    calibration: str | None = None
    check: bool = False
    device: str = "auto"
    scratch: Path | None = None
    mirror: str | None = None
    base: str | None = None
    output_version: int | None = None
    base_artifact: str | None = None
    stream: bool = False


@dataclass(frozen=True)
class Result:
    manifest: Manifest
    reused: bool
    seconds: float

    def summary(self) -> dict[str, Any]:
        """Holds no user's text, so that it may pass between tasks."""
        return {
            "scheme": self.manifest.scheme,
            "size_bytes": self.manifest.size_bytes,
            "seconds": round(self.seconds, 3),
            "reused": self.reused,
            "weight_error": self.manifest.weight_error,
            "check": self.manifest.check,
        }


def run_job(job: Job, progress: Progress | None = None) -> Result:
    from quantizer.adapters.job import AdapterRun

    started = time.monotonic()
    with explained_os_errors(), contextlib.ExitStack() as cleanup:
        run = (AdapterRun if job.base_artifact else Run)(job, progress or Progress(), cleanup)
        manifest, reused = run.artifact()
        if run.checks and manifest.check is None:
            manifest = run.checked(manifest)
    return Result(manifest, reused, time.monotonic() - started)


class Run:
    """The source is opened on first use, so that reusing a pinned artifact does not need it."""

    def __init__(self, job: Job, progress: Progress, cleanup: contextlib.ExitStack) -> None:
        self.job, self.progress, self.cleanup = job, progress, cleanup
        self.device = choose_device(job.device)
        self.store = open_store(job.dest)
        self.destination = Destination(self.store)
        self.mirror = open_store(job.mirror) if job.mirror else None
        require_outside(self.store, "--mirror", self.mirror)
        require_outside(self.store, "--scratch", FolderStore(job.scratch) if job.scratch else None)
        self.checks = job.check and job.scheme.spec.type is not None
        self.calibration = None
        if job.calibration and job.scheme.spec.calibrated:
            self.calibration = read_calibration(job.calibration)
        elif job.calibration:
            log.warning("Only q4 is calibrated, so the calibration text is not used.")

    @cached_property
    def scratch(self) -> Path:
        if self.job.scratch:
            self.job.scratch.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(
            prefix="quantizer-", dir=self.job.scratch, ignore_cleanup_errors=True
        )
        return Path(self.cleanup.enter_context(folder))

    @cached_property
    def model(self) -> Model:
        job, mirror = self.job, self.mirror
        model = mirror and open_mirror(mirror, job.revision, job.base_revision, job.base, job.output_version)
        notes = {}
        if not model:
            try:
                model = open_model(
                    job.source,
                    job.revision,
                    job.base_revision,
                    base=job.base,
                    output_version=job.output_version or OUTPUT_VERSION,
                )
            except BadInput as error:
                if mirror and (revision := mirrored_revision(mirror)) not in (None, job.revision):
                    raise BadInput(
                        f"{error} To read the mirror instead, pass --revision {revision}."
                    ) from None
                raise
            # A submission's job has a version. Intake checked that, and alone knows which bases may be read.
            if not job.output_version:
                notes = check_unused_adapter(model.repo)
            if mirror:
                plan_layout(model.under(job.scheme), job.scheme)  # Refuse before the copy, not after.
                model = write_mirror(model, mirror, self.progress)
        on_disk, read_twice = isinstance(self.store, FolderStore), bool(self.checks or self.calibration)
        for repo in model.repos:
            if repo.is_pickled or not job.stream:
                stage(repo, self.scratch, self.progress, artifact_on_disk=on_disk, read_twice=read_twice)
            if read_twice or repo.is_adapter or model.quantization:  # Each of these reads tensor by tensor.
                repo.read_ahead()
        return dataclasses.replace(model.under(job.scheme), notes=model.notes | notes)

    @cached_property
    def family(self) -> Family | None:
        return None if self.job.scheme == Scheme.NONE else exact_family(self.model)

    @cached_property
    def exact_model(self) -> Model:
        """Apart from `model`, since reusing an artifact should read no weights."""
        model = self.model
        if head := model.spare_head:
            plan_layout(model, self.job.scheme, self.family)  # Refuse before the reading, not after.
            with self.progress.task("Comparing lm_head", head.size) as advance:
                model = model.with_head_compared(advance)
        return with_experts_split(model, self.family) if self.family else model

    def key(self, revision: str, base_revision: str | None, output_version: int) -> str:
        sha256 = self.calibration.sha256 if self.calibration else None
        return artifact_key(
            revision,
            self.job.scheme,
            base_revision=base_revision,
            calibration_sha256=sha256,
            output_version=output_version,
        )

    def artifact(self) -> tuple[Manifest, bool]:
        """The manifest, and whether it was there already."""
        if self.mirror:
            _ = self.model  # The mirror is wanted even where the artifact exists.
        stored = self.matching_manifest()
        if stored and not self.destination.lost_files(stored):
            return stored, True
        if self.model.merged and any(repo.is_pickled for repo in self.model.repos):
            self.model.merged.require_change()
        if self.model.repo.applies(Fix.MORE_REFUSALS):
            require_readable_settings(self.model.copied_files, self.model.repo.source)
        build, keys = self.builder(), self.claim_keys()
        if stored:
            log.warning("%s has lost files, so it is built again.", self.store.url)
            self.destination.reopen(stored, keys)
        try:
            won = self.destination.seal(build(keys))
        except (QuantizerError, OSError):
            # A job that won the race has deleted our half-written files.
            if not self._has_manifest():
                raise
            won = False
        self.destination.tidy()
        if not (manifest := self.matching_manifest()):
            raise QuantizerError(f"{self.store.url} was deleted during the job. Run it again.")
        return manifest, not won

    def builder(self) -> Builder:
        model = self.exact_model
        layout = plan_layout(model, self.job.scheme, self.family)
        return Build(
            model, layout, self.calibration, self.destination, self.device, self.scratch, self.progress
        ).run

    def _has_manifest(self) -> bool:
        with contextlib.suppress(QuantizerError, OSError):
            return read_manifest(self.store) is not None
        return False

    def matching_manifest(self) -> Manifest | None:
        if not (manifest := read_manifest(self.store)):
            return None
        job = self.job
        same_base = job.base_revision == manifest.base_revision if job.base_revision else not job.base
        if (
            job.revision == manifest.revision
            and same_base
            and job.output_version in (None, manifest.output_version)
        ):
            key = self.key(manifest.revision, manifest.base_revision, manifest.output_version)
        else:
            key = self.key(*self.model.revisions(), self.model.output_version)
        if manifest.key != key:
            raise BadInput(
                f"{self.store.url} holds another artifact ({manifest.scheme} of {manifest.source} at "
                f"{manifest.revision[:12]}{', calibrated' if manifest.calibration_sha256 else ''}). "
                "Delete it or name another place."
            )
        return manifest

    def claim_keys(self) -> set[str]:
        """An unpinned folder is identified by its stamp, so that the work need not wait for its checksums."""
        repo, base, version = self.model.repo, self.model.base, self.model.output_version
        keys = {self.key(repo.stamp, base.stamp if base else None, version)}
        return keys | {self.key(*self.model.revisions(), version)} if self.job.revision else keys

    def checked(self, manifest: Manifest) -> Manifest:
        if self.model.revisions() != (manifest.revision, manifest.base_revision):
            raise BadInput(
                f"The base of {self.job.source} has a newer revision. Pass --base-revision {manifest.base_revision}."
            )
        try:
            with explained_os_errors(), self.progress.task("Checking"):
                check = self.measure()
        except QuantizerError as error:
            # It stays: it may be in use by a job that asked for no check, and a check can be added later.
            kind = BadInput if isinstance(error, BadInput) else QuantizerError
            raise kind(f"{self.store.url} is complete but unchecked: {error}") from error
        if not read_manifest(self.store):
            raise QuantizerError(f"{self.store.url} was deleted during the check. Run the job again.")
        manifest = dataclasses.replace(manifest, check=check)
        self.store.write(ARTIFACT_MARKER, manifest.encode())
        return manifest

    def measure(self) -> dict[str, Any]:
        from quantizer.quality.steps import check_artifact

        return check_artifact(self.exact_model, self.store, self.job.scheme, self.device, self.scratch)


def require_outside(dest: Store, option: str, place: Store | None) -> None:
    if place and Path(normpath(place.url)).is_relative_to(normpath(dest.url)):
        raise BadInput(f"{option} is inside {dest.url}, which may hold only the artifact. Move it.")
