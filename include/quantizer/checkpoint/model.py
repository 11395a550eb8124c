"""A model as it will be quantized: one repo, or an adapter together with its base."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quantizer.checkpoint import adapter, copies, families
from quantizer.checkpoint.families import EMBEDDINGS, HEAD
from quantizer.checkpoint.headers import FLOATS
from quantizer.checkpoint.repo import TOKENIZER_FILES, Repo, is_place, open_repo
from quantizer.checkpoint.weights import Weight
from quantizer.errors import BadInput
from quantizer.stores.base import OnBytes

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client


@dataclass(frozen=True)
class Model:
    repo: Repo
    base: Repo | None
    architecture: str
    config: dict[str, Any]
    weights: dict[str, Weight]
    # Left out of `weights` because a sample of it equals the embeddings. See `with_head_compared`.
    spare_head: Weight | None = None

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
            files = {file.name: functools.partial(repo.files.read, file) for file in repo.copied_files}
            if files.keys() & {"tokenizer.json", "tokenizer.model", "vocab.json"}:
                replaced = (*TOKENIZER_FILES, "chat_template.j*")
                copied = {n: f for n, f in copied.items() if not any(fnmatch(n, p) for p in replaced)}
            copied |= files
        return copied

    @property
    def was_untied(self) -> bool:
        stated = (self.base or self.repo).config
        return families.ties_embeddings(stated) and not families.ties_embeddings(self.config)

    def with_head_compared(self, on_bytes: OnBytes) -> "Model":
        """Compares `spare_head` with the embeddings in full, and adds it to `weights` if they differ."""
        if not self.spare_head or copies.is_copy(self.spare_head, self.weights[EMBEDDINGS], on_bytes):
            return self
        config, weights = _untied(self.config, self.repo.source), self.weights | {HEAD: self.spare_head}
        return Model(self.repo, self.base, self.architecture, config, weights)


def open_model(
    source: str,
    revision: str | None = None,
    base_revision: str | None = None,
    *,
    s3_client: "S3Client | None" = None,
    token: str | None = None,
    admit_base: Callable[[str], object] | None = None,
) -> Model:
    repo = open_repo(source, revision, s3_client=s3_client, token=token)
    if not repo.is_adapter:
        return assemble(repo, None)
    base_source = adapter.base_of(repo)
    if is_place(base_source) and "://" not in base_source:
        base_source = str(Path(base_source).expanduser().resolve())
    if admit_base:
        admit_base(base_source)
    wanted = base_revision or repo.config.get("revision")
    try:
        base = open_repo(base_source, str(wanted) if wanted else None, s3_client=s3_client, token=token)
    except BadInput as error:
        raise BadInput(f"{source} is an adapter whose base cannot be used: {error}") from None
    if base.is_adapter:
        raise BadInput(f"The base of {source}, {base_source}, is itself an adapter. {adapter.REMEDY}")
    try:
        return assemble(repo, base)
    except families.AlreadyQuantized as error:
        raise BadInput(
            f"{source} is an adapter whose base {error.cause} "
            "Set base_model_name_or_path in its adapter_config.json to the unquantized model."
        ) from None


def assemble(repo: Repo, base: Repo | None) -> Model:
    whole = base or repo
    architecture = families.causal_architecture(whole.config, whole.source)
    # Engines have their own code for this architecture, and the repo's is not copied.
    config = {key: value for key, value in whole.config.items() if key != "auto_map"}
    weights = {
        name: Weight.of(whole, stored)
        for name, stored in whole.read_tensors().items()
        if not name.endswith("rotary_emb.inv_freq")
    }
    if families.omitted_by_tying(config, weights) == EMBEDDINGS:
        weights[EMBEDDINGS] = dataclasses.replace(weights.pop(HEAD), name=EMBEDDINGS)
    tied = families.ties_embeddings(config) and EMBEDDINGS in weights
    if tied:
        weights.setdefault(HEAD, dataclasses.replace(weights[EMBEDDINGS], name=HEAD))
    if base:
        weights = adapter.merged(weights, repo)
        config |= _vocabulary(weights, repo.source)
    spare_head = None
    if tied and weights[HEAD] == dataclasses.replace(weights[EMBEDDINGS], name=HEAD):
        del weights[HEAD]
    elif tied and copies.may_be_copy(weights[HEAD], weights[EMBEDDINGS]):
        spare_head = weights.pop(HEAD)
    elif tied:
        config = _untied(config, repo.source)
    _require_whole(config, weights, whole.source)
    return Model(repo, base, architecture, config, weights, spare_head)


def _untied(config: dict[str, Any], source: str) -> dict[str, Any]:
    """transformers unties a head that differs by itself, but vLLM follows the config."""
    if (family := config.get("model_type")) in families.ALWAYS_TIED:
        raise BadInput(
            f"{source} has an lm_head that differs from its embeddings, and vLLM serves {family} only with "
            "the two tied. Train it with both frozen, or tied."
        )
    return config | {"tie_word_embeddings": False}


def _vocabulary(weights: dict[str, Weight], source: str) -> dict[str, int]:
    """An adapter may have added tokens."""
    sizes = {weights[name].shape[:1] for name in (EMBEDDINGS, HEAD) if name in weights}
    if len(sizes) > 1:
        raise BadInput(f"{source} resizes only one of the embeddings and lm_head. {adapter.REMEDY}")
    return {"vocab_size": rows[0]} if EMBEDDINGS in weights and (rows := sizes.pop()) else {}


def _require_whole(config: dict[str, Any], weights: dict[str, Weight], source: str) -> None:
    for name, weight in weights.items():
        packed = name.endswith((".qweight", ".weight_packed", ".weight_scale", ".weight_scale_inv"))
        if packed or (families.LINEAR.fullmatch(name) and weight.dtype not in (*FLOATS, "F64")):
            raise families.AlreadyQuantized(source, f"{name} is {weight.dtype}")
    if not weights:
        raise BadInput(f"The weight files of {source} hold no tensors. Save the model again.")
    if config.get("model_type") not in families.QUANTIZABLE:
        return
    if problem := families.impossible_size(config):
        raise BadInput(f"config.json in {source} is damaged: {problem}. Make it a whole number above 0.")
    if absent := families.missing_tensor(config, weights):
        raise BadInput(
            f"{source} lacks {absent}, which its config.json calls for. Save the whole model again."
        )
    if problem := families.contradiction(config, {name: weight.shape for name, weight in weights.items()}):
        raise BadInput(
            f"config.json in {source} does not fit its weights: {problem}. Use the one saved with them."
        )
