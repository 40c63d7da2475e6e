"""Run the same small programs on TorchRL and on Relive, and compare keys, shapes and dtypes."""

from __future__ import annotations

import logging
import sys
from types import SimpleNamespace

import torch
import torchrl.data
import torchrl.data.replay_buffers

import relive
from benchmarks.workloads import control_rows

# Prioritized batches always carry these in Relive; docs/porting.md says why.
OUR_EXTRA_KEYS = {"index_generation", "anchor_generation"}


def rows():
    data, numbers = control_rows(24), torch.arange(24)
    data["next", "done"] = (numbers % 8 == 7)[:, None]
    return data.update(
        {"member": numbers % 2, "query": numbers // 4, "policy_version": numbers * 0}
    )


def filled(lib, storage="LazyTensorStorage", **options):
    buffer = lib.TensorDictReplayBuffer(storage=getattr(lib, storage)(50), **options)
    buffer.extend(rows())
    return buffer


def tracked(lib):
    return filled(lib, writer=lib.TensorDictRoundRobinWriter(track_generations=True))


def offline_to_online(lib):
    dataset = lib.ReplayBuffer(storage=lib.TensorStorage(rows()))
    buffer = lib.OfflineToOnlineReplayBuffer(dataset, online_capacity=50)
    buffer.extend(rows())
    return buffer.sample(8)


PROGRAMS = {
    "uniform": lambda lib: filled(lib).sample(8),
    "prioritized": lambda lib: filled(lib, sampler=lib.PrioritizedSampler(50, 1, 1)).sample(8),
    "slices": lambda lib: filled(lib, sampler=lib.SliceSampler(slice_len=4)).sample(8),
    "sequences": lambda lib: filled(lib, sample_unit=lib.Sequence(3)).sample(2),
    "generations": lambda lib: tracked(lib).sample(8),
    "ensemble": lambda lib: lib.ReplayBufferEnsemble(tracked(lib), tracked(lib)).sample(8),
    "ensemble info": lambda lib: lib.ReplayBufferEnsemble(tracked(lib), tracked(lib)).sample(
        8, True
    )[1],
    "routed write": lambda lib: lib.ReplayBufferEnsemble(
        tracked(lib), tracked(lib), routing_key="member"
    ).extend(rows()),
    "consuming": lambda lib: filled(lib, consume_after_n_samples=1).sample(30),
    "staleness": lambda lib: filled(lib, sampler=lib.StalenessAwareSampler()).sample(8),
    "prompt groups": lambda lib: filled(lib, sampler=lib.PromptGroupSampler(num_groups=2)).sample(
        8
    ),
    "lazy stack": lambda lib: filled(lib, "LazyStackStorage").sample(8),
    "compressed": lambda lib: filled(lib, "CompressedListStorage").sample(8),
    "offline to online": offline_to_online,
}


def outline(batch) -> dict:
    entries = batch.items(include_nested=True, leaves_only=True)
    return {"": batch.batch_size} | {key: (value.shape, value.dtype) for key, value in entries}


def main() -> None:
    logging.disable(logging.INFO)
    theirs = SimpleNamespace(**vars(torchrl.data.replay_buffers) | vars(torchrl.data))
    failures = 0
    for name, program in PROGRAMS.items():
        expected, found = outline(program(theirs)), outline(program(relive))
        keys = expected.keys() | (found.keys() - OUR_EXTRA_KEYS)
        differences = {
            k: (expected.get(k), found.get(k)) for k in keys if expected.get(k) != found.get(k)
        }
        print(f"{name}: {differences or 'the same'}")
        failures += bool(differences)
    sys.exit(failures)


if __name__ == "__main__":
    main()
