"""A model as it will be quantized: one repo, or an adapter together with its base."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from typing import Any

from quantizer.checkpoint import copies, families
from quantizer.checkpoint.lora.merged import Merged
from quantizer.checkpoint.lora.tokenizer import TEMPLATE_FILES, VOCABULARIES
from quantizer.checkpoint.repo import MORE_TOKENIZER_FILES, TOKENIZER_FILES, Repo
from quantizer.checkpoint.tying import untied
from quantizer.checkpoint.weights import Weight
from quantizer.fixes import Fix, version_with
from quantizer.schemes import Scheme, SourceQuantization
from quantizer.stores.base import OnBytes


@dataclass(frozen=True)
class Model:
    repo: Repo
    base: Repo | None
    architecture: str
    config: dict[str, Any]
    weights: dict[str, Weight]
    # Left out of `weights` because a sample of it equals the embeddings. See `with_head_compared`.
    spare_head: Weight | None = None
    # By module or file: what was left out or is not as its owner may expect.
    notes: dict[str, str] = field(default_factory=dict)
    fixes: frozenset[Fix] = frozenset()  # Those that changed it.
    merged: Merged | None = None
    # Patterns for the files of a base that would override its adapter's tokenizer_config.json.
    overriding_files: tuple[str, ...] = ()
    # Of a quantized source, whose `weights` are decoded. `as_stored` is the source itself, if nothing changes it.
    quantization: SourceQuantization | None = None
    as_stored: "Model | None" = None

    def under(self, scheme: Scheme) -> "Model":
        """A copy of a quantized source stays quantized."""
        return self.as_stored if self.as_stored and scheme == Scheme.NONE else self

    @property
    def output_version(self) -> int:
        return version_with(self.fixes)

    @property
    def repos(self) -> list[Repo]:
        return [self.base, self.repo] if self.base else [self.repo]

    def revisions(self) -> tuple[str, str | None]:
        """The model's and its base's."""
        return self.repo.revision, self.base.revision if self.base else None

    @property
    def copied_files(self) -> dict[str, Callable[[], bytes]]:
        """Readers of the files to copy. An adapter's tokenizer replaces its base's as a whole."""
        copied: dict[str, Callable[[], bytes]] = {}
        for repo in self.repos:
            files = {file.name: functools.partial(repo.read_copied, file) for file in repo.copied_files}
            if files.keys() & VOCABULARIES:
                replaced = [*TOKENIZER_FILES, *MORE_TOKENIZER_FILES, TEMPLATE_FILES]
            else:
                replaced = list(self.overriding_files)
            copied = {n: f for n, f in copied.items() if not any(fnmatch(n, p) for p in replaced)} | files
        return copied

    @property
    def was_untied(self) -> bool:
        stated = (self.base or self.repo).config
        return families.ties_embeddings(stated) and not families.ties_embeddings(self.config)

    def with_head_compared(self, on_bytes: OnBytes) -> "Model":
        """Compares `spare_head` with the embeddings in full, and adds it to `weights` if they differ."""
        head, (embeddings, _) = self.spare_head, families.embeddings_and_head(self.config, self.weights)
        if not head or copies.is_copy(head, self.weights[embeddings], on_bytes):
            return self
        config, weights = untied(self.config, self.repo.source), self.weights | {head.name: head}
        return dataclasses.replace(self, config=config, weights=weights, spare_head=None)
