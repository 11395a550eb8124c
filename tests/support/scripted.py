"""A model's server that says what a test tells it to, and refuses what vLLM refuses."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from modelyard.endpoint import Endpoint


@dataclass
class Scripted:
    answer: object
    """Takes the request's body. Returns JSON, bytes, or a status and either."""
    endpoint: Endpoint = None
    bodies: list = field(default_factory=list)
    paths: list = field(default_factory=list)
    headers: list = field(default_factory=list)


def refusal(status, message):
    return status, {"error": {"message": message}}


def completion(*choices):
    """Each choice is its text, or its text and the log-probability of each of its words."""
    rows = []
    for choice in choices:
        text, logprobs = choice if isinstance(choice, tuple) else (choice, [-1.0])
        offsets = [0, *(place for place, letter in enumerate(text) if letter == " " and place)]
        columns = {"token_logprobs": logprobs, "text_offset": offsets[: len(logprobs)]}
        rows.append({"index": len(rows), "text": text, "finish_reason": "length", "logprobs": columns})
    used = sum(len(row["logprobs"]["token_logprobs"]) for row in rows)
    return {"choices": rows, "usage": {"completion_tokens": used}}


def saying(text):
    return lambda body: completion(*[text] * body.get("n", 1))


def language_model(text, prompt_logprob=-1.0):
    """Says `text`, and gives every token of an echoed prompt the same log-probability."""

    def answer(body):
        if body.get("echo"):
            return completion((text, [None, *[prompt_logprob] * len(body["prompt"])]))
        return saying(text)(body)

    return answer


def classification(rows):
    return {"data": [{"index": index, "probs": row} for index, row in enumerate(rows)]}


@contextlib.contextmanager
def scripted(answer):
    script = Scripted(answer)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            script.bodies.append(body)
            script.paths.append(self.path)
            script.headers.append(self.headers)
            if len(body.get("stop", [])) > 4:
                result = refusal(400, "Too many stop strings")
            elif body.get("temperature") == 0 and body.get("n", 1) > 1:
                result = refusal(400, "n must be 1 when using greedy sampling")
            else:
                result = script.answer(body)
            status, content = result if isinstance(result, tuple) else (200, result)
            with contextlib.suppress(ConnectionError):
                self.send_response(status)
                self.end_headers()
                self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        script.endpoint = Endpoint(f"http://127.0.0.1:{server.server_port}", "scripted")
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield script
        finally:
            server.shutdown()
