"""Real Atari steps, and the memory that a process holds.

python -m benchmarks.atari    # fills a buffer with 1,000,000 steps of Pong
"""

from __future__ import annotations

import argparse
import ctypes
import gc
import os
import sys
import time
from pathlib import Path

import torch
from ale_py.vector_env import AtariVectorEnv
from rich.progress import track

import relive

MOST_BYTES = 10**9
KEYS = ("observation", "action", "next")


def random_play(game: str, steps: int, envs: int = 1) -> relive.Collector:
    """With sticky actions, as in the v5 environments."""
    return relive.Collector(
        lambda: AtariVectorEnv(game, envs, num_threads=envs, repeat_action_probability=0.25),
        frames_per_batch=100 * envs,
        total_frames=steps,
        seed=0,
    )


def resident_bytes() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--envs", type=int, default=2, help="each on a thread")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    empty, writing, kept = resident_bytes(), 0.0, {}
    buffer = relive.TensorDictReplayBuffer(storage=relive.FrameStorage(arguments.steps))
    batches = arguments.steps // (100 * arguments.envs)
    for batch in track(random_play("pong", arguments.steps, arguments.envs), "playing", batches):
        steps, start = batch.reshape(-1), time.thread_time()
        index = buffer.extend(steps)
        writing += time.thread_time() - start
        if index[0] % 10_000 == 0:
            kept[int(index[0])] = steps[0].clone()
    above, stats = resident_bytes() - empty, buffer.stats()
    intact = all((buffer[slot].exclude("index") == step).all() for slot, step in kept.items())
    print(
        f"{len(buffer):,} steps: {above / 1e6:,.0f} MB resident above the empty process, "
        f"{stats['bytes_held'] / len(buffer):.0f} bytes a step, {stats['saving']:.0f} times less "
        f"than plain; {len(buffer) / writing:,.0f} steps written a second; "
        f"{len(kept)} spot checks {'agree' if intact else 'DIFFER'}"
    )
    return 0 if intact and above < MOST_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
