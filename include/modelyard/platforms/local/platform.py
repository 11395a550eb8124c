"""Jobs and services as processes on this machine."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

from modelyard.connections import Connections
from modelyard.errors import BadInput, ModelyardError
from modelyard.findings import Finding, Status
from modelyard.measure.evaluation.files import load_cases
from modelyard.measure.safety.conversations import load_conversations
from modelyard.platforms.interface import Jobs, Serving
from modelyard.settings.schema import Settings
from modelyard.submissions.schema import Submission

if TYPE_CHECKING:
    from modelyard.submissions.submissions import Pins

_INSTALL = "Install Modelyard with its `local` extra."


class LocalPlatform:
    is_local = True

    def __init__(
        self, settings: Settings, connections: Connections, installation_id: Callable[[], str]
    ) -> None:
        self._settings = settings
        self._connections = connections
        self._installation_id = installation_id

    @cached_property
    def services(self) -> Serving:
        from modelyard.platforms.local.services import Processes

        folder, token = (
            self._settings.home / "services" / self._installation_id(),
            self._settings.service_token,
        )
        return Processes(folder, self._connections, token.get_secret_value() if token else "")

    @cached_property
    def jobs(self) -> Jobs:
        from modelyard.platforms.local.jobs import ChildProcesses

        token = self._settings.service_token
        return ChildProcesses(
            self._connections, self._settings.allowed_roots, token.get_secret_value() if token else ""
        )

    def check_settings(self, targets: Sequence[str]) -> None:
        if not find_spec("torch"):
            raise ModelyardError(f"Serving on this machine needs torch. {_INSTALL}")
        if self._settings.evaluation.tasks and not find_spec("lm_eval"):
            raise BadInput(
                "evaluation.tasks needs lm-evaluation-harness. Install Modelyard with its `benchmarks` extra."
            )
        # Now rather than after the deployment. In a cluster the file may be on the workers alone.
        load_conversations(self._settings.family_friendly.conversations)
        if cases := self._settings.evaluation.cases:
            load_cases(cases)

    def check_model(self, submission: Submission, pins: "Pins") -> None:
        import psutil

        from modelyard.submissions.intake.sizing import require_cpu_room

        require_cpu_room(pins, submission.generation_params, psutil.virtual_memory().total, "this machine")

    def diagnose_software(self) -> Finding:
        if missing := [name for name in ("airflow", "torch", "transformers") if not find_spec(name)]:
            # A machine that only submits to another's Airflow needs none of them.
            status = Status.WARNING if self._settings.airflow_url else Status.FAILED
            return Finding(
                "packages", status, f"`modelyard run` and `up` need {', '.join(missing)}.", _INSTALL
            )
        return Finding("packages", Status.OK, "Airflow, torch and transformers are installed.")

    def diagnose_cluster(self) -> Iterator[Finding]:
        yield Finding("cluster", Status.SKIPPED, "The platform is local.")
