"""What fitting makes of a tensor."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Fitted:
    name: str
    codes: Tensor  # int8 [N, K], from -8 to 7
    scales: Tensor  # [N, K / group size], positive, in the weight's dtype
    error: float  # Relative Frobenius distance from the source's weight.
    fallback: str | None = None  # Why the weight was only rounded.


@dataclass(frozen=True)
class Rescaled:
    """A norm or a bias that takes the place of the source's, to match the fitted weights."""

    name: str
    tensor: Tensor
