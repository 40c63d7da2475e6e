"""Plain pixel rows, and Atari frames in each library's most saving storage."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import cpprb
import numpy as np
import torch
import torchrl.data
from gymnasium.spaces import Box, Discrete
from stable_baselines3.common.buffers import ReplayBuffer as SB3Buffer

import relive
from benchmarks.atari import KEYS, random_play, resident_bytes
from benchmarks.core import LIBRARIES
from benchmarks.race import OURS, Race, Share
from benchmarks.workloads import Settings, full_buffer, full_cpprb, pixel_rows

ROWS, PLAYED, CHUNK, BATCH = 20_000, 24_000, 100, 32  # so that each ring has wrapped
RAW_BYTES = 7300
COMPRESSED_BYTES = {"pong": 500, "breakout": None, "seaquest": 1000}
RAW, TORCHRL = "Relive, raw", "TorchRL, compressed"


def races(settings: Settings) -> Iterator[Race | Share]:
    yield plain_rows(settings.batch)
    for game in COMPRESSED_BYTES:
        yield from frames_of(game)


def plain_rows(batch: int) -> Race:
    rows = pixel_rows(ROWS)
    contenders = {
        name: partial(full_buffer(library, rows).sample, batch)
        for name, library in LIBRARIES.items()
    }
    # As many bytes, in one piece, from memory that is as cold as the buffer's.
    pieces = itertools.cycle(
        rows["observation"]
        .numpy()[: ROWS // (2 * batch) * 2 * batch]
        .reshape(-1, 2 * batch, 4, 84, 84)
    )
    target = np.empty_like(next(pieces))
    contenders |= {
        "cpprb": partial(full_cpprb(rows).sample, batch),
        "memcpy": lambda: np.copyto(target, next(pieces)),
    }
    return Race("pixel sample", contenders, {"TorchRL": 8, "cpprb": 1.1, "memcpy": 0.85})


def frames_of(game: str) -> Iterator[Race | Share]:
    chunks = [batch[0].select(*KEYS) for batch in random_play(game, PLAYED)]
    makers = {
        OURS: partial(keyed, relive, relive.FrameStorage),
        RAW: partial(keyed, relive, partial(relive.FrameStorage, codec=None)),
        **PEERS,
    }
    limits, writes, samples = {OURS: COMPRESSED_BYTES[game], RAW: RAW_BYTES}, {}, {}
    for name, make in makers.items():
        before = resident_bytes()
        write, samples[name] = make(ROWS)
        for chunk in chunks:
            write(chunk)
        yield Share(
            f"{game}: resident bytes a step, {name}",
            (resident_bytes() - before) / ROWS,
            limits.get(name),
            ",.0f",
        )
        stream = itertools.cycle(chunks)
        writes[name] = lambda write=write, stream=stream: write(next(stream))
    yield Race(f"{game}: sample {BATCH}", {n: samples[n] for n in (OURS, TORCHRL)}, {TORCHRL: 6})
    raw = {OURS: samples[RAW], "cpprb": samples["cpprb"], "SB3": samples["SB3"]}
    yield Race(f"{game}: sample {BATCH}, raw", raw, {"cpprb": 1})
    yield Race(f"{game}: write {CHUNK} steps", writes, {"cpprb": 1, "SB3": 1})


def keyed(library, storage, rows: int) -> tuple[Callable, Callable]:
    buffer = library.ReplayBuffer(storage=storage(rows), batch_size=BATCH)
    return buffer.extend, buffer.sample


def cpprb_stacks(rows: int) -> tuple[Callable, Callable]:
    """It wants the stack last, and to be told where episodes end."""
    fields = {
        "obs": {"shape": (84, 84, 4), "dtype": np.uint8},
        "act": {"dtype": np.int64},
        "rew": {},
        "done": {},
    }
    buffer = cpprb.ReplayBuffer(rows, fields, next_of="obs", stack_compress="obs")

    def write(chunk) -> None:
        ends = chunk["next", "done"].view(-1)[:-1].nonzero().view(-1) + 1
        for part in torch.arange(len(chunk)).tensor_split(ends):
            steps = chunk[int(part[0]) : int(part[-1]) + 1]
            buffer.add(
                obs=steps["observation"].movedim(1, -1).numpy(),
                next_obs=steps["next", "observation"].movedim(1, -1).numpy(),
                act=steps["action"].numpy(),
                rew=steps["next", "reward"].numpy(),
                done=steps["next", "done"].numpy(),
            )
            if steps["next", "done"][-1]:
                buffer.on_episode_end()

    return write, partial(buffer.sample, BATCH)


def sb3_stacks(rows: int) -> tuple[Callable, Callable]:
    saving = {"optimize_memory_usage": True, "handle_timeout_termination": False}
    buffer = SB3Buffer(rows, Box(0, 255, (4, 84, 84), np.uint8), Discrete(18), "cpu", **saving)
    keys = "observation", ("next", "observation"), "action", ("next", "reward"), ("next", "done")

    def write(chunk) -> None:
        for step in zip(*(chunk[key].numpy() for key in keys), strict=True):
            buffer.add(*step, [{}])

    return write, partial(buffer.sample, BATCH)


PEERS = {
    TORCHRL: partial(keyed, torchrl.data, torchrl.data.CompressedListStorage),
    "cpprb": cpprb_stacks,
    "SB3": sb3_stacks,
}
