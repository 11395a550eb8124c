"""The files of one repo that a model needs, pinned to one revision."""

import hashlib
import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from quantizer.checkpoint import TEMPLATES
from quantizer.checkpoint.families import omitted_by_tying
from quantizer.checkpoint.headers import ComputedTensor, StoredTensor, read_header
from quantizer.checkpoint.pickles import open_pickled_tensor, read_pickle_header
from quantizer.cores import usable_cores
from quantizer.errors import BadInput
from quantizer.fixes import OUTPUT_VERSION, Fix
from quantizer.stores import open_store
from quantizer.stores.ahead import ReadAhead
from quantizer.stores.base import FileInfo, Files, OnBytes
from quantizer.stores.folder import FolderStore
from quantizer.stores.spool import Spool
from quantizer.text.decoding import BadText
from quantizer.text.literals import refuse_deep

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
INDEX = "model.safetensors.index.json"
# In transformers' order of preference. Mistral's consolidated.safetensors only repeats the shards.
MODEL_WEIGHTS = ("model.safetensors", INDEX, "pytorch_model.bin", "pytorch_model.bin.index.json")
SHARD = re.compile(r"(pytorch_)?model-\d+-of-\d+\.(safetensors|bin)")
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin", "adapter_model.safetensors.index.json")
# Axolotl keeps the routers and experts of a MixLoRA here, beside an adapter that is only the rest of it.
MIXLORA = "mixlora_model.safetensors"
FSDP_PARTS = "pytorch_model_fsdp_0"
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model*", "tekken.json"),
    *("vocab.json", "merges.txt", "special_tokens_map.json", "added_tokens.json"),
)
COPIED_FILES = (*TOKENIZER_FILES, "chat_template.j*", "generation_config.json", "LICENSE*", "NOTICE*")
# These two are copied under Fix.MORE_FILES.
MORE_TOKENIZER_FILES = ("spiece.model", "sentencepiece.bpe.model", "vocab.txt", f"{TEMPLATES}/*.jinja")
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
LARGEST_SMALL_FILE = 128 << 20  # Everything but the weights is read whole.
# Parsed, JSON may take 30 times its size.
LARGEST_CONFIG = 4 << 20
LARGEST_INDEX = 32 << 20
CONFIG_DEPTH = 32


class Repo:
    def __init__(
        self,
        source: str,
        files: Files,
        commit: str | None = None,
        output_version: int = OUTPUT_VERSION,
        *,
        only_adapter: bool = False,
    ) -> None:
        """An earlier `output_version` sees only the files that it knew, and so gives the same revision."""
        self.source, self.files, self._commit = source, files, commit
        self.output_version = output_version
        self._download: Callable[[FileInfo], Path] | None = None
        self._ranges: Files | Spool = files
        self._ahead: ReadAhead | None = None
        listing = {name: file for name, file in files.list(recursive=False).items() if "/" not in name}
        if not listing:
            raise BadInput(
                f"{source} does not exist or has no files at its top level. Check the path: the model may be "
                "in a subfolder."
            )
        has_model = not only_adapter and CONFIG in listing and any(name in listing for name in MODEL_WEIGHTS)
        self.is_adapter = ADAPTER_CONFIG in listing and not has_model
        self.has_unused_adapter = ADAPTER_CONFIG in listing and has_model
        config_name = ADAPTER_CONFIG if self.is_adapter else CONFIG
        entry = next(
            (n for n in (ADAPTER_WEIGHTS if self.is_adapter else MODEL_WEIGHTS) if n in listing), None
        )
        if config_name not in listing or not entry:
            raise BadInput(_no_model(source, listing | files.list_in(FSDP_PARTS), config_name))
        self.config = self.read_json(listing[config_name], LARGEST_CONFIG)
        self._require_one_save(entry, listing)
        if self.applies(Fix.MORE_REFUSALS):
            self._require_nothing_trained_left_out(entry, listing)
        self._weight_map = self._read_index(listing[entry], listing) if entry.endswith(".json") else {}
        self.weight_files = [listing[name] for name in sorted(set(self._weight_map.values())) or [entry]]
        self.copied_files = [
            self._small(f) for f in listing.values() if any(fnmatch(f.name, p) for p in COPIED_FILES)
        ]
        self._more_files = self._more_files_in(listing) if self.applies(Fix.MORE_FILES) else []
        self.copied_files += self._more_files
        needed = {listing[config_name], listing[entry], *self.weight_files, *self.copied_files}
        self.trained_config: dict[str, Any] = {}
        if self.is_adapter and CONFIG in listing and self.applies(Fix.TRAINED_CONFIG):
            self.trained_config = self.read_json(listing[CONFIG], LARGEST_CONFIG)
            needed.add(listing[CONFIG])
        if self.has_unused_adapter:
            needed.add(listing[ADAPTER_CONFIG])  # So that a mirror tells of it too.
        self.needed_files = sorted(needed, key=lambda file: file.name)

    def applies(self, fix: Fix) -> bool:
        return fix.version <= self.output_version

    @cached_property
    def fixes_of_files(self) -> set[Fix]:
        """Those that change the copied files."""
        fixes = {Fix.MORE_FILES} if self._more_files else set()
        if self.applies(Fix.BYTE_ORDER_MARKS):
            with ThreadPoolExecutor(8) as pool:
                if any(pool.map(self._has_byte_order_mark, self.copied_files)):
                    fixes.add(Fix.BYTE_ORDER_MARKS)
        return fixes

    def _more_files_in(self, listing: dict[str, FileInfo]) -> list[FileInfo]:
        patterns = (*MORE_TOKENIZER_FILES, *PROCESSOR_FILES)
        files = (listing | self.files.list_in(TEMPLATES)).values()
        return [self._small(file) for file in files if any(fnmatch(file.name, each) for each in patterns)]

    def _require_one_save(self, entry: str, listing: dict[str, FileInfo]) -> None:
        """A sharded save into a used folder leaves the earlier single file, which transformers prefers."""
        if not (index := listing.get(f"{entry}.index.json")):
            return
        places = self.read_json(index, LARGEST_INDEX).get("weight_map")
        shards = set(map(str, places.values())) - {entry} if isinstance(places, dict) else set()
        if present := sorted(shards & listing.keys()):
            raise BadInput(
                f"{self.source} holds two saves: {entry}, and {index.name} with shards such as {present[0]}. "
                "Delete the one that is out of date."
            )

    def _require_nothing_trained_left_out(self, entry: str, listing: dict[str, FileInfo]) -> None:
        if self.is_adapter and MIXLORA in listing:
            raise BadInput(
                f"{self.source} is a MixLoRA, whose experts in {MIXLORA} can be neither merged nor served. "
                "Train a plain LoRA."
            )
        adapter = next(filter(listing.__contains__, ADAPTER_WEIGHTS), None)
        if not self.has_unused_adapter or not adapter:
            return
        base = str(self.read_json(listing[ADAPTER_CONFIG], LARGEST_CONFIG).get("base_model_name_or_path"))
        if base.lower() == self.source.lower() or os.path.normpath(Path(base).absolute()) == self.source:
            raise BadInput(
                f"{self.source} holds {entry} and {adapter}, which was trained on this same place, so {entry} "
                "may be only its base. Move the adapter to a place of its own and name that, or delete it if "
                "it has been merged."
            )

    @property
    def is_pickled(self) -> bool:
        return not all(file.name.endswith(".safetensors") for file in self.weight_files)

    @cached_property
    def revision(self) -> str:
        """The commit, or else a digest of the needed files. For a folder this reads them all."""
        if self._commit:
            return self._commit
        with ThreadPoolExecutor(usable_cores()) as pool:
            return self._digest(list(pool.map(self.files.checksum, self.needed_files)))

    def require_revision(self, revision: str | None) -> None:
        """For a folder or a prefix. "main" is what a submission says when it means "as it is now"."""
        if not self._commit and revision not in (None, "main") and revision != self.revision:
            raise BadInput(
                f"{self.source} has changed: its files are at revision {self.revision}, not {revision}. "
                "Restore them, or submit the model again."
            )

    def leave_out_trained_config(self) -> None:
        """Where it changes nothing, so that the adapter has the revision that it had under version 1."""
        self.needed_files = [file for file in self.needed_files if file.name != CONFIG]

    @property
    def stamp(self) -> str:
        """Like the revision, but cheap: a folder's comes from modification times instead of content."""
        return self._commit or self._digest([file.version for file in self.needed_files])

    def _digest(self, checksums: list[str]) -> str:
        described = [
            (f.name, f.size, checksum) for f, checksum in zip(self.needed_files, checksums, strict=True)
        ]
        return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:40]

    def read_tensors(self) -> dict[str, StoredTensor]:
        def header(file: FileInfo) -> list[StoredTensor]:
            return (read_header if file.name.endswith(".safetensors") else read_pickle_header)(
                self.files, file
            )

        with ThreadPoolExecutor(8) as pool:
            stored = [tensor for tensors in pool.map(header, self.weight_files) for tensor in tensors]
        tensors = {t.name: t for t in stored if self._weight_map.get(t.name, t.file.name) == t.file.name}
        omitted = omitted_by_tying(self.config, {tensor.name for tensor in stored})
        if missing := sorted(name for name in self._weight_map.keys() - tensors.keys() if name != omitted):
            raise BadInput(
                f"The index of {self.source} places {missing[0]} in {self._weight_map[missing[0]]}, which "
                "lacks it. Upload the index and the shards of one save."
            )
        return tensors

    def download_to(self, folder: Path, on_bytes: OnBytes | None) -> None:
        """From now on, download each weight file into `folder` when it is first read, and read it there."""
        self._download = lambda file: (
            folder / file.name
            if file.is_at(folder)
            else self.files.download(file, folder / file.name, on_bytes)
        )

    def spool_in(self, folder: Path) -> None:
        """From now on, keep the ranges that are streamed, for the next time that they are read."""
        self._ranges = Spool(self.files, folder)

    def read_ahead(self) -> None:
        """From now on, take a tensor that is read by itself from a larger range, if the files are remote."""
        if not isinstance(self.files, FolderStore):
            self._ahead = ReadAhead(self._ranges.open, self.weight_files)

    def open_tensor(self, tensor: StoredTensor, stop: int | None = None) -> BinaryIO:
        """Read from the tensor's first byte to its last, or on to `stop`."""
        if isinstance(tensor, ComputedTensor):
            return tensor.open_at(tensor.start or 0)
        path = self._download(tensor.file) if self._download else None
        if tensor.start is None:
            return open_pickled_tensor(path or Path(self.files.url, tensor.file.name), tensor)
        if path:
            return FolderStore(path.parent).open(path.name, tensor.start)
        end = tensor.start + tensor.size
        is_spooled = isinstance(self._ranges, Spool) and self._ranges.has(tensor.file, tensor.start, end)
        if self._ahead and stop in (None, end) and not is_spooled:
            return self._ahead.open(tensor.file, tensor.start, end)
        return self._ranges.open(tensor.file, tensor.start, stop or end)

    def _small(self, file: FileInfo, limit: int = LARGEST_SMALL_FILE) -> FileInfo:
        if file.size > limit:
            raise BadInput(f"{file.name} in {self.source} is over {limit >> 20} MiB. Replace it.")
        return file

    def read_copied(self, file: FileInfo) -> bytes:
        """Without the byte-order mark of a Windows editor, which transformers refuses or takes for text."""
        data = self.files.read(file)
        return data.removeprefix(BOM_UTF8) if self.applies(Fix.BYTE_ORDER_MARKS) else data

    def _has_byte_order_mark(self, file: FileInfo) -> bool:
        return file.size >= len(BOM_UTF8) and self.files.read(file, 0, len(BOM_UTF8)) == BOM_UTF8

    def read_json(self, file: FileInfo, limit: int) -> dict[str, Any]:
        try:
            # Plain JSON, as transformers will read it: no comments, and the last of two equal keys wins.
            value = json.loads(self.files.read(self._small(file, limit)))
            refuse_deep(value, CONFIG_DEPTH)
            if not isinstance(value, dict):
                raise ValueError("it holds no object")
        except BadText as error:
            raise BadInput(error.within(f"{file.name} in {self.source}")) from None
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{file.name} in {self.source} is not usable JSON ({error}). Fix it.") from None
        return value

    def _read_index(self, index: FileInfo, listing: dict[str, FileInfo]) -> dict[str, str]:
        name, weight_map = index.name, self.read_json(index, LARGEST_INDEX).get("weight_map")
        if not weight_map or not isinstance(weight_map, dict):
            raise BadInput(f"{name} in {self.source} has no weight_map. Save the model again.")
        for shard in weight_map.values():
            if not isinstance(shard, str) or "/" in shard or "\\" in shard:
                raise BadInput(
                    f"{name} in {self.source} points outside the repo, to {shard!r}. "
                    "Shards must lie beside their index."
                )
            if shard not in listing:
                raise BadInput(f"{name} in {self.source} names {shard}, which is missing. Upload it.")
        return weight_map


def is_place(source: str) -> bool:
    """Whether `source` is a folder or a URL. A bare `owner/name` never is, whatever the working directory."""
    return "://" in source or source.startswith(("/", ".", "~"))


def open_repo(
    source: str,
    revision: str | None = None,
    *,
    s3_client: "S3Client | None" = None,
    token: str | None = None,
    output_version: int = OUTPUT_VERSION,
) -> Repo:
    if not is_place(source):
        from quantizer.stores.hub import HubRepo

        hub = HubRepo(source, revision, token)
        return Repo(source, hub, hub.commit, output_version)
    store = open_store(source, s3_client=s3_client)
    name = os.path.normpath(store.url) if isinstance(store, FolderStore) else store.url
    repo = Repo(name, store, output_version=output_version)
    repo.require_revision(revision)
    return repo


def _no_model(source: str, listing: dict[str, FileInfo], config_name: str) -> str:
    if any(name.endswith(".gguf") for name in listing):
        return f"{source} holds GGUF files, which are already quantized. Name the original model."
    if "consolidated.safetensors" in listing:
        return f"{source} is only in Mistral's own format. Name its conversion to the transformers format."
    if "zero_to_fp32.py" in listing:
        return (
            f"{source} is a DeepSpeed checkpoint whose weights are still in parts. Run its zero_to_fp32.py."
        )
    if any(name.endswith(".distcp") for name in listing):
        return f"{source} is an FSDP checkpoint whose weights are still in parts. Run `accelerate merge-weights`."
    if "pytorch_model_fsdp.bin" in listing:
        weights = "adapter_model.bin" if config_name == ADAPTER_CONFIG else "pytorch_model.bin"
        return (
            f"{source} is an FSDP checkpoint for resuming. Rename its pytorch_model_fsdp.bin to {weights}, "
            f"and put the model's {config_name} beside it."
        )
    if config_name in listing and (shard := next(filter(SHARD.fullmatch, sorted(listing)), None)):
        return f"{source} has no weights that can be loaded: {shard} lacks its index. Upload that too."
    lacking = config_name if config_name not in listing else "weights (safetensors or .bin)"
    return (
        f"{source} has no {lacking} at its top level. Name the folder that `save_pretrained` wrote, which may be "
        "a subfolder such as checkpoint-500 or merged. Of a Hub repo, only the top level is read."
    )
