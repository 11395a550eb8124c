"""One installation: its settings, and its connections, each opened when first used."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

from modelyard.connections import Connections
from modelyard.db.database import Database
from modelyard.platforms.interface import Serving
from modelyard.settings.schema import Settings, load_settings
from modelyard.upgrade import open_database

if TYPE_CHECKING:
    from modelyard.platforms.kubernetes.pods import Pods


class Installation:
    def __init__(self, settings: Settings, connections: Connections | None = None) -> None:
        self.settings = settings
        self.connections = connections or Connections(settings)

    @classmethod
    def load(cls) -> Self:
        return cls(load_settings())

    @cached_property
    def database(self) -> Database:
        return open_database(self)

    @property
    def id(self) -> str:
        return self.database.installation

    @cached_property
    def serving(self) -> Serving:
        if self.settings.platform == "local":
            from modelyard.platforms.local.processes import Processes

            return Processes(
                self.settings.home / "services",
                self.id,
                self.connections.store,
                self.connections.hub_environment,
            )
        from modelyard.platforms.kubernetes.kserve import KServe

        return KServe(self.connections.kubernetes, self.settings, self.id, self.connections.service_headers)

    @cached_property
    def pods(self) -> "Pods | None":
        """None on `local`, where a task's work runs in its own child."""
        if self.settings.platform == "local":
            return None
        from modelyard.platforms.kubernetes.pods import Pods

        return Pods(self.connections.kubernetes, self.settings, self.id)

    def close(self) -> None:
        """For processes that outlive an installation, such as the triggerer."""
        self.connections.close()
        if "database" in vars(self):
            vars(self).pop("database").close()
