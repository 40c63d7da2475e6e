"""A buffer in Ray actors, on a cluster that stays on this machine."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial

import torch
import torchrl.data

import relive
from benchmarks import floors
from benchmarks.race import FLOOR, OURS, Race
from benchmarks.workloads import ALPHA, BETA, Settings, control_rows
from relive.distributed.cluster import connect

PREFETCH, IN_FLIGHT = 8, 16
LARGE_BATCH, LARGE_ROW, LARGE_ROWS = 256, 1 << 16, 4096  # batches of 16 MiB
PLAIN = "a plain actor"


def races(settings: Settings) -> Iterator[Race]:
    ray = connect({"num_cpus": 1, "runtime_env": {"env_vars": {"OMP_NUM_THREADS": "1"}}})
    yield from small_calls(ray, settings)
    yield from large_calls(ray)
    ray.shutdown()


def small_calls(ray, settings: Settings) -> Iterator[Race]:
    rows, batch = control_rows(settings.rows), settings.batch

    def full(library, kind="TensorDictReplayBuffer", **options):
        size = settings.rows // options.get("num_shards", 1)
        options.setdefault("storage", partial(library.LazyTensorStorage, size))
        buffer = library.RayReplayBuffer(
            replay_buffer_cls=getattr(library, kind),
            remote_config={"num_cpus": 0},
            batch_size=batch,
            **options,
        )
        for part in rows.split(100_000):
            buffer.extend(part.clone())
        return buffer

    ours, theirs, chunk = full(relive), full(torchrl.data), rows[:64].clone()
    bare = partial(floors.through_ray, ray, nbytes := ours.sample().bytes())
    contenders = {OURS: ours.sample, "TorchRL": theirs.sample, FLOOR: bare()}
    yield Race("sample through Ray", contenders, {"TorchRL": 3})
    contenders = {
        OURS: full(relive, prefetch=PREFETCH).sample,
        "TorchRL": theirs.sample,
        "TorchRL, prefetch": full(torchrl.data, prefetch=PREFETCH).sample,
        FLOOR: bare(PREFETCH),
    }
    yield Race(f"the same with prefetch={PREFETCH}", contenders, {"TorchRL": 8})

    prioritized = partial(full, relive, "TensorDictPrioritizedReplayBuffer", alpha=ALPHA, beta=BETA)
    with tempfile.TemporaryDirectory() as folder:
        storage = partial(relive.LazyMemmapStorage, settings.rows, scratch_dir=folder)
        durable = prioritized(storage=storage)
        with ours.pipelined(IN_FLIGHT) as pipelined:
            writers = {OURS: ours, "TorchRL": theirs, "prioritized, on disk": durable}
            contenders = {name: partial(each.extend, chunk) for name, each in writers.items()}
            yield Race("extend, 64 rows", contenders)

            def write(writer) -> None:
                for _ in range(8 * IN_FLIGHT):
                    writer.extend(chunk)
                pipelined.flush()

            contenders = {OURS: partial(write, pipelined), "waiting": partial(write, ours)}
            yield Race(f"{8 * IN_FLIGHT} of those, pipelined", contenders)

    errors = torch.rand(batch)

    def turn(buffer) -> None:
        buffer.update_tensordict_priority(buffer.sample().set("td_error", errors))

    learners = {OURS: prioritized(num_shards=2), "one shard": prioritized()}
    contenders = {name: partial(turn, buffer) for name, buffer in learners.items()}
    contenders |= {
        "two plain actors": floors.turn_through_ray(ray, nbytes, 2),
        "one plain actor": floors.turn_through_ray(ray, nbytes, 1),
    }
    yield Race("prioritized sample and update, two shards", contenders, {"one shard": 1 / 1.3})


def large_calls(ray) -> Iterator[Race]:
    class Plain:
        def __init__(self) -> None:
            self.rows = torch.ones(LARGE_ROWS, LARGE_ROW, dtype=torch.uint8).numpy()

        def same(self):
            return self.rows[:LARGE_BATCH]

        def gathered(self):
            return self.rows[torch.randint(LARGE_ROWS, (LARGE_BATCH,)).numpy()]

        def take(self, batch) -> None:
            pass

    plain = ray.remote(Plain).options(num_cpus=0).remote()
    batch = torch.ones(LARGE_BATCH, LARGE_ROW, dtype=torch.uint8)
    storage = partial(relive.LazyTensorStorage, LARGE_ROWS)
    with relive.RayReplayBuffer(storage=storage, batch_size=LARGE_BATCH) as buffer:
        for _ in range(LARGE_ROWS // LARGE_BATCH):
            buffer.extend(batch)
        contenders = {
            OURS: buffer.sample,
            PLAIN: lambda: ray.get(plain.same.remote()),
            "and a writable copy": lambda: ray.get(plain.same.remote()).copy(),
            "of rows that it gathers": lambda: ray.get(plain.gathered.remote()).copy(),
        }
        yield Race("sample, 16 MiB", contenders, {PLAIN: 1 / 1.5})
        contenders = {
            OURS: partial(buffer.extend, batch),
            PLAIN: lambda: ray.get(plain.take.remote(batch.numpy())),
        }
        yield Race("extend, 16 MiB", contenders, {PLAIN: 1 / 1.5})
