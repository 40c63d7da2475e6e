"""Keeping sampling and writing in step."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Protocol

from relive.runtime.numbers import whole_number


class Counts(Protocol):
    """A user's buffer that has its own way to count what a limit depends on."""

    def __len__(self) -> int: ...

    @property
    def write_count(self) -> int: ...


@dataclass
class RateLimit:
    """The settings of a `RateLimitedReplayBuffer`, and what follows from them."""

    samples_per_insert: float | None
    min_size: int
    max_budget: int | None

    def __post_init__(self) -> None:
        ratio, budget = self.samples_per_insert, self.max_budget
        if ratio is not None and not 0 < ratio < math.inf:
            raise ValueError(f"samples_per_insert must be finite and positive; got {ratio}")
        if budget is not None and ratio is None:
            raise ValueError("max_budget needs samples_per_insert")
        self.samples_per_insert = None if ratio is None else float(ratio)
        self.min_size = whole_number("min_size", self.min_size)
        self.max_budget = None if budget is None else whole_number("max_budget", budget)

    def check_room(self, max_size: int) -> None:
        if self.min_size > max_size:
            raise ValueError(f"min_size={self.min_size} is more than the storage's {max_size}")

    def budget(self, written: int, served: int) -> float:
        if self.samples_per_insert is None:
            return math.inf
        return max(math.floor(written * self.samples_per_insert) - served, 0)

    def blocked_reason(self, cost: int, length: int, budget: float) -> str | None:
        """What a batch of `cost` records waits for."""
        if self.max_budget is not None and cost > self.max_budget:
            raise ValueError(
                f"a batch of {cost} would wait for ever with max_budget={self.max_budget}"
            )
        if length < self.min_size:
            return f"the buffer to hold {self.min_size} records; it has {length}"
        if budget < cost:
            return f"writes that raise the sample budget from {budget} to {cost}"
        return None

    def writers_blocked_reason(self, length: int, budget: float) -> str | None:
        """What writers wait for, if the sampler has a batch to give."""
        if self.max_budget is None or budget < self.max_budget or length < self.min_size:
            return None
        return f"samples that bring the budget of {budget} under {self.max_budget}"
