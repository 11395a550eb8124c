"""The application on a real port, for a browser, with a stand-in for what it asks of Airflow."""

import socket
import threading

import uvicorn

from modelyard.web.app import create_app
from tests.lifecycle.test_routes import RecordedRuns


class Server:
    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._app = create_app(lambda: "kim", lambda: None)
        self._app.state.load_installation = lambda: self.installation
        self._uvicorn = uvicorn.Server(uvicorn.Config(self._app, log_config=None, ws="none"))
        self._thread = threading.Thread(target=self._uvicorn.run, args=([self._listener],), daemon=True)

    def reset(self, installation):
        self.installation = installation
        self.runs = self._app.state.runs = RecordedRuns()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._uvicorn.should_exit = True
        self._thread.join()
        self._listener.close()
