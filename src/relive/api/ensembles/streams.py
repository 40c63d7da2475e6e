"""Ending a member's newest episode."""

from __future__ import annotations

import torch
from torch import Tensor

from relive.api.adapters.members import LocalMember
from relive.mixture.member import Step
from relive.records.convert import to_tensor
from relive.records.items import stack
from relive.records.structure import NestedKey, as_path, describe
from relive.runtime import callers

DONE, TERMINATED, TRUNCATED = (("next", key) for key in ("done", "terminated", "truncated"))


def plan_end(
    member: LocalMember, end: NestedKey, terminated: NestedKey | None, truncated: NestedKey | None
) -> Step:
    """Held."""
    store, ring = member.store, member.backend.records.ring()
    if not ring.stored():
        return lambda: None
    newest = ring.slots_from((ring.cursor - 1) % ring.period, 1)

    def read(key: NestedKey | None) -> Tensor | None:
        values = None if key is None else store.columns.read_key(as_path(key), newest)
        if values is None:
            return None
        return to_tensor(stack(values) if isinstance(values, list) else values, ()).cpu()

    if (ended := read(end)) is None and as_path(end) != DONE:
        raise KeyError(f"the records have no {describe(as_path(end))}")
    stopped, cut, entries = read(terminated), read(truncated), {}
    for key, flags, usual in ((terminated, stopped, TERMINATED), (truncated, cut, TRUNCATED)):
        if key is not None and flags is None and as_path(key) != usual:
            callers.warn(f"the records have no {describe(as_path(key))}")
    if truncated is not None and cut is not None:
        still_open = torch.ones_like(cut, dtype=torch.bool)
        for flags in (ended, stopped):
            if flags is not None:
                still_open &= ~_shaped_like(flags.bool(), cut)
        if still_open.any():
            entries[as_path(truncated)] = cut.masked_fill(still_open, True)
    if ended is not None and not ended.all():
        entries[as_path(end)] = ended.masked_fill(ended == 0, True)
    set_flags = member.backend.records.plan_entries(newest, entries)

    def step() -> None:
        set_flags()
        store.end_stream()

    return step


def _shaped_like(flags: Tensor, model: Tensor) -> Tensor:
    """Each record's flags agent by agent, or else whether all of them are set."""
    if flags.numel() == model.numel():
        return flags.reshape(model.shape)
    return flags.reshape(len(flags), -1).all(1).view(-1, *[1] * (model.ndim - 1))
