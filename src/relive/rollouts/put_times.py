"""When rollouts were put, which orders those of different shards."""

from __future__ import annotations

import numpy as np

from relive.indexes.ledger import ID_HASH, Integers, Ledger

UNKNOWN_BELOW = 2**53  # no time is so small, and no serial so large


class PutTimes:
    """Nanoseconds by the writers' clocks, for the serials in the ledger's history.

    They rise with the serials, whatever the clocks do. Where a time is not known, the serial stands
    for it, and so counts as older than any.
    """

    def __init__(self, ledger: Ledger, saved: object = None) -> None:
        self.ring = np.zeros(len(ledger.history), np.int64)
        self._latest = ledger.native.arrived()
        if saved is not None:
            self.ring[:] = np.asarray(saved)

    def note(self, ledger: Ledger, ids: Integers, times: Integers) -> int:
        """Held. Stamp what has arrived of a put with these hashed ids. Returns how many had."""
        size, first, self._latest = len(self.ring), self._latest + 1, ledger.native.arrived()
        places = np.arange(first, self._latest + 1) % size
        if len(places) != len(ids):  # some were duplicates, or have yet to find room
            known = dict(zip(ids[::-1].tolist(), times[::-1].tolist(), strict=True))
            times = np.array([known.get(n, 0) for n in ledger.history[places, ID_HASH].tolist()])
        if len(places):
            self.ring[places] = np.maximum.accumulate(times.clip(self.ring[(first - 1) % size]))
        return len(places)

    def of(self, serials: Integers) -> Integers:
        is_recent = serials > self._latest - len(self.ring)
        stamps: Integers = np.maximum(self.ring[serials % len(self.ring)] * is_recent, serials)
        return stamps
