"""The few episodes that a page plays, chosen as they go by."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(slots=True)
class Episode:
    from_its_start: bool
    steps: int = 0
    total: float = 0.0
    runs: list[range] = field(default_factory=list)  # of slots; only kept for a playlist


class ChosenEpisode(NamedTuple):
    noun: str
    number: int | None
    reasons: list[str]
    episode: Episode

    @property
    def slots(self) -> Tensor:
        return torch.cat([torch.arange(run.start, run.stop, run.step) for run in self.episode.runs])


class Playlist:
    """Those that are `wanted`; or else the first, the last, and the two that differ most.

    Args:
        numbers: those of the episodes, in the order in which they are offered. By default from 0.
    """

    def __init__(
        self, wanted: Sequence[int], *, by_return: bool, numbers: Sequence[int] | None = None
    ) -> None:
        self._wanted, self._by_return, self._numbers = wanted, by_return, numbers
        self._found: dict[int, Episode] = {}
        self._best: dict[str, tuple[float, int, Episode]] = {}  # for each reason
        self.count = 0

    def offer(self, episode: Episode) -> None:
        number = self.count if self._numbers is None else self._numbers[self.count]
        self.count += 1
        if number in self._wanted:
            self._found[number] = episode
        scores: dict[str, float] = {"first": 0, "last": self.count}
        if self._by_return:
            scores |= {"highest return": episode.total, "lowest return": -episode.total}
        else:
            scores |= {"longest": episode.steps, "shortest": -episode.steps}
        for reason, score in scores.items():
            if score == score and (reason not in self._best or score > self._best[reason][0]):
                self._best[reason] = score, number, episode

    def choices(self, noun: str) -> list[ChosenEpisode]:
        if self._wanted:
            found = [number for number in dict.fromkeys(self._wanted) if number in self._found]
            return [ChosenEpisode(noun, number, [], self._found[number]) for number in found]
        chosen: dict[int, ChosenEpisode] = {}
        for reason, (_, number, episode) in self._best.items():
            choice = chosen.setdefault(number, ChosenEpisode(noun, number, [], episode))
            if self.count > 1 and len(choice.reasons) < 2:
                choice.reasons.append(reason)
        return [chosen[number] for number in sorted(chosen)]
