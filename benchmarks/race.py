"""Timing contenders side by side, and reporting the ratios."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from rich.table import Table

OURS, FLOOR = "Relive", "its floor"
TURN_SECONDS = 0.1
NEAR_FLOOR = 1 / 1.3  # the speed-up over its floor of an operation that takes 1.3 times as long


@dataclass
class Race:
    """`targets` says, for some of the others, how many times faster Relive must be."""

    work: str
    contenders: dict[str, Callable[[], object]]
    targets: dict[str, float] = field(default_factory=dict)
    tidy: Callable[[], object] | None = None  # runs untimed after each call, which is then a turn


@dataclass
class Share:
    """A measured fraction or other figure, and the most that it may be, or else the least."""

    work: str
    value: float
    limit: float | None = None
    style: str = ".1%"
    is_least: bool = False

    @property
    def is_met(self) -> bool:
        return self.value >= self.limit if self.is_least else self.value <= self.limit


@dataclass
class Result:
    work: str
    seconds: dict[str, list[float]]  # per call, in each round
    targets: dict[str, float]

    def speedup(self, other: str) -> float:
        """The median of the rounds' ratios, so that a slow spell of the machine cancels out."""
        pairs = zip(self.seconds[other], self.seconds[OURS], strict=True)
        return statistics.median(theirs / ours for theirs, ours in pairs)


def time_per_call(call: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - start) / calls


def run(race: Race, rounds: int) -> Result:
    tidy, calls = race.tidy or (lambda: None), {}
    for name, call in race.contenders.items():
        call()  # first calls allocate and compile
        tidy()
        calls[name] = 1 if race.tidy else max(3, int(TURN_SECONDS / time_per_call(call, 5)))
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in race.contenders.items():
            seconds[name].append(time_per_call(call, calls[name]))
            tidy()
    return Result(race.work, seconds, race.targets)


def tabulate(results: list[Result | Share]) -> Table:
    table = Table("Work", "Relive, µs", "Against", "Its µs", "Speed-up", "Target", "Met")
    for result in results:
        if isinstance(result, Share):
            verdict = (
                []
                if result.limit is None
                else [f"{result.limit:{result.style}}", "yes" if result.is_met else "NO"]
            )
            table.add_row(
                result.work,
                "",
                "",
                "",
                f"{result.value:{result.style}}",
                *verdict,
                end_section=True,
            )
            continue
        first_cells = [result.work, microseconds(result.seconds[OURS])]
        for other in (name for name in result.seconds if name != OURS):
            speedup, target = result.speedup(other), result.targets.get(other)
            verdict = (
                ["", ""]
                if target is None
                else [f"{target:.3g}x", "yes" if speedup >= target else "NO"]
            )
            table.add_row(
                *first_cells,
                other,
                microseconds(result.seconds[other]),
                f"{speedup:.2f}x",
                *verdict,
            )
            first_cells = ["", ""]
        table.add_section()
    return table


def microseconds(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1e6:,.1f}"
