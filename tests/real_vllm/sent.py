"""All that Modelyard hands to vLLM: each kind of rendered container, and each kind of request."""

import asyncio
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from modelyard.chat.conversation import Conversation, Message
from modelyard.chat.path import Chat
from modelyard.chat.rewards import ClassifierReward
from modelyard.chat.sampling import Sample
from modelyard.chat.tokenizer import load_tokenizer
from modelyard.endpoint import Endpoint
from modelyard.measure.benchmarks.harness import run_harness
from modelyard.measure.benchmarks.job import Job
from modelyard.measure.evaluation.settings import EvaluationSettings
from modelyard.measure.profiling.settings import Sweep, Workload
from modelyard.measure.profiling.sweep import run_sweep
from modelyard.measure.replies.perplexity import perplexity
from modelyard.measure.safety.classifiers import Classifier
from modelyard.measure.safety.guards import GuardJudge
from modelyard.platforms.interface import AdapterRoom, Role
from modelyard.submissions.schema import GenerationParams
from quantizer.adapters.sharing import SLOT_RANKS
from tests.platforms.kubernetes.builders import container, service, settings
from tests.support.harness_tasks import write_tasks
from tests.support.models import tiny_model

HELLO = Conversation(chat_history=[Message(sender="User", message="Hello")])


def containers():
    optional = settings({"a100": {"stream_weights": True, "compile_cache_claim": "cache"}})
    scorer = {"role": Role.SCORER, "model": "org/scorer", "revision": "0" * 40}
    services = {
        "live": service(),
        "on AMD": service("mi300x"),
        "profiler": service(role=Role.PROFILER),
        "streamed": service(given=optional),
        "experts and a tower": service(gpu_count=4, expert_groups=6, has_tower=True),
        "classifier": service(task="classify", **scorer),
        "guard": service(**scorer),
    }
    for rank in (0, *SLOT_RANKS):
        services[f"shared at rank {rank}"] = service(room=AdapterRoom(8, rank, 1), catalog="s3://models/c")
    return {name: container(each) for name, each in services.items()}


def requests(root):
    """The path and the body of each sender's first request."""
    found = {}
    with _recording() as (endpoint, received):
        for name, send in _senders(root, endpoint).items():
            received.clear()
            try:
                if asyncio.iscoroutine(sending := send()):
                    asyncio.run(sending)
            except Exception:  # Each has its own error for the refusal.
                if not received:
                    raise
            found[name] = received[0]
    return found


def _senders(root, endpoint):
    folder = tiny_model(root / "model")
    tokenizer, tasks = load_tokenizer(folder), write_tasks(root / "tasks", root / "cache")
    workload = Workload(sampling=GenerationParams().sampling)

    def chat(**params):
        return Chat(endpoint, tokenizer, GenerationParams(**params), "tokenizer")

    async def stream():
        await (await chat().sampler(HELLO)).stream(print)

    def harness(task):
        chosen = EvaluationSettings(tasks=[task], task_folder=str(tasks), limit=1)
        run_harness(
            Job(url=endpoint.url, model="m", tokenizer=str(folder), context_length=512, settings=chosen)
        )

    return {
        "chat": lambda: chat(stopping_words=list("abcdefgh")).reply(HELLO, seed=1),
        "chat at the lower limits": lambda: chat(**_limits("ge")).reply(HELLO),
        "chat at the upper limits": lambda: chat(**_limits("le")).reply(HELLO),
        "chat that is nearly greedy": lambda: chat(temperature=1e-6).reply(HELLO),
        "streamed chat": stream,
        "profiler": lambda: run_sweep(endpoint, tokenizer, workload, Sweep()),
        "perplexity": lambda: perplexity(endpoint, tokenizer, 512),
        "reward": lambda: ClassifierReward(endpoint).score(HELLO, [Sample("Hi", "stop", [], "", False)]),
        "classifier": lambda: Classifier(endpoint, tokenizer, {}).logits([[5, 6]]),
        "guard": lambda: GuardJudge(endpoint, tokenizer).flag(HELLO, "Hi"),
        "guard or judge over the chat API": lambda: GuardJudge(endpoint, None).flag(HELLO, "Hi"),
        "benchmarks that score": lambda: harness("likelihood"),
        "benchmarks that write": lambda: harness("writing"),
    }


def _limits(side):
    """The least or the most that a submission may ask for."""
    return {
        name: getattr(bound, side)
        for name, field in GenerationParams.model_fields.items()
        for bound in field.metadata
        if hasattr(bound, side) and name != "max_input_tokens"
    }


@contextlib.contextmanager
def _recording():
    received = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
            self.send_error(400)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Endpoint(f"http://127.0.0.1:{server.server_port}", "m"), received
        finally:
            server.shutdown()
