"""Jobs as pods and services as InferenceServices. The cluster's client is imported when first used."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from modelyard.errors import BadInput
from modelyard.findings import Finding, Status
from modelyard.platforms.interface import Jobs, Platform, Serving
from modelyard.platforms.kubernetes.images import (
    benchmarks_image,
    gateway_image,
    quantizer_image,
    serving_image,
    sidecar_image,
)


class KubernetesPlatform(Platform):
    is_local = False

    @cached_property
    def services(self) -> Serving:
        from modelyard.platforms.kubernetes.kserve import KServe

        client, headers = self.connections.kubernetes, self.connections.service_headers
        return KServe(client, self.settings, self.installation_id(), headers, self.connections.store)

    @cached_property
    def jobs(self) -> Jobs:
        from modelyard.platforms.kubernetes.api import Api
        from modelyard.platforms.kubernetes.pods import Pods

        api = Api(self.connections.kubernetes, self.settings.kubernetes.namespace)
        return Pods(api, self.installation_id(), self.settings.pools)

    def check_settings(self, targets: Sequence[str]) -> None:
        if not (url := self.settings.artifacts_url).startswith("s3://"):
            raise BadInput(f"Pods cannot write to {url}. Set artifacts_url to an s3:// prefix.")
        # KServe ends the prefix at ? or #, and would download all that starts so. Kubernetes reads $$ as $.
        if found := re.search(r"[?#]|\$\$", url):
            raise BadInput(
                f"KServe cannot download from {url}. Choose an artifacts_url without {found[0]!r}."
            )
        for target in targets:
            self._images(target)

    def diagnose_folder(self, name: str, setting: str, folder: str) -> Finding:
        remedy = f"Set {setting} to an s3:// prefix."
        return Finding(name, Status.FAILED, f"Pods cannot reach the folder {folder}.", remedy)

    def diagnose_sqlite(self, database: str) -> Finding:
        detail = f"{database} is a file, which Airflow's other machines and the gateway cannot see."
        return Finding("database", Status.WARNING, detail, "Set MODELYARD_DATABASE_URL to a PostgreSQL URL.")

    def diagnose_cluster(self) -> Iterator[Finding]:
        from modelyard.platforms.kubernetes.checks import check_cluster, check_step_pools

        yield from check_step_pools(self.settings)
        yield from check_cluster(self.connections.kubernetes, self.settings)

    def _images(self, target: str) -> set[str]:
        kubernetes, pool = self.settings.kubernetes, self.settings.pool(target)
        images = {quantizer_image(kubernetes, pool), serving_image(kubernetes, pool)}
        if kubernetes.profile_in_pod:
            images.add(gateway_image(kubernetes))
        if self.settings.evaluation.tasks:
            images.add(benchmarks_image(kubernetes))
        if any(step.image for step in self.settings.steps):
            images.add(sidecar_image(kubernetes))
        return images

    def diagnose_software(self) -> Finding:
        images, unnamed = set(), []
        for target in self.settings.pools:
            try:
                images |= self._images(target)
            except BadInput:
                unnamed.append(target)
        if unnamed:
            status = Status.FAILED if set(unnamed) & set(self.settings.default_targets) else Status.WARNING
            remedy = (
                "Build and push the images as docs/kubernetes.md says, then set kubernetes.image_registry."
            )
            return Finding("images", status, f"No image is named for {', '.join(unnamed)}.", remedy)
        return Finding("images", Status.OK, f"Named, but not pulled: {', '.join(sorted(images))}.")
