"""Writes a second against the number of writers and shards, and what each costs in CPU time."""

from __future__ import annotations

import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial

import relive
from benchmarks.race import Share
from benchmarks.workloads import ALPHA, BETA, Settings, control_rows
from relive.distributed.cluster import connect

SHARDS, WRITERS, ROWS, SECONDS, ROUNDS = (1, 2, 4), (1, 2, 4, 8), 64, 1.0, 5


class Writer:
    def __init__(self) -> None:
        self.chunk = control_rows(ROWS)

    def use(self, buffer) -> None:
        self.buffer, self.pipeline = buffer, buffer.pipelined()
        for pipelines in (True, False):  # to warm up
            self.write(pipelines, 0, time.time() + 0.1)

    def write(self, pipelines: bool, start: float, end: float) -> tuple[int, float]:
        """How many writes were acknowledged, and when the last was."""
        writer, count = self.pipeline if pipelines else self.buffer, 0
        time.sleep(max(start - time.time(), 0))
        while time.time() < end:
            writer.extend(self.chunk)
            count += 1
        self.pipeline.flush()
        return count, time.time()


def races(settings: Settings) -> Iterator[Share]:
    ray = connect({"num_cpus": 1, "runtime_env": {"env_vars": {"OMP_NUM_THREADS": "1"}}})
    writers = [ray.remote(Writer).options(num_cpus=0).remote() for _ in range(max(WRITERS))]

    def cpu_seconds(buffer) -> float:
        asked = [
            actor.__ray_call__.remote(lambda _: time.process_time()) for actor in buffer._actors
        ]
        return sum(ray.get(asked))

    def measure(buffer, count: int, pipelines: bool) -> tuple[float, float]:
        before, start = cpu_seconds(buffer), time.time() + 0.05
        asked = [each.write.remote(pipelines, start, start + SECONDS) for each in writers[:count]]
        counts, ends = zip(*ray.get(asked), strict=True)
        return sum(counts) / (max(ends) - start), (cpu_seconds(buffer) - before) / sum(counts)

    for shards in SHARDS:
        with tempfile.TemporaryDirectory() as folder, durable(folder, shards, settings) as buffer:
            ray.get([writer.use.remote(buffer) for writer in writers])
            for pipelines, count in itertools.product((False, True), WRITERS):
                rounds = [measure(buffer, count, pipelines) for _ in range(ROUNDS)]
                rate, cost = map(statistics.median, zip(*rounds, strict=True))
                manner = "pipelined" if pipelines else "waiting"
                work = f"{manner} writes a second; shards: {shards}, writers: {count}"
                yield Share(work, rate, style=",.0f")
                if count == max(WRITERS):
                    yield Share("  shards' CPU for each, µs", cost * 1e6, style=",.0f")
            before, turns = cpu_seconds(buffer), 500
            for _ in range(turns):
                batch = buffer.sample()
                buffer.update_tensordict_priority(batch.set("td_error", batch["priority_weight"]))
            cost = (cpu_seconds(buffer) - before) / turns / shards
            yield Share("  a shard's CPU for a learner's turn, µs", cost * 1e6, style=",.0f")
    ray.shutdown()


def durable(folder: str, shards: int, settings: Settings):
    return relive.RayReplayBuffer(
        replay_buffer_cls=partial(relive.TensorDictPrioritizedReplayBuffer, ALPHA, BETA),
        storage=partial(relive.LazyMemmapStorage, settings.rows // shards, scratch_dir=folder),
        batch_size=settings.batch,
        num_shards=shards,
    )
