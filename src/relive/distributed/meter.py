"""What a shard has done for its callers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from relive.engine.store import Store


class Meter:
    def __init__(self, name: str, shard: int, store: Store | None = None) -> None:
        self._totals = {"rows_written": 0, "rows_served": 0, "seconds_waited": 0.0}

    def wrote(self, caller: str, rows: int, nbytes: int) -> None:
        self._totals["rows_written"] += rows

    def served(
        self,
        caller: str,
        rows: int,
        nbytes: int,
        slots: Tensor | None = None,
        ages: Sequence[float] | None = None,
    ) -> None:
        self._totals["rows_served"] += rows

    def waited(self, caller: str, seconds: float, *, to_write: bool) -> None:
        """A caller that waits for several shards sleeps in each of them at once."""
        self._totals["seconds_waited"] += seconds

    def report(self) -> dict[str, Any]:
        return dict(self._totals)


def combined(reports: Mapping[int, dict[str, Any] | None]) -> dict[str, Any]:
    """By shard; None stands for one that is lost."""
    return {"shards": [*reports.values()]}
