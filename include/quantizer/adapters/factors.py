"""An adapter's low-rank factors, by the module of its base that they change."""

from quantizer.checkpoint.families import is_in_tower
from quantizer.checkpoint.lora.updates import Lora
from quantizer.checkpoint.model import Model


def factors_of(model: Model) -> dict[str, Lora]:
    """The names are the base checkpoint's, which every engine has to know."""
    return {
        name.removesuffix(".weight"): weight.update
        for name, weight in model.weights.items()
        if isinstance(weight.update, Lora) and not is_in_tower(model.config, name)
    }


def rank_of(model: Model) -> int:
    return max((lora.down.shape[0] for lora in factors_of(model).values()), default=0)
