"""Jobs as pods and services as InferenceServices. The cluster's client is imported when first used."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from modelyard.connections import Connections
from modelyard.errors import BadInput
from modelyard.findings import Finding, Status
from modelyard.platforms.interface import Jobs, Serving
from modelyard.platforms.kubernetes.images import (
    benchmarks_image,
    gateway_image,
    quantizer_image,
    serving_image,
    sidecar_image,
)
from modelyard.settings.schema import Settings


class KubernetesPlatform:
    is_local = False

    def __init__(
        self, settings: Settings, connections: Connections, installation_id: Callable[[], str]
    ) -> None:
        self._settings = settings
        self._connections = connections
        self._installation_id = installation_id

    @cached_property
    def services(self) -> Serving:
        from modelyard.platforms.kubernetes.kserve import KServe

        client, headers = self._connections.kubernetes, self._connections.service_headers
        return KServe(client, self._settings, self._installation_id(), headers)

    @cached_property
    def jobs(self) -> Jobs:
        from modelyard.platforms.kubernetes.api import Api
        from modelyard.platforms.kubernetes.pods import Pods

        return Pods(
            Api(self._connections.kubernetes, self._settings.kubernetes.namespace), self._installation_id()
        )

    def check_settings(self, targets: Sequence[str]) -> None:
        if not (url := self._settings.artifacts_url).startswith("s3://"):
            raise BadInput(f"Pods cannot write to {url}. Set artifacts_url to an s3:// prefix.")
        for target in targets:
            self._images(target)

    def check_model(self, submission: object, pins: object) -> None:
        """Each pool's own size decides, and sizing has checked that."""

    def diagnose_cluster(self) -> Iterator[Finding]:
        from modelyard.platforms.kubernetes.checks import check_cluster

        yield from check_cluster(self._connections.kubernetes, self._settings)

    def _images(self, target: str) -> set[str]:
        kubernetes, pool = self._settings.kubernetes, self._settings.pool(target)
        images = {quantizer_image(kubernetes, pool), serving_image(kubernetes, pool)}
        if kubernetes.profile_in_pod:
            images.add(gateway_image(kubernetes))
        if self._settings.evaluation.tasks:
            images.add(benchmarks_image(kubernetes))
        if any(step.image for step in self._settings.steps):
            images.add(sidecar_image(kubernetes))
        return images

    def diagnose_software(self) -> Finding:
        images, unnamed = set(), []
        for target in self._settings.pools:
            try:
                images |= self._images(target)
            except BadInput:
                unnamed.append(target)
        if unnamed:
            status = Status.FAILED if set(unnamed) & set(self._settings.default_targets) else Status.WARNING
            remedy = (
                "Build and push the images as docs/kubernetes.md says, then set kubernetes.image_registry."
            )
            return Finding("images", status, f"No image is named for {', '.join(unnamed)}.", remedy)
        return Finding("images", Status.OK, f"Named, but not pulled: {', '.join(sorted(images))}.")
