"""Making an artifact's files, or those of them that an earlier job did not finish."""

import hashlib
import json
import logging
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from quantizer.checkpoint.model import Model
from quantizer.checkpoint.repo import INDEX
from quantizer.checkpoint.weights import NotFinite
from quantizer.destination import Destination
from quantizer.kernels import Kernel
from quantizer.kernels.cpu import CpuKernel
from quantizer.layout import Layout, Shard, describing_files
from quantizer.manifest import FileRecord, Manifest, artifact_key
from quantizer.progress import Progress
from quantizer.quality.calibration import Calibration
from quantizer.schemes import Scheme
from quantizer.shards import Prepared, write_shard
from quantizer.stores.folder import FolderStore, require_room
from quantizer.workers import run_each, thread_count

log = logging.getLogger(__name__)


@dataclass
class Build:
    model: Model
    layout: Layout
    calibration: Calibration | None
    destination: Destination
    device: str
    scratch: Path
    progress: Progress

    def run(self, claim_keys: Collection[str]) -> Manifest:
        """Write everything but the manifest, and return that."""
        for name, note in self.model.notes.items():
            log.warning("%s: %s", name, note)
        finished = self.destination.finished_files(claim_keys)
        if isinstance(store := self.destination.store, FolderStore):
            require_room(store.path, self.layout.size - sum(finished.values()), "the artifact")
        # In the background, a folder's checksums share one reading from disk with the work itself.
        background = ThreadPoolExecutor(1)
        revisions = background.submit(self.model.revisions)
        background.shutdown(wait=False)
        try:
            prepared = self._fit(self.calibration, finished, claim_keys) if self.calibration else Prepared()
            self.destination.claim(claim_keys)
            self._write_shards(
                [shard for shard in self.layout.shards if shard.name not in finished], prepared
            )
        except NotFinite:
            # These shards can never be completed, and would block a job on the corrected model.
            self.destination.store.delete_each(shard.name for shard in self.layout.shards)
            self.destination.tidy()
            raise
        if self.calibration:
            # Of several jobs that fitted at once, the first to store its index wins.
            store.write(INDEX, describing_files(self.model, self.layout)[INDEX], replace=False)
            self.layout = self._indexed_fit()
        return self._manifest(self._write_small_files(), *revisions.result())

    def _fit(
        self, calibration: Calibration, finished: Collection[str], claim_keys: Collection[str]
    ) -> Prepared:
        """Each fitted layer depends on the others, so shards are named after their fit and never mixed."""
        if INDEX in finished:
            self.layout = self._indexed_fit()
            if all(shard.name in finished for shard in self.layout.shards):
                return Prepared()
        size = sum(self.model.weights[name].size for name in self.layout.encodings)
        with self.progress.task("Fitting", size) as advance:
            from quantizer.quality.journal import Journal
            from quantizer.quality.steps import fit_weights

            journal = Journal(self.destination.store, lambda: self.destination.claim(claim_keys))
            prepared = fit_weights(
                self.model, self.layout, calibration, self.device, self.scratch, journal, advance
            )
        self.layout = self.layout.of_fit(prepared.digest)
        return prepared

    def _indexed_fit(self) -> Layout:
        return self.layout.of_fit(json.loads(self.destination.store.read(INDEX))["metadata"]["fit"])

    def _write_shards(self, shards: list[Shard], prepared: Prepared) -> None:
        if finished := len(self.layout.shards) - len(shards):
            log.info("Resuming: %d of %d shards are finished.", finished, len(self.layout.shards))
        places = [self.destination.store, *(repo.files for repo in self.model.repos)]
        waits = self.device != "cpu" or not all(isinstance(place, FolderStore) for place in places)
        size = sum(weight.size for shard in shards for weight in shard.weights)
        with self.progress.task(
            "Copying" if self.layout.scheme == Scheme.NONE else "Quantizing", size
        ) as advance:

            def write(shard: Shard) -> None:
                write_shard(shard, self.layout, self._kernel(), prepared, self.destination, advance)

            run_each(write, shards, thread_count(waits=waits), self.progress, self.destination.store)

    def _kernel(self) -> Kernel:
        if self.device == "cpu":
            return CpuKernel()
        from quantizer.kernels.gpu import GpuKernel

        return GpuKernel(self.device)

    def _write_small_files(self) -> dict[str, FileRecord]:
        store, copied = self.destination.store, self.model.copied_files
        described, records = describing_files(self.model, self.layout), {}

        def write(name: str) -> None:
            data = described.get(name) or copied[name]()
            store.write(name, data, replace=False)
            records[name] = FileRecord(len(data), hashlib.sha256(data).hexdigest())

        run_each(write, [*described, *copied], thread_count(waits=True), self.progress, store)
        return dict(sorted(records.items()))

    def _manifest(
        self, small_files: dict[str, FileRecord], revision: str, base_revision: str | None
    ) -> Manifest:
        receipts = self.destination.receipts(shard.name for shard in self.layout.shards)
        scheme, text = self.layout.scheme, self.calibration.sha256 if self.calibration else None
        version = self.model.output_version
        return Manifest(
            key=artifact_key(
                revision, scheme, base_revision=base_revision, calibration_sha256=text, output_version=version
            ),
            output_version=version,
            source_quantization=self.model.quantization.format if self.model.quantization else None,
            scheme=scheme,
            source=self.model.repo.source,
            revision=revision,
            base_revision=base_revision,
            calibration_sha256=text,
            files=small_files | {name: receipt.record for name, receipt in receipts.items()},
            tensor_errors={
                name: e for receipt in receipts.values() for name, e in receipt.tensor_errors.items()
            },
            notes=self.model.notes
            | self.layout.notes
            | {name: n for receipt in receipts.values() for name, n in receipt.notes.items()},
        )
