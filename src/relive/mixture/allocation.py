"""How much of a batch each member gives: by `p`, or by a fraction."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from relive import _native
from relive.engine.columns import Keys
from relive.mixture.member import Deferred, Drawn, Member, all_held, is_remote
from relive.runtime.devices import CPU
from relive.runtime.interrupts import all_or_none
from relive.runtime.numbers import whole_number
from relive.runtime.seeds import Seeds

SAMPLEABLE = "sampleable"

P = TypeVar("P", Drawn, Deferred)


class Share(NamedTuple):
    """What one member is asked for."""

    member: int
    groups: int  # slices, prompt groups or single anchors
    each: int = 1
    regroups: bool = False  # whether `groups` overrides the number that its sampler was given
    tops_up: bool = False  # whether the next epoch makes up for a short last batch


class Allocation(Protocol):
    seeds: Seeds

    def shares(self, members: Sequence[Member], size: int) -> list[Share]: ...

    def can_serve(self, members: Sequence[Member], size: int) -> bool:
        """Whether every member that may be asked can give its share."""

    def needed(self, members: Sequence[Member], size: int) -> list[tuple[Member, int]]:
        """Those without which it cannot serve, each with the size that it must be ready for."""


class ByChoice:
    """Equal shares for `count` members, which are drawn with replacement, or else taken once each.

    They are drawn uniformly, in proportion to `p`, or with `p=SAMPLEABLE` to what each can serve.
    """

    def __init__(self, members: int, p: Any, from_all: bool, count: int | None) -> None:
        if from_all and (p is not None or count not in (None, members)):
            raise RuntimeError(
                "sample_from_all takes each member once, so it excludes p and num_buffer_sampled"
            )
        self.members, self.from_all = members, from_all
        self.p, self.count = p, count
        self.seeds = Seeds()

    @property
    def count(self) -> int:
        return self.members if self.from_all else self._count

    @count.setter
    def count(self, value: int | None) -> None:
        self._count = self.members if value is None else whole_number("num_buffer_sampled", value)
        self.from_all = self.from_all and self._count == self.members

    @property
    def p(self) -> Tensor | str | None:
        return self._p

    @p.setter
    def p(self, value: Any) -> None:
        self._p: Tensor | str | None
        if value is None or (isinstance(value, str) and value == SAMPLEABLE):
            self._p, self.from_all = value, self.from_all and value is None
            return
        given = np.nan if isinstance(value, str) else value
        weights = torch.as_tensor(given, dtype=torch.float64, device=CPU).detach()
        if weights.shape != (self.members,) or not (
            0 < weights.sum() < np.inf and (weights >= 0).all()
        ):
            raise ValueError(
                f"p must be {SAMPLEABLE!r}, or {self.members} non-negative weights; got {value!r}"
            )
        self._p, self.from_all = weights / weights.sum(), False

    def options(self, positions: Sequence[int]) -> dict[str, Any]:
        """The same choice among some of the members, as an ensemble's arguments."""
        p = None if self.from_all else self._p
        return {
            "p": p[list(positions)] if isinstance(p, Tensor) else p,
            "sample_from_all": self.from_all,
            "num_buffer_sampled": None if self.count == self.members else self.count,
        }

    def share_of(self, size: int) -> int:
        each, rest = divmod(size, self.count)
        if rest:
            raise ValueError(f"{size} is no multiple of num_buffer_sampled={self.count}")
        return each

    def choose(self, available: Callable[[], list[int]]) -> list[int]:
        if self.from_all:
            return list(range(self.members))
        if (weights := self._p) is None:
            return _native.draw_uniform(self._count, self.members, self.seeds.next()).tolist()
        if not isinstance(weights, Tensor):
            weights = torch.tensor(available(), dtype=torch.float64, device=CPU)
        if not weights.any():
            raise RuntimeError("no member of the ensemble can be sampled yet")
        generator = self.seeds.generator
        weights = weights if generator is None else weights.to(generator.device)
        return torch.multinomial(weights, self._count, True, generator=generator).tolist()

    def shares(self, members: Sequence[Member], size: int) -> list[Share]:
        each = self.share_of(size)
        return [Share(n, each) for n in self.choose(lambda: self._available(members, each))]

    def can_serve(self, members: Sequence[Member], size: int) -> bool:
        available = self._available(members, self.share_of(size))
        if isinstance(self._p, Tensor) and not self.from_all:
            return all(count for count, p in zip(available, self._p.tolist(), strict=True) if p)
        return any(available) if self._p is not None and not self.from_all else all(available)

    def needed(self, members: Sequence[Member], size: int) -> list[tuple[Member, int]]:
        if isinstance(p := self._p, str):
            return []
        asked = (member for n, member in enumerate(members) if p is None or p[n])
        return [(member, self.share_of(size)) for member in asked]

    def _available(self, members: Sequence[Member], each: int) -> list[int]:
        most = each * (1 if self.from_all else self._count)  # a member may be drawn every time
        return [0 if m.traits.consumes and len(m) < most else m.available(each) for m in members]


def by_fraction(fraction: float, groups: int, each: int, *, regroups: bool) -> list[Share]:
    """That fraction of the groups, rounded, from the first member and the rest from the second."""
    counts = (first := round(fraction * groups)), groups - first
    return [Share(n, count, each, regroups, True) for n, count in enumerate(counts) if count]


def draw(
    members: Sequence[Member], shares: Sequence[Share], keys: Keys | None
) -> list[tuple[int, Drawn]]:
    """The parts of a batch, each with its member.

    Whole shares of records are consumed last, and only once the batch is certain to be made.
    """
    last = [s for s in shares if not s.tops_up and members[s.member].traits.consumes]
    parts = [[] if s in last else _parts(members[s.member].draw, s, keys) for s in shares]
    if remote := [s for s in last if is_remote(members[s.member])]:
        _check_enough(members, last)
        pairs = zip(parts, shares, strict=True)
        parts = [_parts(members[s.member].draw, s, keys) if s in remote else p for p, s in pairs]
    if local := [share for share in last if share not in remote]:
        with all_held(members[share.member] for share in local):
            _check_enough(members, local)
            pairs = zip(parts, shares, strict=True)
            parts = [own or _parts(members[s.member].draw, s, keys) for own, s in pairs]
    return [part for own in parts for part in own]


def _check_enough(members: Sequence[Member], shares: Sequence[Share]) -> None:
    for number in {share.member for share in shares}:
        needed = sum(s.groups * s.each for s in shares if s.member == number)
        if (left := len(members[number])) < needed:
            raise RuntimeError(
                f"member {number} has {left} records that are not consumed, "
                f"and this batch takes {needed}"
            )


def defer(
    members: Sequence[Member], shares: Sequence[Share], keys: Keys | None
) -> list[tuple[int, Deferred]]:
    """Like `draw`, but only chooses the records. If a member cannot, all let go of theirs."""
    parts: list[tuple[int, Deferred]] = []
    with all_or_none() as outcome:
        outcome.if_failed(discard, parts)
        for share in shares:
            parts += _parts(members[share.member].defer, share, keys)
    return parts


def discard(parts: Iterable[tuple[int, Deferred]]) -> None:
    for _, deferred in parts:
        deferred.discard()


def _parts(
    take: Callable[[int, int | None, Keys | None], P], share: Share, keys: Keys | None
) -> list[tuple[int, P]]:
    number, groups, each, regroups, tops_up = share
    parts: list[tuple[int, P]] = []
    while groups > 0:
        part = take(groups * each, groups if regroups else None, keys)
        parts.append((number, part))
        groups -= max(-(-part.anchors // each), 1) if tops_up and part.ran_out else groups
    return parts
