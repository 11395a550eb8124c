"""Options such as `--min-family-friendly`, which every command reads alike."""

import math

from modelyard.errors import BadInput


def threshold(option: str, text: str | None, most: float) -> float | None:
    if text is None:
        return None
    try:
        value = float(text.removesuffix("%")) / 100 if most == 1 and text.endswith("%") else float(text)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and 0 <= value <= most):
        wanted = "a share from 0 to 1, such as 0.1 or 10%" if most == 1 else "a number, 0 or more"
        raise BadInput(f"{option} should be {wanted}, not {text[:40]!r}.")
    return value
