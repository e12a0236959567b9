"""What Prometheus is told."""

from collections import Counter as Tally
from collections.abc import Callable, Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

MOST_LABELS = 200


class Metrics:
    def __init__(self, current: Callable[[], Any]) -> None:
        self._current, self._registry, self._labels = current, CollectorRegistry(), set[str]()
        own: dict[str, Any] = {"namespace": "transferkit", "registry": self._registry}
        ProcessCollector(registry=self._registry)
        self.requests = Counter("requests", "Requests to /predict, by status.", ["status"], **own)
        self.seconds = Histogram("request_seconds", "From a request's arrival to its answer.", **own)
        self.waiting = Gauge("requests_in_progress", "Requests that have been let in and not yet answered.", **own)
        self.switches = Counter("model_switches", "Switches and rollbacks.", **own)
        self._predictions = Counter("predictions", "Answers, by label.", ["label"], **own)
        self._batch = Histogram("batch_size", "Inputs that ran together.", buckets=[2**n for n in range(9)], **own)
        self._busy = Counter("model_seconds", "Time spent in the model.", **own)
        self._novelty = Histogram(
            "novelty", "Distance from the training examples.", buckets=[0.5, 0.75, 1, 1.25, 1.5, 2], **own
        )
        self._model = Gauge("model", "1 for the model that is serving.", ["model"], **own)
        self._drifted = Gauge("drifted", "1 if the latest inputs have drifted.", **own)

    def count_batch(self, rows: Sequence[dict[str, Any]], seconds: float) -> None:
        self._batch.observe(len(rows))
        self._busy.inc(seconds)
        # Each label is a series of its own, and numbers or sets of labels would make them without end.
        for label, count in Tally(
            row.get("label") if isinstance(row.get("label"), str) else "" for row in rows
        ).items():
            self._labels |= {str(label)} if len(self._labels) < MOST_LABELS else set()
            self._predictions.labels(label if label in self._labels else "").inc(count)
        for row in (row for row in rows if row.get("novelty") is not None):
            self._novelty.observe(row["novelty"])

    def text(self) -> bytes:
        served = self._current()
        self._model.clear()
        self._model.labels(served.name).set(1)
        self._drifted.set(served.drift().drifted)
        return generate_latest(self._registry)
