"""Start runs in the Airflow whose API server hosts our routes.

Why internal: the REST API would need the server to know its own address, and to log in to itself.
"""

from airflow.api.common.trigger_dag import trigger_dag
from airflow.exceptions import DagRunAlreadyExists
from airflow.models import DagModel, DagRun
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from airflow.utils.types import DagRunTriggeredByType
from sqlalchemy import select

from modelyard.actor import current_actor
from modelyard.errors import ModelyardError
from modelyard.lifecycle.operations import RunRequest
from modelyard.lifecycle.requests import SUBMIT_DAG
from modelyard.orchestration.intakes import Intake
from modelyard.submissions.status import WrongStatus
from modelyard.submissions.submissions import Run


class AirflowRuns:
    def require(self, dag_id: str) -> None:
        with create_session(scoped=False) as session:
            if (dag := session.get(DagModel, dag_id)) is None or dag.is_stale:
                raise WrongStatus(f"This Airflow has no DAG {dag_id}. Look at its import errors.")
            if dag.is_paused:
                raise WrongStatus(f"{dag_id} is paused. Unpause it, and ask again.")

    def is_paused(self, dag_id: str) -> bool:
        with create_session(scoped=False) as session:
            return bool(session.scalar(select(DagModel.is_paused).filter_by(dag_id=dag_id)))

    def under_way(self, request: RunRequest) -> Run | None:
        query = select(DagRun.run_id).where(
            DagRun.dag_id == request.run.dag_id,
            DagRun.run_id.startswith(request.work, autoescape=True),
            DagRun.state.in_(["queued", "running"]),
        )
        with create_session(scoped=False) as session:
            run_id = session.scalar(query.limit(1))
        return Run(request.run.dag_id, run_id) if run_id else None

    def knows(self, run: Run) -> bool:
        query = select(DagRun.id).filter_by(dag_id=run.dag_id, run_id=run.run_id)
        with create_session(scoped=False) as session:
            return session.scalar(query) is not None

    def intake(self, run_id: str) -> Intake | None:
        of_run = {"dag_id": SUBMIT_DAG, "run_id": run_id}
        with create_session(scoped=False) as session:
            # The state first, so that a run which has ended has all of its XComs.
            if not (run := session.execute(select(DagRun.conf, DagRun.state).filter_by(**of_run)).first()):
                return None
            xcoms = select(XComModel.key, XComModel.value).filter_by(task_id="intake", **of_run)
            values = {row.key: XComModel.deserialize_value(row) for row in session.execute(xcoms)}
        return Intake(
            run.conf or {}, values.get("return_value"), values.get("rejection"), run.state == "failed"
        )

    def start(self, request: RunRequest) -> None:
        run = request.run
        try:
            trigger_dag(
                run.dag_id,
                run_id=run.run_id,
                conf=request.conf,
                triggered_by=DagRunTriggeredByType.REST_API,
                triggering_user_name=current_actor(),
            )
        except DagRunAlreadyExists:
            return
        except Exception as error:
            raise ModelyardError(f"Airflow did not start {run.dag_id}: {error}") from error
