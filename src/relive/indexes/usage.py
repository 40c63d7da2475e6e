"""Counts of how much a buffer was sampled."""

from __future__ import annotations

from typing import Any

import numpy as np

from relive.engine.index import Index
from relive.engine.ring import WRITTEN

CALLS, RETURNED, WAITS = range(3)  # words of `Usage.counts`


class Usage(Index):
    kind = "usage"
    follows_writes = False

    def declare(self) -> None:
        self.counts = self.array("counts", np.int64, [0, 0, 0]).data

    def cleared(self) -> None:
        if not self.ring.counters[WRITTEN]:
            self.counts[CALLS] = self.counts[RETURNED] = 0


def summed_stats(each: list[dict[str, Any]]) -> dict[str, Any]:
    """The `stats` of several buffers as one's, for the keys that they all have."""
    keys = [key for key in each[0] if all(stats.get(key) is not None for stats in each)]
    total = {key: sum(stats[key] for stats in each) for key in keys if "per_insert" not in key}
    total |= {"initialized": True, "utilization": total["size"] / total["capacity"]}
    if "saving" in total:
        total["saving"] = total["bytes_plain"] / max(total["bytes_held"], 1)
    return total
