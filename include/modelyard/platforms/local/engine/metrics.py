"""Request counters for `/metrics`, under vLLM's names. As in vLLM, each choice or input counts as a request."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Metrics:
    def __init__(self, model_name: str) -> None:
        self._labels = f'engine="0",model_name={json.dumps(model_name, ensure_ascii=False)}'
        self._started = time.time()
        self._running = 0
        self._finished = Counter(stop=0, length=0, abort=0)

    @contextmanager
    def counting(self, requests: int) -> Iterator[list[str]]:
        """Append each finish reason to the list. Requests that get none count as aborted."""
        reasons: list[str] = []
        self._running += requests
        try:
            yield reasons
        finally:
            self._running -= requests
            self._finished.update(reasons + ["abort"] * (requests - len(reasons)))

    def render(self) -> str:
        """In Prometheus' text format."""
        lines = [
            "# TYPE process_start_time_seconds gauge",
            f"process_start_time_seconds {self._started}",
            "# TYPE vllm:num_requests_running gauge",
            f"vllm:num_requests_running{{{self._labels}}} {self._running}",
            "# TYPE vllm:request_success_total counter",
        ]
        for reason, count in self._finished.items():
            lines.append(f'vllm:request_success_total{{{self._labels},finished_reason="{reason}"}} {count}')
        return "\n".join(lines) + "\n"
