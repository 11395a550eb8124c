"""The platform that the settings name."""

from collections.abc import Callable

from modelyard.connections import Connections
from modelyard.platforms.interface import Platform
from modelyard.settings.schema import Settings


def open_platform(
    settings: Settings, connections: Connections, installation_id: Callable[[], str]
) -> Platform:
    if settings.platform == "local":
        from modelyard.platforms.local.platform import LocalPlatform

        return LocalPlatform(settings, connections, installation_id)
    from modelyard.platforms.kubernetes.platform import KubernetesPlatform

    return KubernetesPlatform(settings, connections, installation_id)
