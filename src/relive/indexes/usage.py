"""Counts of how much a buffer was sampled."""

from __future__ import annotations

from typing import Any

import numpy as np

from relive.engine.binding import Binding
from relive.engine.index import Index
from relive.engine.ring import WRITTEN
from relive.engine.store import Store
from relive.records.items import private_copy

CALLS, RETURNED, WAITS = range(3)  # words of `Usage.counts`
_UNSUMMED = (type(None), dict, list, str)  # as in the reports of a buffer on Ray


class Usage(Index):
    kind = "usage"
    follows_writes = False

    def declare(self) -> None:
        self.counts = self.array("counts", np.int64, [0, 0, 0]).data
        # The buffer's fused draws, by batch size. Here they last only as long as the layout.
        self.draws: dict[int, Any] = {}

    def cleared(self) -> None:
        if not self.ring.counters[WRITTEN]:
            self.counts[CALLS] = self.counts[RETURNED] = 0


def usage_in(store: Store, old: Binding | None) -> Binding:
    """A buffer's counts in `store`, which go on from its `old` ones."""
    if old is not None and old.store is store:
        return old
    saved: dict[str, Any] = {"kind": Usage.kind, "arrays": {}}
    if old is not None:
        saved = old.store.atomically(lambda: private_copy(old.store.indexes[old.name].snapshot()))
    with store.change():
        name = store.add_index(Usage, {})
        store.restore_index(name, saved)
    return Binding(store, name, idle=False)


def summed_stats(each: list[dict[str, Any]]) -> dict[str, Any]:
    """The `stats` of several buffers as one's, for the numbers that they all have."""
    keys = [key for key in each[0] if not any(isinstance(s.get(key), _UNSUMMED) for s in each)]
    total = {key: sum(stats[key] for stats in each) for key in keys if "per_insert" not in key}
    total |= {"initialized": True, "utilization": total["size"] / total["capacity"]}
    if "saving" in total:
        total["saving"] = total["bytes_plain"] / max(total["bytes_held"], 1)
    return total
