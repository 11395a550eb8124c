"""The job for an adapter that is not merged: its base's artifact, and then its own."""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

from quantizer.adapters.factors import rank_of
from quantizer.adapters.files import write_adapter
from quantizer.adapters.sharing import sharing_of
from quantizer.checkpoint.assembly import assemble
from quantizer.errors import BadInput
from quantizer.job import Builder, Job, Run, require_outside
from quantizer.manifest import Manifest, adapter_key
from quantizer.progress import Progress


class AdapterRun(Run):
    def __init__(self, job: Job, progress: Progress, cleanup: contextlib.ExitStack) -> None:
        super().__init__(job, progress, cleanup)
        self._base_manifest: Manifest | None = None

    @cached_property
    def base(self) -> Run:
        """The job that the base would get by itself, reading from wherever this one does."""
        job, repo = self.job, self.model.base
        assert job.base_artifact
        if not repo:
            raise BadInput(f"{job.source} has full weights, so it has no base. Leave out --base-artifact.")
        sharing = sharing_of(self.model, job.scheme, calibrated=bool(self.calibration))
        if sharing.obstacle:
            raise BadInput(
                f"{job.source} has to be merged into its base: {sharing.obstacle}. Leave out --base-artifact."
            )
        model = assemble(repo, None)
        alone = Job(
            repo.source,
            job.base_artifact,
            job.scheme,
            revision=repo.revision,
            output_version=model.output_version,
            device=job.device,
            scratch=job.scratch,
            stream=job.stream,
        )
        run = Run(alone, self.progress, self.cleanup)
        require_outside(self.store, "--base-artifact", run.store)
        require_outside(run.store, "DEST", self.store)
        run.model = model
        return run

    def key(self, revision: str, base_revision: str | None, output_version: int) -> str:
        base = self.base.model
        return adapter_key(revision, self.base.key(*base.revisions(), base.output_version), output_version)

    def artifact(self) -> tuple[Manifest, bool]:
        base = self.base
        # Whatever can be refused is, before the base is built.
        if not self.matching_manifest():
            self.destination.finished_files(self.claim_keys())
        self._base_manifest, base_was_there = base.artifact()
        manifest, was_there = super().artifact()
        return manifest, was_there and base_was_there

    def builder(self) -> Builder:
        return self._write

    def _write(self, claim_keys: Collection[str]) -> Manifest:
        model, base = self.model, self._base_manifest
        assert base
        self.destination.claim(claim_keys)
        try:
            with self.progress.task("Storing the adapter"):
                files = write_adapter(model, self.store)
        except BadInput:
            self.destination.tidy()  # The claim would block a job on the corrected adapter.
            raise
        return replace(
            base,
            key=adapter_key(model.repo.revision, base.key, model.output_version),
            source=model.repo.source,
            revision=model.repo.revision,
            base_revision=base.revision,
            files=files,
            notes=base.notes | model.notes,
            check=None,
            output_version=model.output_version,
            base_key=base.key,
            rank=rank_of(model),
        )

    def measure(self) -> dict[str, Any]:
        from quantizer.quality.steps import check_artifact

        # The text is cut into tokens as the server will cut it: by the base's tokenizer.
        base = self.base
        return check_artifact(
            base.exact_model, base.store, self.job.scheme, self.device, self.scratch, self.store
        )
