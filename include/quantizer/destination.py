"""The place where an artifact is built, perhaps by a job that was killed before or by two at once.

No lock is taken. A job claims an empty place for its key, and jobs with that key share it. Files are
published only where none exists, so a shard never changes once it is there, and its receipt is stored
before it is. The first manifest wins, and then the claim and the receipts go.
"""

import dataclasses
import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from quantizer.checkpoint.repo import INDEX
from quantizer.errors import BadInput, QuantizerError
from quantizer.layout import FITTED_SHARD
from quantizer.manifest import FileRecord, Manifest, read_manifest, read_record
from quantizer.stores.base import ARTIFACT_MARKER, FileInfo, Store, Writer

FORMAT_VERSION = 1
UNFINISHED = ".unfinished/"
CLAIM = f"{UNFINISHED}claim.json"


@dataclass(frozen=True)
class Receipt:
    size: int
    sha256: str
    tensor_errors: dict[str, float]
    notes: dict[str, str]

    @property
    def record(self) -> FileRecord:
        return FileRecord(self.size, self.sha256)


class Destination:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._published: dict[str, Receipt] = {}

    def lost_files(self, manifest: Manifest) -> list[str]:
        """The manifest's files that are missing or have the wrong size."""
        sizes = {name: file.size for name, file in self.store.list().items()}
        return [name for name, file in manifest.files.items() if sizes.get(name) != file.size]

    def finished_files(self, keys: Collection[str]) -> dict[str, int]:
        """The sizes of what jobs with these keys completed. Refuses a place that holds anything else."""
        listing = self.store.list()
        if CLAIM in listing:
            self._require_claim(keys)
        elif foreign := sorted(listing.keys() - {".DS_Store"}):
            raise BadInput(
                f"{self.store.url} is not empty (it holds {foreign[0]}). Name an empty or new place."
            )
        return {
            name: file.size for name, file in listing.items() if name == INDEX or _receipts_of(name, listing)
        }

    def claim(self, keys: Collection[str]) -> None:
        self._write_claim(keys)
        if ARTIFACT_MARKER in self.store.list():
            raise QuantizerError(f"Another job has just finished {self.store.url}.")

    def reopen(self, damaged: Manifest, keys: Collection[str]) -> None:
        """Turn an artifact back into an unfinished one, keeping any files that are not its own."""
        self._write_claim(keys)
        self.store.delete_each([ARTIFACT_MARKER, *(damaged.files.keys() & self.store.list().keys())])

    def _write_claim(self, keys: Collection[str]) -> None:
        claim = {"format_version": FORMAT_VERSION, "keys": sorted(keys)}
        if not self.store.write(CLAIM, json.dumps(claim).encode(), replace=False):
            self._require_claim(keys)

    def _require_claim(self, keys: Collection[str]) -> None:
        claim = read_record(self.store, CLAIM, FORMAT_VERSION)
        if not claim or set(keys).isdisjoint(claim["keys"]):
            raise BadInput(
                f"{self.store.url} holds an unfinished artifact of another model, revision or scheme. "
                "Delete it or name another place."
            )

    def publish(self, shard: str, writer: Writer, receipt: Receipt) -> None:
        name = f"{UNFINISHED}{shard}.{receipt.sha256}.json"
        self.store.write(name, json.dumps(dataclasses.asdict(receipt)).encode())
        if writer.commit(replace=False):
            self._published[shard] = receipt

    def receipts(self, shards: Iterable[str]) -> dict[str, Receipt]:
        """The receipt of each shard as it is stored, whoever wrote it."""
        listing = self.store.list()
        return {shard: self._published.get(shard) or self._stored_receipt(shard, listing) for shard in shards}

    def _stored_receipt(self, shard: str, listing: dict[str, FileInfo]) -> Receipt:
        names = _receipts_of(shard, listing)
        if len(names) > 1:  # Jobs on different devices may round differently.
            sha256 = self.store.sha256(shard)
            names = [name for name in names if sha256 in name]
        if not names or shard not in listing:
            raise QuantizerError(f"{shard} was removed from {self.store.url}. Delete the rest and run again.")
        return Receipt(**json.loads(self.store.read(names[0])))

    def seal(self, manifest: Manifest) -> bool:
        """False if another job's manifest was there first."""
        if lost := self.lost_files(manifest):
            # A published file is never replaced, so one that was cut short would block every later job.
            if not read_manifest(self.store):
                self.store.delete_each(lost)
            raise QuantizerError(f"{lost[0]} in {self.store.url} is gone or cut short. Run the job again.")
        return self.store.write(ARTIFACT_MARKER, manifest.encode(), replace=False)

    def tidy(self) -> None:
        """Remove the claim, the receipts, half-written files and the shards of fits that lost."""
        manifest = read_manifest(self.store)
        strays = self.store.list().keys() - (manifest.files.keys() if manifest else set())
        self.store.delete_each(n for n in strays if n.startswith(UNFINISHED) or FITTED_SHARD.fullmatch(n))
        self.store.sweep()


def _receipts_of(shard: str, listing: Iterable[str]) -> list[str]:
    return [name for name in listing if name.startswith(f"{UNFINISHED}{shard}.")]
