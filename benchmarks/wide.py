"""The shape of massively parallel training: many environments, long rows and a large batch."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
from tensordict import TensorDict

import relive
from benchmarks.atari import resident_bytes
from benchmarks.race import OURS, Race, Share
from benchmarks.workloads import EPISODE, Settings

ENVS, OBSERVATION, ACTION, BATCH = 1024, 150, 20, 32_768
BY_HAND, IN_PLACE, MEMCPY = "index_select", "index_select, out=", "memcpy"
ONE_THREAD, PLAIN = "one thread", "plain"
HALF = relive.fields.Cast(torch.bfloat16)
SAVINGS = {
    "share_next": ({"share_next": True}, 0.55),
    "and Cast of the observation": ({"share_next": True, "fields": {"observation": HALF}}, 0.30),
    "and of the action": (
        {"share_next": True, "fields": {"observation": HALF, "action": HALF}},
        0.30,
    ),
}


def races(settings: Settings) -> Iterator[Race | Share]:
    rows = wide_rows(max(settings.rows // ENVS, 4))
    plain, plain_bytes = filled(rows)
    sample = partial(plain.sample, BATCH)
    contenders = {OURS: sample} | by_hand(rows)
    yield Race("wide sample, 1 thread", contenders)
    contenders = {name: on_two(call) for name, call in contenders.items()} | {ONE_THREAD: sample}
    yield Race("wide sample, 2 threads", contenders, {BY_HAND: 3, IN_PLACE: 3, ONE_THREAD: 1.5})
    del contenders

    n_step, _ = filled(rows, sample_unit=relive.NStep(3, 0.99))
    contenders = {OURS: partial(n_step.sample, BATCH), PLAIN: sample}
    yield Race("wide 3-step sample, 1 thread", contenders, {PLAIN: 1 / 1.3})
    contenders = {name: on_two(call) for name, call in contenders.items()}
    yield Race("wide 3-step sample, 2 threads", contenders, {PLAIN: 1 / 1.3})
    del n_step, contenders

    yield Share("wide: resident bytes a step", plain_bytes / rows.numel(), style=",.0f")
    for name, (options, share) in SAVINGS.items():
        buffer, held = filled(rows, **options)
        yield Share(f"wide, {name}: share of those bytes", held / plain_bytes, share, ".1%")
        contenders = {OURS: partial(buffer.sample, BATCH), PLAIN: sample}
        yield Race(f"wide sample, {name}", contenders)
        writers = {OURS: writer(buffer, rows), PLAIN: writer(plain, rows)}
        yield Race(f"wide extend, one step, {name}", writers)


def wide_rows(steps: int) -> TensorDict:
    """`[envs, steps]`, with episodes that end at other steps in each environment."""
    seen = torch.randn(ENVS, steps + 1, OBSERVATION)
    done = (torch.arange(steps) + torch.randint(EPISODE, (ENVS, 1))) % EPISODE == 0
    following = {
        "observation": seen[:, 1:].clone(),
        "reward": torch.randn(ENVS, steps, 1),
        "done": done[..., None],
        "terminated": done[..., None].clone(),
    }
    following["observation"][done] = torch.randn(int(done.sum()), OBSERVATION)  # before a reset
    step = {"observation": seen[:, :-1], "action": torch.randn(ENVS, steps, ACTION)}
    return TensorDict(step | {"next": following}, [ENVS, steps])


def filled(rows: TensorDict, sample_unit=None, **options) -> tuple[relive.ReplayBuffer, int]:
    """A buffer that was written a step at a time, and the memory that it took."""
    before = resident_bytes()
    storage = relive.LazyTensorStorage(rows.numel(), ndim=2, **options)
    buffer = relive.TensorDictReplayBuffer(storage=storage, sample_unit=sample_unit)
    for step in range(rows.shape[1]):
        buffer.extend(rows[:, step : step + 1])
    return buffer, resident_bytes() - before


def writer(buffer: relive.ReplayBuffer, rows: TensorDict) -> Callable[[], object]:
    steps = itertools.cycle(
        [rows[:, step : step + 1].clone() for step in range(rows.shape[1])[:64]]
    )
    return lambda: buffer.extend(next(steps))


def by_hand(rows: TensorDict) -> dict[str, Callable[[], object]]:
    """Sampling from a flat tensor for each field, and a copy of as many consecutive rows."""
    columns = [values.flatten(0, 1).contiguous() for values in rows.values(True, True)]
    outputs = [column.new_zeros(BATCH, *column.shape[1:]) for column in columns]

    def sample(outputs: list[torch.Tensor | None]) -> object:
        index = torch.randint(rows.numel(), (BATCH,))
        pairs = zip(columns, outputs, strict=True)
        return [torch.index_select(column, 0, index, out=output) for column, output in pairs]

    def copy() -> None:
        size = min(BATCH, rows.numel())
        start = random.randint(0, rows.numel() - size)
        for column, output in zip(columns, outputs, strict=True):
            output[:size].copy_(column[start : start + size])

    # New outputs cost page faults, or none, by what malloc has kept. Reused ones never do.
    fresh = [None] * len(columns)
    return {BY_HAND: partial(sample, fresh), IN_PLACE: partial(sample, outputs), MEMCPY: copy}


def on_two(call: Callable[[], object]) -> Callable[[], None]:
    def turn() -> None:
        torch.set_num_threads(2)
        call()
        torch.set_num_threads(1)

    return turn
