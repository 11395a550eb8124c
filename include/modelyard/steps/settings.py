"""One entry of `[[steps]]`. Nothing of the team's is imported here, so a broken step breaks no DAG."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from modelyard.platforms.kubernetes.settings import PodTemplate
from modelyard.typed import AnyCase, Typed

When = Literal["before_deployed", "after_deployed"]
STAGE_PREFIX = "step_"


class Step(Typed):
    name: str
    when: Annotated[When, AnyCase] = "before_deployed"
    function: str | None = None
    """As `package.module:function`."""
    image: str | None = None
    command: list[str] = []
    pod_template: PodTemplate = Field(default={})
    timeout_seconds: float = Field(900, gt=0, le=7 * 24 * 3600)
    retries: int = Field(0, ge=0, le=100)

    @field_validator("name")
    @classmethod
    def _fit_a_task_id(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
            raise ValueError(f"{name[:60]!r} should be at most 40 letters, digits, '-' and '_'.")
        return name

    @model_validator(mode="after")
    def _function_or_image(self) -> Self:
        if self.function and (self.image or self.command or self.pod_template):
            raise ValueError(
                f"{self.name!r} has a function, and an image's settings too. Keep one of the two."
            )
        if not self.function and not (self.image and self.command):
            raise ValueError(f"{self.name!r} needs a function, or an image and a command.")
        return self

    @property
    def stage(self) -> str:
        """Its task's id."""
        return STAGE_PREFIX + self.name


def _with_unique_names(steps: list[Step]) -> list[Step]:
    names = [step.name for step in steps]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"two steps are named {repeated[0]}. Rename one.")
    return steps


Steps = Annotated[list[Step], AfterValidator(_with_unique_names)]
