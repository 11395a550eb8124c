"""How Modelyard reaches a cluster, and what it puts there."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field, field_validator

from modelyard import __version__
from modelyard.typed import NumberAsText, Typed

MAIN_CONTAINER = "main"
# KServe fits `<name>-predictor-<namespace>` into a DNS label, and a name has up to 32 characters.
NAMESPACE_LENGTH = 20


def _check_template(template: dict[str, Any]) -> dict[str, Any]:
    parts = {key: value for key, value in template.items() if key not in ("apiVersion", "kind")}
    for key, value in parts.items():
        if key not in ("metadata", "spec") or not isinstance(value, dict):
            raise ValueError(f"should be part of a Pod, with the tables metadata and spec. Fix {key!r}.")
    if set(parts.get("metadata", {})) - {"labels", "annotations"}:
        raise ValueError("metadata takes labels and annotations alone. Remove the rest.")
    containers = parts.get("spec", {}).get("containers", [])
    if not isinstance(containers, list) or any(
        not isinstance(container, dict) or container.get("name") != MAIN_CONTAINER for container in containers
    ):
        raise ValueError(
            f"spec.containers should list one container, named {MAIN_CONTAINER!r}, which stands for ours. "
            "A sidecar goes in spec.initContainers, with restartPolicy Always."
        )
    return parts


PodTemplate = Annotated[dict[str, Any], AfterValidator(_check_template)]
"""Part of a Pod, laid over every pod and InferenceService: see `modelyard.platforms.kubernetes.templates`."""


class KubernetesSettings(Typed):
    namespace: str = "modelyard"
    conn_id: str = "kubernetes_default"

    image_registry: str = ""
    """Where the team pushed Modelyard's own images, such as `registry.example.com/ml`."""
    image_tag: Annotated[str, NumberAsText] = __version__
    sidecar_image: str = ""
    """Hands a step its files, and needs only a shell. If empty, our gateway's."""
    pod_template: PodTemplate = Field(default={})

    job_service_account: str = "modelyard-job"
    """Of the quantize and profile pods."""
    serving_service_account: str = "modelyard-serving"
    """KServe downloads artifacts with the secrets that this account lists, or with its cloud role."""
    hub_secret: str = "modelyard-hub"
    """Holds HF_TOKEN. It need not exist."""
    s3_secret: str = "modelyard-s3"
    """Its keys become variables of the quantize and profile pods. It need not exist."""

    external_url: bool = False
    """Call services through KServe's ingress, for workers outside the cluster."""
    auth_conn_id: str | None = None
    """The connection that holds the header which that ingress asks for."""
    profile_in_pod: bool = Field(default_factory=lambda given: given.get("external_url", False))
    """From outside the cluster, a profile would measure the network and the ingress too."""

    schedule_timeout_seconds: int = Field(900, ge=1)
    """How long a quantize or profile pod may wait for a node, and then again for its image."""
    quantize_deadline_seconds: int | None = Field(None, ge=1)
    """Unless set, it follows the source's size."""

    @field_validator("namespace")
    @classmethod
    def _fit_kserves_host_names(cls, name: str) -> str:
        if len(name) > NAMESPACE_LENGTH or not re.fullmatch(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?", name):
            raise ValueError(
                f"should be at most {NAMESPACE_LENGTH} characters of a-z, 0-9 and '-', "
                "or KServe's host names will not be valid."
            )
        return name
