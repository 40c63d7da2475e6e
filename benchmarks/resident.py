"""Thousands of environments in a resident buffer: on the GPU if there is one, or else the CPU.

The speed targets are a GPU's. There, "compiled" also means replayed as a CUDA graph.
"""

from __future__ import annotations

import ctypes
import gc
import itertools
from collections.abc import Callable, Iterator

import torch
import torchrl._torchrl
import torchrl.data
from tensordict import TensorDict

import relive
from benchmarks.atari import resident_bytes
from benchmarks.race import OURS, Race, Share
from benchmarks.wide import BATCH, ENVS, SAVINGS, wide_rows
from benchmarks.workloads import Settings

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
STEPS, GAMMA, ALPHA, BETA = 3, 0.99, 0.6, 0.4
BY_HAND, BY_HAND_COMPILED = "by hand", "by hand, compiled"
# TorchRL's wheel on PyPI has no tree for CUDA.
TREE_DEVICE = DEVICE if hasattr(torchrl._torchrl, "CudaSumSegmentTreeFp32") else torch.device("cpu")
TORCHRL, ORDINARY = f"TorchRL, {TREE_DEVICE} tree", "not resident"
Turn = Callable[[TensorDict], object]


def races(settings: Settings) -> Iterator[Race | Share]:
    rows = wide_rows(max(settings.rows // ENVS, 4)).to(DEVICE)
    yield from shares(rows)
    keep_freed_memory()
    yield from n_step_races(rows)
    yield from prioritized_races(rows)


def keep_freed_memory() -> None:
    """As a GPU's allocator does. Page faults would otherwise take most of each turn, or none."""
    trim_threshold, mmap_threshold = -1, -3
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def n_step_races(rows: TensorDict) -> Iterator[Race]:
    def turn_of(buffer) -> Turn:
        def turn(step: TensorDict) -> object:
            buffer.add(step)
            return buffer.sample(BATCH)

        return turn

    def ours(**options) -> Turn:
        return turn_of(of_n_steps(rows, **options))

    resident, by_hand = ours(resident=True), turn_of(ByHand(rows))
    others = {BY_HAND: by_hand, BY_HAND_COMPILED: compiled(by_hand), ORDINARY: ours()}
    work = "write, 3-step sample"
    yield race(f"{work}, compiled", rows, {OURS: compiled(resident)} | others, {BY_HAND: 1.5})
    yield race(f"{work}, eager", rows, {OURS: resident, BY_HAND: by_hand}, {BY_HAND: 1.5})
    del resident, others
    shared = compiled(ours(resident=True, share_next=True))
    yield race(f"{work}, compiled, share_next", rows, {OURS: shared, BY_HAND: by_hand}, {})


def prioritized_races(rows: TensorDict) -> Iterator[Race]:
    """Of single steps in one dimension: TorchRL neither sums returns nor extends by one row."""
    errors = torch.rand(BATCH, device=DEVICE)

    def turn_of(library, **options) -> Turn:
        storage = library.LazyTensorStorage(rows.numel(), device=DEVICE, **options)
        buffer = library.TensorDictPrioritizedReplayBuffer(
            alpha=ALPHA, beta=BETA, storage=storage, sampler_device=TREE_DEVICE
        )
        for step in rows.unbind(1):
            buffer.extend(step)

        def turn(step: TensorDict) -> object:
            buffer.extend(step.copy())  # to which TorchRL adds the index
            batch = buffer.sample(BATCH)
            buffer.update_priority(batch["index"], errors)
            return batch

        return turn

    resident, theirs = turn_of(relive, resident=True), turn_of(torchrl.data)
    work, others = "write, prioritized sample, update", {TORCHRL: theirs, ORDINARY: turn_of(relive)}
    yield race(f"{work}, compiled", rows, {OURS: compiled(resident)} | others, {TORCHRL: 5})
    yield race(f"{work}, eager", rows, {OURS: resident, TORCHRL: theirs}, {TORCHRL: 5})


def shares(rows: TensorDict) -> Iterator[Share]:
    """All the memory that a full buffer of 3-step returns takes, with its index and its pool."""

    def held_by(**options) -> int:
        gc.collect()
        before = memory_in_use()
        buffer = of_n_steps(rows, resident=True, **options)
        assert len(buffer) == rows.numel()
        return memory_in_use() - before

    plain = held_by()
    yield Share("resident: bytes a step", plain / rows.numel(), style=",.0f")
    for name, (options, share) in SAVINGS.items():
        yield Share(f"resident, {name}: share of those", held_by(**options) / plain, share, ".1%")


def memory_in_use() -> int:
    return torch.cuda.memory_allocated() if DEVICE.type == "cuda" else resident_bytes()


def of_n_steps(rows: TensorDict, **options) -> relive.ReplayBuffer:
    storage = relive.LazyTensorStorage(rows.numel(), ndim=2, device=DEVICE, **options)
    buffer = relive.TensorDictReplayBuffer(storage=storage, sample_unit=relive.NStep(STEPS, GAMMA))
    for step in rows.unbind(1):
        buffer.add(step)
    return buffer


def compiled(turn: Turn) -> Turn:
    mode = "reduce-overhead" if DEVICE.type == "cuda" else None
    return torch.compile(turn, fullgraph=True, dynamic=False, mode=mode)


def race(work: str, rows: TensorDict, turns: dict[str, Turn], targets: dict[str, float]) -> Race:
    """Each call ends by waiting for the device, so that no work lands in the next turn."""
    steps = [rows[:, step].clone() for step in range(rows.shape[1])[:64]]

    def timed(turn: Turn) -> Callable[[], None]:
        stream = itertools.cycle(steps)

        def call() -> None:
            turn(next(stream))
            torch.get_device_module(DEVICE).synchronize()

        for _ in range(3):  # to compile, to warm up and to capture
            call()
        return call

    contenders = {name: timed(turn) for name, turn in turns.items()}
    return Race(f"{DEVICE}: {work}", contenders, targets if DEVICE.type == "cuda" else {})


class ByHand:
    """A full buffer as such projects write it: a tensor for each key, and flags for returns."""

    def __init__(self, rows: TensorDict) -> None:
        self.rows = rows.shape[1]
        self.columns = {
            key: values.transpose(0, 1).flatten(0, 1).clone()
            for key, values in rows.items(include_nested=True, leaves_only=True)
        }
        self.cursor = torch.zeros((), dtype=torch.int64, device=DEVICE)
        self.lanes, self.offsets = (torch.arange(n, device=DEVICE) for n in (ENVS, STEPS))
        self.discounts = GAMMA**self.offsets
        for tensor in (*self.columns.values(), self.cursor):
            torch._dynamo.mark_static_address(tensor)

    def add(self, step: TensorDict) -> None:
        slots = self.cursor * ENVS + self.lanes
        for key, column in self.columns.items():
            column[slots] = step[key]
        self.cursor.add_(1).remainder_(self.rows)

    def sample(self, size: int) -> dict:
        capacity, columns = self.rows * ENVS, self.columns
        slots = torch.randint(capacity, (size,), device=DEVICE)
        window = (slots[:, None] + self.offsets * ENVS) % capacity
        is_newest = (window // ENVS + 1) % self.rows == self.cursor
        ends = (columns["next", "done"][window, 0] | is_newest).int()
        is_real = ends.cumsum(1) == ends
        steps = is_real.sum(1)
        last = (slots + (steps - 1) * ENVS) % capacity
        batch = {
            key: column.index_select(0, slots if isinstance(key, str) else last)
            for key, column in columns.items()
            if key != ("next", "reward")
        }
        rewards = columns["next", "reward"][window, 0] * self.discounts * is_real
        return batch | {("next", "reward"): rewards.sum(1, keepdim=True), "gamma": GAMMA**steps}
