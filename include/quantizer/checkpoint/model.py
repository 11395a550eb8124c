"""A model as it will be quantized: one repo, or an adapter together with its base."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quantizer.checkpoint import adapter_config, copies, families, loadable, wrappers
from quantizer.checkpoint.adapter import Merged
from quantizer.checkpoint.adapter_tokenizer import (
    SPECIAL_TOKENS,
    TEMPLATE_FILES,
    VOCABULARIES,
    has_inline_end_token,
    has_inline_template,
)
from quantizer.checkpoint.consistency import require_whole
from quantizer.checkpoint.families import EMBEDDINGS, HEAD
from quantizer.checkpoint.lora import TrainedTokens
from quantizer.checkpoint.quantized import decoding
from quantizer.checkpoint.repo import (
    ADAPTER_CONFIG,
    CONFIG,
    MORE_TOKENIZER_FILES,
    TOKENIZER_FILES,
    Repo,
    is_place,
    open_repo,
)
from quantizer.checkpoint.weights import Weight
from quantizer.errors import BadInput
from quantizer.families.stacks import with_published_stacks
from quantizer.families.table import listed_family, relabelled
from quantizer.manifest import OUTPUT_VERSION
from quantizer.schemes import Scheme, SourceQuantization
from quantizer.stores.base import OnBytes

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

NAME_THE_BASE = "with base_model in the submission, or --base for the quantizer"
TRAINED_POSITIONS = "The RoPE scaling and the context are the adapter's, from the config.json beside it."
UNUSED_ADAPTER = (
    "Not merged: the full weights beside it were used, as they usually hold it already. "
    "To merge it, put the adapter in a place of its own."
)
UNKNOWN_TOKENS = (
    "The adapter has more embeddings than its base and no tokenizer, so the base's tokenizer and chat template "
    "are used. If it was trained with added tokens, save its tokenizer beside it."
)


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
    output_version: int = 1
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
        config, weights = _untied(self.config, self.repo.source), self.weights | {head.name: head}
        return dataclasses.replace(self, config=config, weights=weights, spare_head=None)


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


def assemble(repo: Repo, base: Repo | None) -> Model:
    model = whole_model(base or repo)
    if base:
        model = _with_adapter(model, repo)
    return _with_text_relabelled(_with_spare_head_removed(model))


def whole_model(repo: Repo) -> Model:
    """If its config ties lm_head to the embeddings, it has both."""
    # Engines have their own code for this architecture, and the repo's is not copied.
    config = {key: value for key, value in repo.config.items() if key != "auto_map"}
    weights = {
        name: Weight.of(repo, stored)
        for name, stored in repo.read_tensors().items()
        if not name.endswith("rotary_emb.inv_freq")
    }
    notes: dict[str, str] = {}
    as_saved = config, set(weights)
    if repo.output_version > 1:
        config = wrappers.unwrapped_config(config)
        weights, notes = wrappers.unwrapped(weights, repo.source)
    output_version = 2 if repo.later_files or as_saved != (config, set(weights)) else 1
    if repo.output_version > 2 and (published := wrappers.with_published_experts(config, weights)):
        output_version, weights = 3, published
    since = 3 if config.get("model_type") in families.LLAMA_LIKE else 4
    if repo.output_version >= since and (heads := wrappers.other_heads(config, weights)):
        output_version, weights = since, {name: w for name, w in weights.items() if name not in heads}
        notes |= dict.fromkeys(heads.values(), wrappers.LEFT_OUT)
    if repo.output_version > 3 and (corrected := loadable.corrected_config(config, repo.source)):
        output_version, config = 4, corrected
    if repo.loses_byte_order_mark:
        output_version = 4
    if repo.output_version > 3 and (published := with_published_stacks(config, weights)):
        output_version, weights = 4, published
    if repo.has_unused_adapter:
        notes[ADAPTER_CONFIG] = UNUSED_ADAPTER
    saved_config, saved_weights, quantization = config, weights, None
    if decoded := decoding.decoded(config, weights, repo.source):
        config, weights, quantization = decoded.config, decoded.weights, decoded.quantization
        notes |= {} if quantization else {decoding.KEY: decoding.STALE}
    architecture = families.causal_architecture(
        config | {"auto_map": repo.config.get("auto_map")}, repo.source
    )
    if families.omitted_by_tying(config, weights) == EMBEDDINGS:
        weights[EMBEDDINGS] = dataclasses.replace(weights.pop(HEAD), name=EMBEDDINGS)
    require_whole(config, weights, repo.source)
    if head := _tied_head(config, weights, repo):
        weights.setdefault(head.name, head)
    model = Model(
        repo,
        None,
        architecture,
        config,
        weights,
        notes=notes,
        output_version=output_version,
        quantization=quantization,
    )
    as_stored = dataclasses.replace(model, config=saved_config, weights=saved_weights)
    return dataclasses.replace(model, as_stored=as_stored) if quantization else model


def _with_adapter(base: Model, adapter: Repo) -> Model:
    merged = Merged(base.weights, base.config, adapter)
    weights, notes = merged.weights, base.notes | merged.notes()
    config = adapter_config.with_trained_positions(base.config, adapter)
    versions = {base.output_version, merged.output_version, 2 if adapter.later_files else 1}
    if config != base.config:
        notes[CONFIG] = TRAINED_POSITIONS
        versions.add(2)
    if adapter.output_version > 3 and (corrected := loadable.corrected_config(config, adapter.source)):
        config = corrected
        versions.add(4)
    if adapter.loses_byte_order_mark:
        versions.add(4)
    if _lacks_its_tokenizer(adapter, base, weights):
        notes["added_tokens"] = UNKNOWN_TOKENS
    overriding_files = []
    if has_inline_template(adapter, base.repo):
        overriding_files.append(TEMPLATE_FILES)
        versions.add(3)
    if has_inline_end_token(adapter, base.repo):
        overriding_files.append(SPECIAL_TOKENS)
        versions.add(4)
    if head := _tied_head(config, weights, adapter):
        tied = families.embeddings_and_head(config, weights)
        if _has_unusual_embeddings(config, weights) and any(weights[n] != base.weights[n] for n in tied):
            versions.add(3)
        if isinstance(head.update, TrainedTokens):
            weights[head.name] = head
        elif adapter.config.get("ensure_weight_tying") and adapter.output_version > 1:
            versions.add(2 if weights[head.name] != head else 1)
            weights[head.name] = head
    # An earlier version is asked for by a stored submission, which must still take new targets.
    if adapter.output_version > 3:
        merged.require_text()
        # Weights in a .bin file have to be downloaded first, so the job checks those.
        if not adapter.is_pickled and not base.repo.is_pickled:
            merged.require_change()
    if max(versions) == 1:
        adapter.leave_out_trained_config()
    return dataclasses.replace(
        base,
        repo=adapter,
        base=base.repo,
        config=families.with_text_values(config, **_vocabulary(config, weights, adapter.source)),
        weights=weights,
        notes=notes,
        output_version=max(versions),
        merged=merged,
        overriding_files=tuple(overriding_files),
        as_stored=None,
    )


def _lacks_its_tokenizer(adapter: Repo, base: Model, weights: dict[str, Weight]) -> bool:
    """mergekit-extract-lora saves none, also where the fine-tune added tokens."""
    embeddings, _ = families.embeddings_and_head(base.config, weights)
    has_grown = embeddings in weights and weights[embeddings].shape > base.weights[embeddings].shape
    return has_grown and not any(file.name in VOCABULARIES for file in adapter.copied_files)


def _has_unusual_embeddings(config: dict[str, Any], weights: dict[str, Weight]) -> bool:
    """Named otherwise, as in BLOOM and OPT. Output versions before 3 never untied these or dropped a copy."""
    names = families.embeddings_and_head(config, weights)
    return names != (EMBEDDINGS, HEAD) and not families.has_tower(config)


def _tied_head(config: dict[str, Any], weights: dict[str, Weight], repo: Repo) -> Weight | None:
    """The embeddings under the head's name, if the config ties the two."""
    if repo.output_version < 3 and _has_unusual_embeddings(config, weights):
        return None
    embeddings, head = families.embeddings_and_head(config, weights)
    is_tied = families.ties_embeddings(config) and embeddings in weights
    return dataclasses.replace(weights[embeddings], name=head) if is_tied else None


def _with_spare_head_removed(model: Model) -> Model:
    if not (tied := _tied_head(model.config, model.weights, model.repo)):
        return model
    weights = dict(model.weights)
    head = weights.pop(tied.name)
    if head == tied:
        return dataclasses.replace(model, weights=weights)
    is_unusual = _has_unusual_embeddings(model.config, weights)
    if copies.may_be_copy(head, tied):
        return model if is_unusual else dataclasses.replace(model, weights=weights, spare_head=head)
    config = _untied(model.config, model.repo.source, model.repo.output_version)
    output_version = 3 if is_unusual else model.output_version
    return dataclasses.replace(model, config=config, output_version=output_version)


def _with_text_relabelled(model: Model) -> Model:
    if model.repo.output_version < 4 or not (config := relabelled(model.config)):
        return model
    # A submission has one version for all its targets, also for those that serve the source as it is.
    as_stored = model.as_stored and dataclasses.replace(model.as_stored, output_version=4)
    return dataclasses.replace(model, config=config, output_version=4, as_stored=as_stored)


def _untied(config: dict[str, Any], source: str, output_version: int = OUTPUT_VERSION) -> dict[str, Any]:
    """Not every engine unties a head that differs by itself."""
    family = str(families.text_config(config).get("model_type"))
    if family in families.ALWAYS_TIED and output_version >= families.ALWAYS_TIED[family]:
        raise BadInput(
            f"{source} has an lm_head that differs from its embeddings, and vLLM serves {family} only with "
            "the two tied. Train it with both frozen, or tied."
        )
    return families.with_text_values(config, tie_word_embeddings=False)


def _vocabulary(config: dict[str, Any], weights: dict[str, Weight], source: str) -> dict[str, int]:
    """An adapter may have added tokens."""
    if (family := listed_family(config)) and "vocab_size" in family.unusual_sizes:
        return {}
    embeddings, head = families.embeddings_and_head(config, weights)
    sizes = {weights[name].shape[:1] for name in (embeddings, head) if name in weights}
    if len(sizes) > 1:
        raise BadInput(f"{source} resizes only one of the embeddings and lm_head. {adapter_config.REMEDY}")
    return {"vocab_size": rows[0]} if embeddings in weights and (rows := sizes.pop()) else {}
