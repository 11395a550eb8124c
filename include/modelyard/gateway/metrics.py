"""The Prometheus series. Workers keep theirs in files of one folder, and whichever is scraped adds them up."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from modelyard.gateway.model import Model
from modelyard.gateway.polling import PolledRoutes
from modelyard.gateway.visits import Visit

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_PREFIX = "modelyard_gateway_"
_BY = ("submission", "name", "key")
_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 3, 5, 10, 20, 60, 180)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(_PREFIX + name, about, (*_BY, *labels), registry=registry)

        def histogram(name: str, about: str) -> Histogram:
            return Histogram(_PREFIX + name, about, _BY, buckets=_SECONDS, registry=registry)

        def highest(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(_PREFIX + name, about, labels, registry=registry, multiprocess_mode="livemax")

        def total(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(_PREFIX + name, about, labels, registry=registry, multiprocess_mode="livesum")

        # Cached, since `labels` takes longer than the counting.
        self._requests = functools.cache(counter("requests", "Requests that have ended.", "outcome").labels)
        self._tokens = functools.cache(counter("tokens", "Tokens read and written.", "direction").labels)
        self._fallbacks = functools.cache(counter("fallbacks", "Requests that went to this fallback.").labels)
        self._seconds = functools.cache(histogram("request_seconds", "Latency of good replies.").labels)
        self._first = functools.cache(
            histogram("first_token_seconds", "Until the first text was sent.").labels
        )
        self._queue = total("queue", "Requests under way or queued.", "submission")
        self._queue_limit = total("queue_limit", "The most that a model may have under way or queued.")
        self._down = highest("model_down", "1 while the model cannot be reached.", "submission")
        self._age = highest("routes_age_seconds", "Since the routes were checked with the database.")
        self._stale = highest("routes_stale", "1 while the source cannot be read.", "source")
        self._shown: set[str] = set()

    def add(self, visit: Visit) -> None:
        labels = (visit.submission, visit.name, visit.key)
        self._requests(*labels, visit.outcome).inc()
        if visit.input_tokens:
            self._tokens(*labels, "input").inc(visit.input_tokens)
            self._tokens(*labels, "output").inc(visit.output_tokens)
        if visit.fallback_from:
            self._fallbacks(*labels).inc()
        if visit.outcome == "ok" and visit.submission:
            self._seconds(*labels).observe(visit.seconds)
            self._first(*labels).observe(visit.first_text_seconds or visit.seconds)

    def update(self, routes: PolledRoutes, models: Iterable[Model], max_requests: int) -> None:
        self._age.set(routes.age)
        self._queue_limit.set(max_requests)
        self._stale.labels("database").set(routes.is_stale)
        by_id = {model.id: model for model in models}
        self._stale.labels("storage").set(any(model.load_error for model in by_id.values()))
        for submission_id in self._shown.union(by_id):  # A series cannot be taken out of a worker's file.
            model = by_id.get(submission_id)
            self._queue.labels(submission_id).set(model.under_way if model else 0)
            self._down.labels(submission_id).set(bool(model and model.outage))
        self._shown = set(by_id)

    def render(self) -> bytes:
        if not (folder := os.environ.get(FOLDER_VARIABLE)):
            return generate_latest(self._registry)
        for pid in {int(path.stem.rpartition("_")[2]) for path in Path(folder).glob("gauge_live*.db")}:
            if not psutil.pid_exists(pid):
                multiprocess.mark_process_dead(pid)
        multiprocess.MultiProcessCollector(registry := CollectorRegistry())
        return generate_latest(registry)
