"""Episodes and their returns, from steps that come a piece at a time, oldest first."""

from __future__ import annotations

from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from relive.engine import boundaries
from relive.records.structure import Path

REWARD: Path = ("next", "reward")
_RULE = boundaries.unit_rule(boundaries.DONE)


@dataclass(slots=True)
class _Episode:
    from_its_start: bool
    steps: int = 0
    total: float = 0.0


class Episodes:
    """An episode is whole if both its start and its end are stored. Ids join scattered parts."""

    def __init__(self, lanes: int, *, wrapped: bool) -> None:
        self.lengths, self.returns = array("d"), array("d")
        self.known = False  # whether the records say where episodes end
        self._cut, self._wrapped = 0, wrapped
        self._open: dict[tuple[int, int], _Episode] = {}
        self._after_end = [not wrapped] * lanes

    @property
    def partial(self) -> int:
        return self._cut + len(self._open)

    def add(self, values: dict[Path, Tensor], new_writer: NDArray[np.bool_]) -> None:
        """`values` are flat, step after step; `new_writer` has a flag for each step."""
        shape = len(new_writer), len(self._after_end)
        entries = {path: values.get(path) for path in boundaries.candidates(_RULE)}
        ids, ends, self.known = boundaries.signs(_RULE, entries, shape[0] * shape[1])
        if not self.known:
            return
        has_ids = any(path in values for path in boundaries.USUAL_IDS)
        rewards = np.zeros(shape)
        if REWARD in values:
            rewards = values[REWARD].double().reshape(*shape, -1).sum(-1).numpy()
        by_lane = zip(ids.view(shape).T.numpy(), ends.view(shape).T.numpy(), rewards.T, strict=True)
        for lane, steps in enumerate(by_lane):
            self._add_lane(lane, *steps, new_writer & (not has_ids), has_ids)

    def _add_lane(
        self, lane: int, ids: Any, ends: Any, rewards: Any, breaks: Any, has_ids: bool
    ) -> None:
        starts = np.flatnonzero(np.append(True, ends[:-1] | (ids[1:] != ids[:-1])) | breaks)
        stops = np.append(starts[1:], len(ids))
        totals = np.add.reduceat(rewards, starts)
        columns = ids[starts], breaks[starts], ends[stops - 1], stops - starts, totals
        runs = zip(*(column.tolist() for column in columns), strict=True)
        for name, broken, ended, steps, total in runs:
            if broken and self._open.pop((lane, name), None) is not None:
                self._cut += 1
            # After a change of writer, the steps may go on with an episode from further back.
            scattered = broken and self._cut > 0
            begins = (self._after_end[lane] and not scattered) or (has_ids and not self._wrapped)
            episode = self._open.setdefault((lane, name), _Episode(begins))
            episode.steps += steps
            episode.total += total
            self._after_end[lane] = ended
            if ended and self._open.pop((lane, name)).from_its_start:
                self.lengths.append(episode.steps)
                self.returns.append(episode.total)
            elif ended:
                self._cut += 1
