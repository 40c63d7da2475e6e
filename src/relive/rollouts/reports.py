"""What a queue holds and what its stages wait for. These read every entry, with the lock held."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from relive.engine.positions import key_of
from relive.indexes.ledger import (
    ACKNOWLEDGED,
    CLOSED,
    DUPLICATES,
    ENDED_STAGES,
    GROUP,
    KEYS,
    POLICY_VERSION,
    WAYS_TO_LEAVE,
    Integers,
    Ledger,
)
from relive.records.structure import Path, as_path, describe
from relive.rollouts.settings import GROUP_NAME, ID, Name, Request, Settings


@dataclass(frozen=True)
class Progress:
    """The live rollouts, as one stage sees them."""

    acknowledged: int
    leased: int
    ready: int
    missing: dict[Path, int]  # of the others, how many lack each key
    incomplete: int  # and how many are in a group that is short of rollouts

    @classmethod
    def total(cls, parts: Sequence[Progress]) -> Progress:
        return cls(
            sum(part.acknowledged for part in parts),
            sum(part.leased for part in parts),
            sum(part.ready for part in parts),
            dict(sum((Counter(part.missing) for part in parts), Counter())),
            sum(part.incomplete for part in parts),
        )

    def waiting_for(self, size: int) -> str | None:
        if self.ready:
            return None
        reasons = [f"{describe(path)} (missing in {n:,})" for path, n in self.missing.items()]
        if self.incomplete:
            reasons.append(f"whole groups ({self.incomplete:,} in incomplete ones)")
        if reasons:
            return f"{' and '.join(reasons)}, in a queue of {size:,}"
        if self.leased:
            return f"new rollouts, or the {self.leased:,} that it has leased out"
        return f"new rollouts: it has had all {size:,}" if size else "rollouts: the queue is empty"


def progress_of(ledger: Ledger, stage: int, whole_groups: bool, mask: Sequence[int]) -> Progress:
    slots = ledger.live_slots()
    is_due = ledger.entries[slots, ACKNOWLEDGED] >> stage & 1 == 0
    due = slots[is_due]
    entries, is_free = ledger.entries[due], ledger.holders[stage, due] == 0
    lacking = np.array(mask) & ~entries[:, KEYS]
    lacks, is_short = lacking.any(1), np.zeros(len(due), bool)
    is_ready = is_free & ~lacks
    if whole_groups:
        is_short = ~ledger.native.are_complete(due).numpy()
        is_ready = ~is_short & ~np.isin(entries[:, GROUP], entries[~is_ready, GROUP])
    missing = {
        path: int((lacking & _own_bit(ledger, path)).any(1).sum())
        for path in _innermost(ledger.paths_in(np.bitwise_or.reduce(lacking)))
    }
    return Progress(
        len(slots) - len(due),
        int((~is_free).sum()),
        int(is_ready.sum()),
        missing,
        int(is_short.sum()),
    )


def may_be_filled(ledger: Ledger, request: Request) -> bool:
    """Whether another stage can still work on a rollout that lacks one of the keys."""
    return ledger.native.may_be_filled(*_view_of(ledger, request), ledger.settings[ENDED_STAGES])


def has_other_work(ledger: Ledger, request: Request) -> bool:
    """Whether a consumer of the same stage, who asked for other keys, has rollouts to come."""
    return ledger.native.has_other_work(*_view_of(ledger, request), ledger.settings[ENDED_STAGES])


def progress_for(ledger: Ledger, request: Request) -> Progress:
    return progress_of(ledger, *_view_of(ledger, request))


def why_no_job(progress: Progress, size: int, request: Request) -> str:
    units = "whole groups" if request.whole_groups else "rollouts"
    return progress.waiting_for(size) or (
        f"more {units} for min_rows={request.min_rows} and world_size={request.world_size}; "
        f"{progress.ready:,} rollouts are ready"
    )


def too_large(name: object, tokens: int, request: Request) -> ValueError:
    return ValueError(
        f"{'group' if request.whole_groups else 'rollout'} {name!r} has {tokens} tokens, more than "
        f"max_tokens={request.max_tokens}; raise that, or cancel the group"
    )


def name_of_unit(ledger: Ledger, slots: Integers, request: Request) -> object:
    return names_in(ledger, slots[:1], GROUP_NAME if request.whole_groups else ID)[0]


def why_no_room(ledger: Ledger, settings: Settings, heap_bytes: int) -> str:
    limit = (
        ""
        if settings.max_bytes is None
        else f", and {heap_bytes:,} of {settings.max_bytes:,} bytes"
    )
    short = int((~ledger.native.are_complete(ledger.live_slots())).sum())
    hint = f"; {short:,} are in groups that are short of rollouts" if short else ""
    return f"room: the queue has {ledger.size:,} of {settings.capacity:,} rollouts{limit}{hint}"


def stats_of(ledger: Ledger, settings: Settings) -> dict[str, Any]:
    left = {name: ledger.native.count(fate) for name, fate in WAYS_TO_LEAVE.items()}
    return {
        "size": ledger.size,
        "capacity": settings.capacity,
        "policy_version": ledger.settings[POLICY_VERSION],
        "closed": bool(ledger.settings[CLOSED]),
        "put": ledger.native.arrived(),
        "duplicates": ledger.settings[DUPLICATES],
        **left,
        "failed_ids": ledger.failed_ids.values(),
        "incomplete_groups": len(np.unique(ledger.entries[_in_incomplete_groups(ledger), GROUP])),
        "stages": {name: _of_stage(ledger, n) for n, name in enumerate(settings.stages)},
    }


def total_of(shards: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The shards' `stats_of`, as those of one queue."""
    counts = ("heap_bytes", "size", "capacity", "put", "duplicates", *WAYS_TO_LEAVE)
    total = {name: sum(own[name] for own in shards) for name in (*counts, "incomplete_groups")}
    stages = {
        name: Progress.total([_from_report(own["stages"][name]) for own in shards])
        for name in shards[0]["stages"]
    }
    return total | {
        "policy_version": shards[0]["policy_version"],
        "closed": shards[0]["closed"],
        "failed_ids": [name for own in shards for name in own["failed_ids"]],
        "stages": {name: _report(progress, total["size"]) for name, progress in stages.items()},
    }


def incomplete_groups(ledger: Ledger) -> dict[Name, int]:
    return dict(Counter(names_in(ledger, _in_incomplete_groups(ledger), GROUP_NAME)))


def names_in(ledger: Ledger, slots: Integers, path: Path) -> list[Any]:
    """The ids of these rollouts, or the names of their groups."""
    names = ledger.columns.read_key(path, torch.from_numpy(slots)) if len(slots) else []
    if names is None:
        return names_in(ledger, slots, ID) if path != ID else [None] * len(slots)
    return names if isinstance(names, list) else names.reshape(-1).tolist()


def _in_incomplete_groups(ledger: Ledger) -> Integers:
    slots = ledger.live_slots()
    short: Integers = slots[~ledger.native.are_complete(slots).numpy()]
    return short


def _of_stage(ledger: Ledger, stage: int) -> dict[str, Any]:
    """By what it last asked for."""
    whole_groups, mask = ledger.native.latest_view(stage) or (False, ledger.mask_of(()))
    return _report(progress_of(ledger, stage, whole_groups, mask), ledger.size)


def _from_report(stage: dict[str, Any]) -> Progress:
    missing = {as_path(key): count for key, count in stage["missing"].items()}
    counts = stage["acknowledged"], stage["leased"], stage["ready"]
    return Progress(*counts, missing, stage["in_incomplete_groups"])


def _report(progress: Progress, size: int) -> dict[str, Any]:
    return {
        "acknowledged": progress.acknowledged,
        "leased": progress.leased,
        "ready": progress.ready,
        "missing": {key_of(path): count for path, count in progress.missing.items()},
        "in_incomplete_groups": progress.incomplete,
        "waiting_for": progress.waiting_for(size),
    }


def _view_of(ledger: Ledger, request: Request) -> tuple[int, bool, Sequence[int]]:
    return request.stage, request.whole_groups, ledger.mask_of(request.keys or ())


def _own_bit(ledger: Ledger, path: Path) -> Integers:
    words: Integers = np.array(ledger.mask_of((path,))) & ~np.array(ledger.mask_of((path[:-1],)))
    return words


def _innermost(paths: list[Path]) -> list[Path]:
    parents = {path[:-1] for path in paths}
    return [path for path in paths if path not in parents]
