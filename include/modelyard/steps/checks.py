"""The steps' part of `modelyard doctor`."""

from collections.abc import Iterable, Iterator

from modelyard.errors import BadInput
from modelyard.findings import Finding, Status
from modelyard.steps.functions import load_function
from modelyard.steps.settings import Step


def check_steps(steps: Iterable[Step]) -> Iterator[Finding]:
    for step in steps:
        if not step.function:
            yield Finding("steps", Status.OK, f"{step.name}: {step.image} is named, but not pulled.")
            continue
        try:
            load_function(step.function)
        except BadInput as error:
            remedy = "Until then this step fails for every submission."
            yield Finding("steps", Status.FAILED, f"{step.name}: {error}", remedy)
        else:
            yield Finding("steps", Status.OK, f"{step.name}: {step.function} can be imported.")
