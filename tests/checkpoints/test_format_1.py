"""Files of format 1, which every later version must open.

Each was written by the function of its name. After adding a kind, run this file as a script, with
`tests` on the path; it never replaces a file.
"""

import gzip
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same, assert_whole, episodes, priorities_of, seeded, steps

import relive

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
SIZE = 12


def rollouts(first):
    data = episodes(3, 5, first=first)
    ids = data["id"]
    return data.update({"query": ids // 4, "policy_version": ids // 8 % 3, "td_error": ids + 1.0})


def filled(storage, kind=relive.TensorDictReplayBuffer, batch_size=4, **parts):
    """A buffer that has wrapped around."""
    buffer = kind(storage=storage, batch_size=batch_size, **parts)
    for first in (0, 8):
        buffer.extend(rollouts(first)[None] if storage.ndim == 2 else rollouts(first))
    return buffer


def tensors(folder, **options):
    if folder is None:
        return relive.LazyTensorStorage(SIZE, **options)
    return relive.LazyMemmapStorage(SIZE, scratch_dir=folder, **options)


def frames(folder=None):
    def stacks(numbers):
        return steps(30)["pixels"][numbers[:, None] + torch.arange(3)]

    buffer = relive.ReplayBuffer(relive.FrameStorage(SIZE, scratch_dir=folder), batch_size=4)
    for ids in torch.arange(16).split(8):
        buffer.extend({"observation": stacks(ids), "next": {"observation": stacks(ids + 1)}})
    return buffer


def slices(folder=None):
    return filled(tensors(folder), sampler=relive.SliceSampler(slice_len=2))


def prioritized_slices_of_lanes(folder=None):
    sampler = relive.PrioritizedSliceSampler(SIZE, 0.7, 0.4, num_slices=2)
    return filled(tensors(folder, ndim=2), sampler=sampler)


def n_step(folder=None):
    writer = relive.TensorDictRoundRobinWriter(track_generations=True)
    return filled(tensors(folder), sample_unit=relive.NStep(3, 0.5), writer=writer)


def prompt_groups(folder=None):
    sampler = relive.PromptGroupSampler(num_groups=2, strategy="recency")
    return filled(tensors(folder), sampler=sampler)


def staleness(folder=None):
    buffer = filled(tensors(folder), sampler=relive.StalenessAwareSampler(max_staleness=1))
    buffer.sampler.consumer_version = 2
    return buffer


def best_records(folder=None):
    return filled(tensors(folder), writer=relive.TensorDictMaxValueWriter("id"))


def half_an_epoch(folder=None):
    buffer = filled(tensors(folder), sampler=relive.SamplerWithoutReplacement(shuffle=False))
    buffer.sample()
    return buffer


def consuming(folder=None):
    buffer = filled(tensors(folder), batch_size=SIZE, consume_after_n_samples=2)
    buffer.sample()
    buffer.extend(rollouts(16))
    return buffer


def rate_limited(folder=None):
    buffer = filled(tensors(folder), relive.RateLimitedReplayBuffer, samples_per_insert=2)
    buffer.sample()
    return buffer


def ensemble():
    return relive.ReplayBufferEnsemble(slices(), slices(), p=[1, 3], batch_size=8)


def offline_and_online():
    dataset = filled(tensors(None), batch_size=None)
    buffer = relive.OfflineToOnlineReplayBuffer(dataset, online_capacity=SIZE, batch_size=16)
    buffer.extend(steps(5, 100))
    buffer.anneal(1, 2)
    return buffer


def texts(storage):
    buffer = relive.ReplayBuffer(storage(SIZE), batch_size=1)
    for number in range(16):
        buffer.add({"tokens": torch.arange(10 * number), "text": "é" * number})
    return buffer


def plain_values():
    buffer = relive.ReplayBuffer(relive.ListStorage(100), batch_size=1)
    buffer.extend([(n, 1.5, b"\0", np.arange(2), torch.ones(2).bfloat16()) for n in range(70)])
    return buffer


def learner(weight=2.0, buffer=None):
    model = torch.nn.Linear(2, 1, bias=False)
    torch.nn.init.constant_(model.weight, weight)
    return relive.CheckpointGroup(
        {"model": model, "buffer": slices() if buffer is None else buffer}
    )


DISK_BACKED = [frames, slices, prioritized_slices_of_lanes, n_step, prompt_groups, staleness]
DISK_BACKED += [best_records, half_an_epoch, consuming, rate_limited]
FILES = {make.__name__: make for make in DISK_BACKED}
CHECKPOINTS = FILES | {
    "ensemble": ensemble,
    "offline_and_online": offline_and_online,
    "ragged": partial(texts, relive.LazyStackStorage),
    "compressed": partial(texts, relive.CompressedListStorage),
    "plain_values": plain_values,
}


def unpacked(name, folder):
    shutil.unpack_archive(FIXTURES / f"{name}.zip", folder)
    return folder


def behaviour(buffer):
    """The class, counters and records of a buffer and of those within it, and its next batches."""
    if isinstance(buffer, relive.ReplayBufferEnsemble):
        seen = [behaviour(buffer[number]) for number in range(len(buffer))]
    elif isinstance(buffer, relive.OfflineToOnlineReplayBuffer):
        seen = [buffer.offline_buffer[:], buffer.online_buffer[:], buffer.offline_fraction]
    else:
        counters = [buffer.write_count, buffer.stats()["samples_returned"], len(buffer)]
        records = buffer.storage.flatten()
        seen = [counters, [records.get(slot) for slot in range(len(records))]]
    buffer.set_rng(seeded())
    return [type(buffer).__name__, seen, [buffer.sample() for _ in range(2)]]


def assert_alike(opened, made):
    assert_same(behaviour(opened), behaviour(made))
    if isinstance(made, relive.TensorDictReplayBuffer):
        data = rollouts(40)[None] if made.storage.ndim == 2 else rollouts(40)
        assert_same(opened.extend(data), made.extend(data))
        assert_same(behaviour(opened), behaviour(made))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_opens_whole(name, tmp_path):
    assert_alike(relive.load(unpacked(f"checkpoints/{name}", tmp_path)), CHECKPOINTS[name]())


@pytest.mark.parametrize("name", FILES)
def test_a_disk_backed_buffer_opens_whole(name, tmp_path):
    assert_alike(relive.attach(unpacked(f"files/{name}", tmp_path)), FILES[name]())


@pytest.mark.parametrize("name", ["frames", "ensemble", "plain_values"])
def test_a_save_replaces_such_a_checkpoint(name, tmp_path):
    old, fresh = unpacked(f"checkpoints/{name}", tmp_path / "old"), tmp_path / "fresh"
    for folder in (old, fresh):
        CHECKPOINTS[name]().dumps(folder)
    assert len([*old.iterdir()]) == len([*fresh.iterdir()])
    assert_alike(relive.load(old), CHECKPOINTS[name]())


def test_a_group_opens_whole(tmp_path):
    buffer = slices()
    buffer.empty()
    (group := learner(0.0, buffer)).loads(unpacked("checkpoints/group", tmp_path))
    assert group.state_dict()["model"]["weight"].tolist() == [[2, 2]]
    assert_alike(buffer, slices())


def test_a_prioritized_buffer_opens_whole(tmp_path):
    packed = (FIXTURES / "buffer.relive.gz").read_bytes()
    (tmp_path / "buffer.relive").write_bytes(gzip.decompress(packed))
    for buffer in (relive.load(FIXTURES / "checkpoint"), relive.attach(tmp_path)):
        assert isinstance(buffer, relive.TensorDictPrioritizedReplayBuffer)
        assert (buffer["id"].tolist(), buffer.write_count) == ([10, 11, *range(2, 10)], 12)
        assert (priorities_of(buffer), buffer.sampler.alpha) == ([2, 0.5, *[1] * 8], 0.7)
        assert buffer.add(steps(1, 6)[0]) == 2
        assert_whole(buffer.sample())


def test_what_is_written_names_no_module_of_ours_and_no_path(tmp_path):
    for name, write in writers().items():
        write(tmp_path / name)
    for file in filter(Path.is_file, tmp_path.rglob("*")):
        content = file.read_bytes()
        assert b"relive." not in content and bytes(tmp_path) not in content, file


def writers():
    saved = CHECKPOINTS | {"group": learner}
    checkpoints = {f"checkpoints/{name}": make().dumps for name, make in saved.items()}
    return checkpoints | {f"files/{name}": make for name, make in FILES.items()}


if __name__ == "__main__":
    for name, write in writers().items():
        if not (FIXTURES / f"{name}.zip").exists():
            with tempfile.TemporaryDirectory() as folder:
                write(folder)
                shutil.make_archive(FIXTURES / name, "zip", folder)
