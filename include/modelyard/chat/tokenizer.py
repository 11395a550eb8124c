"""A model's tokenizer, without its weights, its code or torch."""

import fnmatch
import functools
import hashlib
import json
import os
import re
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from modelyard.errors import BadInput, from_quantizer
from quantizer.errors import explained_os_errors
from quantizer.stores import open_store

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from transformers import PreTrainedTokenizerBase

VOCABULARIES = ("tokenizer.json", "tokenizer.model", "spiece.model", "tekken.json", "vocab.json", "vocab.txt")
FILES = (
    *VOCABULARIES,
    "added_tokens.json",
    "chat_template.*",
    "config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer_config.json",
)
_TOKENIZER_CONFIG = re.compile(rb'"(?:model_type|tokenizer_class)"\s*:\s*"[^"]*"')
# transformers replaces its module while it is imported, and a thread that waited would get the old one.
_READING = threading.Lock()
_by_content: "weakref.WeakValueDictionary[bytes, PreTrainedTokenizerBase]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class _Source:
    location: str
    revision: str | None
    s3_client: "S3Client | None" = field(compare=False)
    token: str | None = field(compare=False, repr=False)


def load_tokenizer(
    location: str | Path,
    *,
    revision: str | None = None,
    s3_client: "S3Client | None" = None,
    token: str | None = None,
) -> "PreTrainedTokenizerBase":
    """From a folder, an `s3://` prefix or a Hub repo at `revision`. Callers share it: do not change it."""
    return _load(_Source(str(location), revision, s3_client, token))


@functools.lru_cache(maxsize=32)
def _load(source: _Source) -> "PreTrainedTokenizerBase":
    location = source.location
    if "://" in location:
        with from_quantizer():
            store = open_store(location, s3_client=source.s3_client)
            listing = store.list(recursive=False)
        files = {name: functools.partial(store.read, file) for name, file in listing.items()}
        return tokenizer_from_files(files, location)
    path = Path(location).expanduser()
    if path.is_dir():
        return _read(path, location)
    if path.exists() or location.startswith(("/", ".", "~")):
        raise BadInput(f"{location} is not a folder. Name the folder that holds tokenizer.json.")
    return _read(_fetch_from_hub(location, source.revision, source.token), location)


def tokenizer_from_files(
    files: Mapping[str, Callable[[], bytes]], location: str
) -> "PreTrainedTokenizerBase":
    """`files` has a reader for each file of the model at `location`. Only the tokenizer's are read."""
    with tempfile.TemporaryDirectory(prefix="modelyard-tokenizer-") as folder:
        with from_quantizer(), explained_os_errors():
            for name, read in files.items():
                if "/" not in name and any(fnmatch.fnmatchcase(name, pattern) for pattern in FILES):
                    Path(folder, name).write_bytes(read())
        return _read(Path(folder), location)


def _fetch_from_hub(repo: str, revision: str | None, token: str | None) -> Path:
    from quantizer.stores.hub import HubRepo

    with from_quantizer(), explained_os_errors():
        return HubRepo(repo, revision, token).fetch(*FILES)


def _read(folder: Path, location: str) -> "PreTrainedTokenizerBase":
    if not any((folder / name).is_file() for name in VOCABULARIES):
        raise BadInput(f"{location} holds no tokenizer. It needs a tokenizer.json.")
    with from_quantizer(), explained_os_errors():
        digest = _digest(folder)
    with _READING:
        if (tokenizer := _by_content.get(digest)) is None:
            tokenizer = _by_content[digest] = _parse(folder, location)
    return tokenizer


def _digest(folder: Path) -> bytes:
    """The same for the fine-tunes of one model, although their configs differ."""
    digest = hashlib.sha256()
    for path in sorted(path for pattern in FILES for path in folder.glob(pattern) if path.is_file()):
        content = path.read_bytes()
        if path.name == "config.json":
            content = b"".join(_TOKENIZER_CONFIG.findall(content))
        digest.update(f"{path.name}:{len(content)}:".encode() + content)
    return digest.digest()


def _parse(folder: Path, location: str) -> "PreTrainedTokenizerBase":
    # Or importing transformers announces that torch is absent, which is as intended.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    # tokenizer.json describes the whole pipeline, and AutoTokenizer imports torch wherever it is installed.
    whole = (folder / "tokenizer.json").is_file()
    import transformers

    loader = transformers.TokenizersBackend if whole else transformers.AutoTokenizer
    try:
        tokenizer: PreTrainedTokenizerBase = loader.from_pretrained(folder, trust_remote_code=False)
        # A model that also reads images may keep its template with its processor.
        if not tokenizer.chat_template and (saved := folder / "chat_template.json").is_file():
            tokenizer.chat_template = json.loads(saved.read_bytes())["chat_template"]
    except Exception as error:  # The tokenizers library raises bare Exceptions.
        raise BadInput(f"The tokenizer in {location} cannot be read: {_first_line(error)}") from error
    if not isinstance(longest := tokenizer.model_max_length, int | float):
        raise BadInput(
            f"tokenizer_config.json in {location} has model_max_length {longest!r:.60}. Make it a number."
        )
    if isinstance(template := tokenizer.chat_template, str):
        # Earlier artifacts keep a byte-order mark, which transformers would put at the start of every prompt.
        tokenizer.chat_template = template.removeprefix("\ufeff")
    return tokenizer


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
