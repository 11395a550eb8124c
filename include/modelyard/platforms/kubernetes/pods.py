"""The quantize and profile pods of an installation, as the reaper sees them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from kubernetes.client import ApiClient

from modelyard.platforms.interface import Owner
from modelyard.platforms.kubernetes.api import Api
from modelyard.platforms.kubernetes.jobs import JobRole
from modelyard.platforms.kubernetes.owners import owner_of, selector

if TYPE_CHECKING:
    from modelyard.settings.schema import Settings


@dataclass(frozen=True)
class OwnedPod:
    name: str
    owner: Owner


class Pods:
    def __init__(self, client: ApiClient, settings: "Settings", installation: str) -> None:
        self._api = Api(client, settings.kubernetes.namespace)
        # By role too: a service's pods have its labels, and go when it does.
        self._selector = selector(installation, *JobRole)

    def list(self) -> list[OwnedPod]:
        return [OwnedPod(pod["metadata"]["name"], owner_of(pod)) for pod in self._api.pods(self._selector)]

    def delete(self, name: str) -> None:
        self._api.delete_pod(name)
