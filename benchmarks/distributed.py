"""A buffer in a Ray actor, on a cluster that stays on this machine."""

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

PREFETCH = 8


def races(settings: Settings) -> Iterator[Race]:
    ray = connect({"num_cpus": 1, "runtime_env": {"env_vars": {"OMP_NUM_THREADS": "1"}}})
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
    bare = partial(floors.through_ray, ray, ours.sample().bytes())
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
        durable, errors = prioritized(storage=storage), torch.rand(batch)
        writers = {OURS: ours, "TorchRL": theirs, "prioritized, on disk": durable}
        yield Race(
            "extend, 64 rows", {name: partial(b.extend, chunk) for name, b in writers.items()}
        )

        def turn(buffer) -> None:
            buffer.update_tensordict_priority(buffer.sample().set("td_error", errors))

        learners = {OURS: durable, "two shards": prioritized(num_shards=2)}
        yield Race(
            "prioritized sample and update",
            {name: partial(turn, b) for name, b in learners.items()},
        )
    ray.shutdown()
