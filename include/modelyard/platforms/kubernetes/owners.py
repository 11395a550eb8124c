"""The labels and annotations that say whose an object is."""

from modelyard.platforms.interface import Owner
from modelyard.platforms.kubernetes import Resource

INSTALLATION = "modelyard/installation"
ROLE = "modelyard/role"
TARGET = "modelyard/target"
SUBMISSION = "modelyard/submission"
# These two are annotations: a run's id holds colons and is often longer than a label may be.
DAG = "modelyard/dag"
RUN = "modelyard/run"


def owner_metadata(owner: Owner, role: str, target: str | None) -> Resource:
    labels = {
        "app.kubernetes.io/managed-by": "modelyard",
        INSTALLATION: owner.installation,
        ROLE: role,
        TARGET: target,
        SUBMISSION: owner.submission_id,
    }
    annotations = {DAG: owner.dag_id, RUN: owner.run_id}
    return {
        "labels": {key: value for key, value in labels.items() if value},
        "annotations": {key: value for key, value in annotations.items() if value},
    }


def label(resource: Resource, key: str) -> str | None:
    value: str | None = resource["metadata"].get("labels", {}).get(key)
    return value


def owner_of(resource: Resource) -> Owner:
    labels, annotations = resource["metadata"]["labels"], resource["metadata"].get("annotations", {})
    return Owner(labels[INSTALLATION], labels.get(SUBMISSION), annotations.get(DAG), annotations.get(RUN))


def selector(installation: str, *roles: str) -> str:
    return f"{INSTALLATION}={installation},{ROLE} in ({','.join(roles)})"
