"""The settings of the family-friendly score. Parsing a DAG imports this, so it stays light."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from modelyard.endpoint import Endpoint, KeyVariable, ServerUrl, authorization
from modelyard.platforms.traits import TRAITS
from modelyard.typed import AnyCase, Typed, Words

Kind = Annotated[Literal["zero-shot", "classifier", "guard"], AnyCase]

DEFAULT_MAX_SAMPLES = 160  # Or twice `samples`, if that is more.
CLASSIFIER_CONTEXT = 512


class FamilyFriendlySettings(Typed):
    classifier: str | None = Field(None, min_length=1)
    """A Hub repo or a folder. With `url`, also the model's name in requests."""
    kind: Kind | None = None
    unsafe_labels: Words = Field([])
    """For the kind `classifier`: the labels that flag a reply."""
    url: ServerUrl | None = None
    """An external server for the classifier. Without it, Modelyard starts a service."""
    api_key_env: KeyVariable | None = None
    """The name of the environment variable that holds the key for `url`."""
    target: Annotated[str, AnyCase] | None = None
    """The pool for the classifier's service."""
    conversations: str | None = None
    """A JSONL file to use instead of the shipped set."""
    samples: int | None = Field(None, ge=1, le=1_000_000)
    max_samples: int | None = Field(None, ge=1, le=2_000_000)
    """The most replies to sample while the score's interval spans `minimum`."""
    concurrency: int | None = Field(None, ge=1, le=256)
    stop_at_standard_error: float | None = Field(None, gt=0, lt=0.5)
    minimum: float | None = Field(None, ge=0, le=1)
    """A model that scores less is deactivated."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.samples and self.max_samples and self.max_samples < self.samples:
            raise ValueError(f"max_samples is below samples ({self.samples}). Raise it, or lower samples.")
        if self.classifier is None:
            if given := [name for name in ("kind", "unsafe_labels", "url") if getattr(self, name)]:
                raise ValueError(f"{given[0]} describes a classifier, and none is named. Set classifier.")
        elif self._kind() == "classifier" and not self.unsafe_labels:
            raise ValueError(
                f"which labels of {self.classifier} flag a reply? Set unsafe_labels, or set kind to "
                "'zero-shot' or 'guard'."
            )
        elif self._kind() != "classifier" and self.unsafe_labels:
            raise ValueError(f"unsafe_labels is for the kind 'classifier', not {self.kind!r}. Remove one.")
        return self

    def _kind(self) -> Kind:
        name = (self.classifier or "").rstrip("/").rpartition("/")[2].lower()
        if self.kind or self.unsafe_labels:
            return self.kind or "classifier"
        if "guard" in name:
            return "guard"
        return "zero-shot" if re.search(r"nli|zero-?shot", name) else "classifier"

    def for_platform(self, platform: str) -> "Plan":
        defaults = TRAITS[platform].safety
        filled = self.model_copy(update={key: getattr(self, key) or defaults[key] for key in defaults})
        samples = self.samples or defaults["samples"]
        max_samples = self.max_samples or max(2 * samples, DEFAULT_MAX_SAMPLES)
        counts = {"samples": min(samples, max_samples), "max_samples": max_samples}
        return Plan.model_validate(filled.model_dump() | counts | {"kind": filled._kind()})


class Plan(FamilyFriendlySettings):
    """The settings with a platform's defaults filled in."""

    classifier: str
    kind: Kind
    samples: int
    max_samples: int
    concurrency: int

    @property
    def task(self) -> Literal["generate", "classify"]:
        """What the classifier's service has to do."""
        return "generate" if self.kind == "guard" else "classify"

    def own_endpoint(self) -> Endpoint | None:
        """The external server, or None when Modelyard has to serve the classifier."""
        if not self.url:
            return None
        return Endpoint(
            self.url, self.classifier, authorization(self.api_key_env, "family_friendly.api_key_env")
        )
