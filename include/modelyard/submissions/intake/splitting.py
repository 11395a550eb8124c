"""What a model's config says of the numbers of GPUs that vLLM can start it on, beside its attention heads."""

import math

from modelyard.submissions.intake.dimensions import Config
from quantizer.checkpoint.families import is_size

_DIVIDED = (
    *("intermediate_size", "moe_intermediate_size", "shared_expert_intermediate_size"),
    *("linear_num_key_heads", "linear_num_value_heads", "mamba_num_heads", "mamba_n_heads"),
)
_DIVIDED_UNLESS_ONE = ("n_groups", "mamba_n_groups")


def divided_sizes(config: Config) -> int:
    """The number of GPUs has to divide this. 0 allows any."""
    return math.gcd(
        *_sizes(config, _DIVIDED), *(size for size in _sizes(config, _DIVIDED_UNLESS_ONE) if size > 1)
    )


def _sizes(config: Config, keys: tuple[str, ...]) -> list[int]:
    return [config[key] for key in keys if is_size(config.get(key))]
