"""Pin and size a reward model or safety classifier that Modelyard has to serve."""

from typing import Literal

from modelyard.connections import Connections
from modelyard.errors import BadInput, from_quantizer
from modelyard.settings.schema import Settings
from modelyard.submissions.intake.dimensions import longest_context
from modelyard.submissions.locations import is_hub_repo
from modelyard.submissions.submissions import Scorer
from quantizer.checkpoint.families import stated_architecture
from quantizer.checkpoint.repo import open_repo

MAX_CONTEXT = 4096
NOT_IN_VLLM = ("bart", "deberta", "deberta-v2")
"""Common classifiers that `images.VLLM_VERSION` loads neither itself nor through transformers."""


def inspect_scorer(
    settings: Settings,
    connections: Connections,
    location: str,
    task: Literal["generate", "classify"],
    target: str | None,
    *,
    field: str,
    revision: str | None = None,
) -> Scorer:
    try:
        with from_quantizer():
            repo = open_repo(
                location,
                revision,
                s3_client=connections.s3_for(location),
                token=connections.hub_token,
            )
            tensors = repo.read_tensors().values()
    except BadInput as error:
        raise BadInput(f"{field}: {error}") from None
    architecture = stated_architecture(repo.config) or "model of no stated architecture"
    if task == "classify" and not architecture.endswith("ForSequenceClassification"):
        raise BadInput(f"{field}: {location} is a {architecture}. Name a sequence classifier.")
    model_type = str(repo.config.get("model_type"))
    target = settings.scorer_target(target)
    pool = settings.serving_pool(target)
    if model_type in NOT_IN_VLLM and pool.gpu_resource and not pool.serving_image:
        raise BadInput(
            f"{field}: {location} is a {architecture}, which vLLM on {target} cannot load. Name another model, "
            f'or set {"reward_target" if field == "reward_model" else "family_friendly.target"} to "cpu".'
        )
    # RoBERTa and its kin keep two of their positions for padding.
    reserved = 2 if "roberta" in model_type else 0
    return Scorer(
        model=location,
        revision=repo.revision if is_hub_repo(location) else None,
        num_parameters=sum(tensor.count for tensor in tensors),
        weight_bytes=sum(tensor.size for tensor in tensors),
        context_length=min((longest_context(repo.config) or MAX_CONTEXT) - reserved, MAX_CONTEXT),
    )
