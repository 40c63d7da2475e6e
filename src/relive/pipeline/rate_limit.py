"""When a buffer may be sampled: from a minimum size on, and in step with its writes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar, Protocol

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

    has_budget: ClassVar[bool] = True  # whether samples are charged, or a later setting may do so

    def __post_init__(self) -> None:
        ratio, budget = self.samples_per_insert, self.max_budget
        if ratio is not None and not 0 < ratio < math.inf:
            raise ValueError(f"samples_per_insert must be finite and positive; got {ratio}")
        if budget is not None and ratio is None:
            raise ValueError("max_budget needs samples_per_insert")
        self.samples_per_insert = None if ratio is None else float(ratio)
        self.min_size = whole_number("min_size", self.min_size)
        self.max_budget = None if budget is None else whole_number("max_budget", budget)

    def arguments(self) -> dict[str, float | None]:
        """As the buffer's constructor takes them."""
        return dict(vars(self))

    def check_room(self, max_size: int) -> None:
        if self.min_size > max_size:
            raise ValueError(
                f"min_size={self.min_size} can never be reached: there is room for {max_size}"
            )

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


class MinSize(RateLimit):
    """The limit of any other buffer that has a `min_size`."""

    has_budget = False

    def __init__(self, min_size: int) -> None:
        super().__init__(None, min_size, None)

    def arguments(self) -> dict[str, float | None]:
        return {"min_size": self.min_size}


def limit_for(min_size: int | None) -> MinSize | None:
    return None if min_size is None else MinSize(min_size)


def too_early_error(awaited: str) -> RuntimeError:
    return RuntimeError(f"cannot sample yet; pass wait=True to wait for {awaited}")
