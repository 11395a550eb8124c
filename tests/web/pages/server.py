"""The application on a real port, for a browser, with a stand-in for what it asks of Airflow."""

import socket
import threading
from dataclasses import replace

import uvicorn
from fastapi import HTTPException

from modelyard.lifecycle.requests import OPERATE_DAG, SUBMIT_DAG
from modelyard.orchestration.intakes import Intake
from modelyard.submissions.status import WrongStatus
from modelyard.web.app import create_app
from tests.lifecycle.test_routes import RecordedRuns


class Dags(RecordedRuns):
    def __init__(self):
        super().__init__()
        self.paused, self.missing, self.intakes = set(), set(), {}

    def require(self, dag_id):
        if dag_id in self.paused | self.missing:
            raise WrongStatus(f"{dag_id} cannot run.")

    def is_paused(self, dag_id):
        return dag_id in self.paused

    def start(self, request):
        super().start(request)
        if request.run.dag_id == SUBMIT_DAG:
            self.intakes.setdefault(request.run.run_id, Intake(request.conf))

    def intake(self, run_id):
        return self.intakes.get(run_id)

    def end_intake(self, **outcome):
        """Of the newest run."""
        run_id = list(self.intakes)[-1]
        self.intakes[run_id] = replace(self.intakes[run_id], **outcome)


class Server:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.app = create_app(self._authorize, lambda: None, rights=self._rights)
        self.app.state.load_installation = lambda: self.installation
        self._uvicorn = uvicorn.Server(uvicorn.Config(self.app, log_config=None, ws="none"))
        self._thread = threading.Thread(target=self._uvicorn.run, args=([self._listener],), daemon=True)

    def reset(self, installation):
        self.installation = installation
        self.runs = self.app.state.runs = Dags()
        self.is_logged_in = True
        self.may_trigger = {SUBMIT_DAG, OPERATE_DAG}

    def _authorize(self):
        if not self.is_logged_in:
            raise HTTPException(401)
        return "kim"

    async def _rights(self):
        return self.may_trigger.__contains__

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._uvicorn.should_exit = True
        self._thread.join()
        self._listener.close()
