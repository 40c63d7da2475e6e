"""The records grouped by the version of the policy that made them."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from relive.indexes.groups import (
    UNREADABLE,
    Floats,
    Grouped,
    Integers,
    from_sortable,
    one_number_each,
    pack,
    to_sortable,
)

CONSUMER_VERSION, MAX_STALENESS = range(2)  # words of `Versions.settings`


class Versions(Grouped):
    """The oldest version comes first."""

    kind = "versions"

    def declare(self) -> None:
        super().declare()
        self.watched = [tuple(self.config["key"])]
        self.settings = self.array("settings", np.int64, [0, self.config["max_staleness"]])

    def cleared(self) -> None:
        self.settings[CONSUMER_VERSION] = 0
        self.rebuild()

    def within_bound(self) -> tuple[Floats, Integers]:
        """The staleness and the number of records of each version that is fresh enough."""
        self.require_readable()
        consumer, bound = self.settings.tolist()
        first = 0
        if bound >= 0:
            oldest = to_sortable(np.array([consumer - bound], np.float64))
            (first,) = self.groups.ranks(pack(oldest, 0))
        keys, sizes = self.groups.at(np.arange(first, len(self.groups)))
        return consumer - from_sortable(keys), sizes

    def _read(self, slots: Tensor) -> tuple[Integers, int]:
        (path,) = self.watched
        values = self.columns.entries(self.watched, slots)[path]
        versions = one_number_each(values, len(slots), path, _first)
        return np.where(np.isfinite(versions), to_sortable(versions), UNREADABLE), 0


def _first(table: Floats, axis: int) -> Floats:
    return table.take([0], axis).ravel()
