"""What a model is, from its config and tensor headers, without reading its weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from quantizer.errors import BadInput, explained_os_errors
from quantizer.schemes import Scheme, SourceQuantization

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

    from quantizer.adapters.sharing import Sharing
    from quantizer.checkpoint.model import Model


@dataclass(frozen=True)
class ModelFacts:
    revision: str
    base_revision: str | None
    architecture: str
    num_parameters: int
    size_bytes: int
    config: dict[str, Any]
    # The size of the weights under each scheme that this model allows.
    artifact_bytes: dict[Scheme, int]
    # An adapter's base: a Hub repo, an absolute folder or an s3:// prefix.
    base_source: str | None = None
    # Readers of the files that are copied, such as the tokenizer's, by name.
    copied_files: dict[str, Callable[[], bytes]] = field(default_factory=dict, compare=False, repr=False)
    refusals: dict[Scheme, str] = field(default_factory=dict)
    # An artifact with grouped weights can be spread over a number of GPUs that divides this. 0 allows any.
    row_groups: int = 0
    # The same for a MoE's routed experts, by scheme. Each of them can also go to one GPU whole.
    expert_groups: dict[Scheme, int] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    output_version: int = 1
    quantization: SourceQuantization | None = None
    model: "Model | None" = field(default=None, compare=False, repr=False)

    def sharing(self, scheme: Scheme, *, calibrated: bool = False) -> "Sharing":
        """Whether it can be served as an adapter, or take adapters. Reads tokenizers and headers again."""
        from quantizer.adapters.sharing import sharing_of

        assert self.model
        with explained_os_errors():
            return sharing_of(self.model, scheme, calibrated=calibrated)

    def size_under(self, scheme: Scheme) -> int:
        """`artifact_bytes[scheme]`, or a BadInput that says why this model cannot have that scheme."""
        if scheme in self.refusals:
            raise BadInput(self.refusals[scheme])
        return self.artifact_bytes[scheme]


def inspect_model(
    source: str,
    revision: str | None = None,
    *,
    s3_client: "S3Client | None" = None,
    token: str | None = None,
    base: str | None = None,
    base_revision: str | None = None,
    mirror: str | None = None,
    admit_base: Callable[[str], object] | None = None,
) -> ModelFacts:
    """`source` is a Hub repo, a folder (absolute, or starting with . or ~) or an s3:// prefix.

    `admit_base` sees an adapter's base before it is touched, and may raise BadInput. A complete `mirror` of
    `revision` is read in place of the source.
    """
    from quantizer.checkpoint.lora.unmerged import check_unused_adapter
    from quantizer.checkpoint.opening import open_model
    from quantizer.layout import plan_layout
    from quantizer.mirror import open_mirror
    from quantizer.splitting import ROUTED, SHARED, groups_in_rows
    from quantizer.stores import open_store

    with explained_os_errors():
        model = (
            open_mirror(open_store(mirror, s3_client=s3_client), revision, base_revision, base)
            if mirror
            else None
        )
        model = model or open_model(
            source,
            revision,
            base_revision,
            base=base,
            s3_client=s3_client,
            token=token,
            admit_base=admit_base,
        )
        notes = check_unused_adapter(model.repo, s3_client=s3_client, token=token, admit_base=admit_base)
        layouts, refusals = {}, {}
        for scheme in Scheme:
            try:
                layouts[scheme] = plan_layout(model.under(scheme), scheme)
            except BadInput as refusal:
                refusals[scheme] = str(refusal)
        return ModelFacts(
            revision=model.repo.revision,
            base_revision=model.base.revision if model.base else None,
            architecture=model.architecture,
            # GPT-2 and similar models store their causal mask among the weights.
            num_parameters=sum(w.count for w in model.weights.values() if not w.name.endswith(".attn.bias")),
            size_bytes=sum(weight.size for weight in model.weights.values()),
            config=model.config,
            artifact_bytes={scheme: layout.size for scheme, layout in layouts.items()},
            base_source=model.base.source if model.base else None,
            copied_files=model.copied_files,
            refusals=refusals,
            notes=model.notes | notes,
            quantization=model.quantization,
            output_version=model.output_version,
            model=model,
            row_groups=math.gcd(
                *(math.gcd(layout.row_groups, groups_in_rows(layout, SHARED)) for layout in layouts.values())
            ),
            expert_groups={scheme: groups_in_rows(layout, ROUTED) for scheme, layout in layouts.items()},
        )
