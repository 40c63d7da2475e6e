"""A buffer of a language model's rollouts, whose lengths vary."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

import relive
from benchmarks.race import FLOOR, OURS, Race
from benchmarks.workloads import Settings

SHORTEST, LONGEST = 64, 2048
RAGGED = ("tokens", "log_probs", "mask")
STORED, BATCH = 4096, 64
WRITTEN_BATCHES = 8

Rollout = dict[str, torch.Tensor]


def races(settings: Settings) -> Iterator[Race]:
    rollouts = make_rollouts(STORED)
    stored = as_batches(rollouts)
    ours, theirs = full_relive(stored), full_torchrl(stored)
    random = np.random.default_rng(0)

    def from_list() -> object:
        return pack([rollouts[index] for index in random.integers(STORED, size=BATCH).tolist()])

    def unwrapped() -> object:
        batch = ours.sample()
        return [(column.values(), column.offsets()) for column in map(batch.get, RAGGED)]

    # Packing the lazy stack's members is quicker than `densify` or `get(as_nested_tensor=True)`.
    peers = {"TorchRL": lambda: pack(theirs.sample().tensordicts), "a list": from_list}
    targets = {"TorchRL": 5, "a list": 2}
    yield Race(f"packed sample, {BATCH} rollouts", {OURS: ours.sample} | peers, targets)
    yield Race("the same with values() and offsets()", {OURS: unwrapped} | peers)

    written = as_batches(make_rollouts(WRITTEN_BATCHES * BATCH, seed=1))
    needed = sum(value.nbytes for rollout in rollouts for value in rollout.values())
    contenders = {
        OURS: writer(ours, written),
        "TorchRL": writer(theirs, written),
        FLOOR: ring_copier(needed, written),
    }
    yield Race(f"extend, {BATCH} rollouts", contenders, {"TorchRL": 1})

    bounded = full_relive(stored, max_bytes=needed // 2)
    assert len(bounded) < STORED, "max_bytes evicted nothing"
    contenders = {OURS: writer(bounded, written), "no max_bytes": writer(ours, written)}
    yield Race("the same when max_bytes evicts", contenders)


def make_rollouts(count: int, seed: int = 0) -> list[Rollout]:
    generator = torch.Generator().manual_seed(seed)
    return [
        {
            "tokens": torch.randint(50_000, (length,), generator=generator),
            "log_probs": -torch.rand(length, generator=generator),
            "mask": torch.rand(length, generator=generator) < 0.9,
            "reward": torch.rand((), generator=generator),
        }
        for length in torch.randint(SHORTEST, LONGEST + 1, (count,), generator=generator).tolist()
    ]


def in_batches(items: list) -> list[list]:
    return [items[start : start + BATCH] for start in range(0, len(items), BATCH)]


def as_batches(rollouts: list[Rollout]) -> list[list[TensorDict]]:
    return in_batches([TensorDict(rollout, []) for rollout in rollouts])


def ragged_fields() -> dict[str, Any]:
    return {key: relive.fields.Ragged() for key in RAGGED}


def full_relive(batches: list[list[TensorDict]], **options: Any) -> Any:
    storage = relive.LazyTensorStorage(STORED, fields=ragged_fields(), **options)
    return filled(relive.TensorDictReplayBuffer(storage=storage, batch_size=BATCH), batches)


def full_torchrl(batches: list[list[TensorDict]]) -> Any:
    from torchrl.data import LazyStackStorage, ReplayBuffer

    # Its TensorDictReplayBuffer refuses a list, and is slower both to write and to sample.
    return filled(ReplayBuffer(storage=LazyStackStorage(STORED), batch_size=BATCH), batches)


def filled(buffer: Any, batches: list[list[TensorDict]]) -> Any:
    for batch in batches:
        buffer.extend(batch)
    return buffer


def pack(rollouts: Sequence[Mapping[str, torch.Tensor]]) -> Rollout:
    """Each ragged key's values end to end, the offsets that they share, and the rewards."""
    columns = {key: [rollout[key] for rollout in rollouts] for key in RAGGED}
    offsets = np.cumsum([0, *map(torch.Tensor.numel, columns["tokens"])])
    return {key: torch.cat(column) for key, column in columns.items()} | {
        "offsets": torch.from_numpy(offsets),
        "reward": torch.stack([rollout["reward"] for rollout in rollouts]),
    }


def writer(buffer: Any, batches: list[list[TensorDict]]) -> Callable[[], object]:
    turns = itertools.cycle(batches)
    return lambda: buffer.extend(next(turns))


def ring_copier(size: int, batches: list[list[TensorDict]]) -> Callable[[], None]:
    """One memcpy a batch. The ring is as large as the buffer, so that the caches help no more."""
    sizes = [sum(rollout.bytes() for rollout in batch) for batch in batches]
    turns = itertools.cycle([np.ones(count, np.uint8) for count in sizes])
    ring, cursor = np.ones(size, np.uint8), 0

    def copy() -> None:
        nonlocal cursor
        source = next(turns)
        start = cursor if cursor + len(source) <= size else 0
        cursor = start + len(source)
        ring[start:cursor] = source

    return copy
