"""Publishes a shard's traffic reports through `ray.util.metrics`, from a background thread."""

from __future__ import annotations

import importlib
import math
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

Report = dict[str, Any]

OTHERS = "(others)"  # in place of a label: the callers that are not listed
MOST_TAGGED_WRITERS = 32  # in an actor's life, since Prometheus keeps a series for each
_PAUSE_SECONDS = 2

_TOTALS = {"calls": "Calls", "rows": "Rows", "bytes": "Bytes", "wait_seconds": "Seconds of waiting"}
_RATES = {"rows_per_second": "Rows a second", "bytes_per_second": "Bytes a second"}
_AGES = {
    "mean_seconds": "Mean seconds since the rows that were lately read were written",
    "max_seconds": "Most seconds since a row that was lately read was written",
    "mean_rows": "Mean number of rows written after those that were lately read",
    "unknown": "Share of the rows that were lately read whose age is unknown",
}


def publish(report: Callable[[], Report], tags: dict[str, str]) -> None:
    """Publish `report()` periodically, until its owner is freed. This never starts a cluster."""
    ray: Any = sys.modules.get("ray")
    if hasattr(ray, "__path__") and ray.is_initialized():  # the real package, not a test double
        publisher = Publisher(importlib.import_module("ray.util.metrics"), tags)
        arguments = publisher, weakref.WeakMethod(report)
        threading.Thread(target=_repeat, args=arguments, name="relive-metrics", daemon=True).start()


def _repeat(publisher: Publisher, method: weakref.WeakMethod[Callable[[], Report]]) -> None:
    while (report := method()) is not None:
        publisher.send(report())
        del report
        time.sleep(_PAUSE_SECONDS)


class Publisher:
    def __init__(self, metrics: Any, tags: dict[str, str]) -> None:
        def declare(kind: Any, prefix: str, texts: dict[str, str], *more: str) -> dict[str, Any]:
            return {
                key: kind(f"relive_{prefix}{key}", text, (*tags, *more)).set_default_tags(tags)
                for key, text in texts.items()
            }

        self._totals = declare(metrics.Counter, "", _TOTALS, "side")
        self._rates = declare(metrics.Gauge, "", _RATES, "side")
        self._writers = declare(metrics.Counter, "writer_", _TOTALS, "writer")
        self._ages = declare(metrics.Gauge, "sample_age_", _AGES)
        self._sent: dict[tuple[str, str, str], float] = {}
        self._tagged: set[str] = set()

    def send(self, report: Report) -> None:
        for side in ("written", "read"):
            self._count(self._totals, "side", side, report[side])
            for key, gauge in self._rates.items():
                gauge.set(report[side][key], {"side": side})
        for key, gauge in self._ages.items():
            value = (report["sample_age"] or {}).get(key)
            gauge.set(math.nan if value is None else value)  # or the gauge keeps its old value
        writers, tagged = report["writers"], self._tagged
        if room := MOST_TAGGED_WRITERS - len(tagged):
            new = writers.keys() - tagged - {OTHERS}
            tagged.update(sorted(new, key=lambda label: -writers[label]["rows"])[:room])
        for label in tagged & writers.keys():
            self._count(self._writers, "writer", label, writers[label])
        if writers.keys() - tagged:
            rest = {
                key: report["written"][key]
                - sum(self._sent.get((key, "writer", label), 0) for label in tagged)
                for key in _TOTALS
            }
            self._count(self._writers, "writer", OTHERS, rest)

    def _count(self, counters: dict[str, Any], tag: str, label: str, totals: Report) -> None:
        for key, counter in counters.items():
            if (gain := totals[key] - self._sent.get((key, tag, label), 0)) > 0:
                counter.inc(gain, {tag: label})
                self._sent[key, tag, label] = totals[key]
