"""A checkpoint's bytes and files follow its data."""

import os
import signal

import pytest
import torch
from helpers import assert_same, start_process

import relive


def files(folder):
    return {entry.name: entry.stat().st_size for entry in os.scandir(folder)}


def size(folder):
    return sum(files(folder).values())


def written_by(subject, folder):
    before = files(folder)
    subject.dumps(folder)
    return sum(size for _, size in files(folder).items() - before.items())


def holding(data, capacity=None):
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(capacity or len(data)))
    buffer.extend(data)
    return buffer


def test_many_saves_of_a_growing_buffer(tmp_path):
    buffer = relive.PrioritizedReplayBuffer(1, 1, storage=relive.LazyTensorStorage(10**7))
    written = 0
    for count in (10, *[10_000] * 10):
        buffer.extend(torch.rand(count, 12))
        buffer.update_priority(torch.randint(len(buffer), [50]), torch.rand(50))
        written += written_by(buffer, tmp_path)
        assert len(files(tmp_path)) < 250
        assert size(tmp_path) < 1.1 * 64 * len(buffer) + 5000
    assert written < 3 * size(tmp_path)
    assert_same(relive.load(tmp_path).state_dict(), buffer.state_dict())


def test_hundreds_of_small_fields(tmp_path):
    buffer = holding({f"field {n}": torch.rand(2000) for n in range(300)}, 2000)
    buffer.dumps(tmp_path)
    assert len(files(tmp_path)) < 10
    assert size(tmp_path) < 1.1 * 300 * 2000 * 4
    assert_same(relive.load(tmp_path)[:], buffer[:])


@pytest.mark.parametrize("kind", ["group", "ensemble"])
def test_many_small_members(tmp_path, kind):
    def make():
        members = [holding(torch.rand(5, 3)) for _ in range(100)]
        if kind == "ensemble":
            return relive.ReplayBufferEnsemble(*members)
        return relive.CheckpointGroup({str(n): member for n, member in enumerate(members)})

    (saved := make()).dumps(tmp_path)
    assert len(files(tmp_path)) < 10
    (loaded := make()).loads(tmp_path)
    assert_same(loaded.state_dict(), saved.state_dict())


def test_a_large_model_beside_a_small_buffer(tmp_path):
    def make():
        model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(500)))
        return relive.CheckpointGroup({"buffer": holding(torch.rand(9)), "model": model}), model

    (saved, model), (loaded, _) = make(), make()
    saved.dumps(tmp_path)
    assert len(files(tmp_path)) < 150
    model[7].weight.data += 1
    assert written_by(saved, tmp_path) < 0.1 * size(tmp_path)
    loaded.loads(tmp_path)
    assert_same(loaded.state_dict(), saved.state_dict())


@pytest.mark.parametrize("large_first", [False, True])
def test_a_list_of_uneven_records(tmp_path, large_first):
    large, small = [torch.rand(50_000) for _ in range(70)], list(range(20_000))
    buffer = relive.ReplayBuffer(relive.ListStorage(10**6))
    buffer.extend(large + small if large_first else small + large)
    buffer.dumps(tmp_path)
    assert len(files(tmp_path)) < 70
    assert max(files(tmp_path).values()) < 1e6
    buffer[30] = torch.rand(50_000)
    assert written_by(buffer, tmp_path) < 0.1 * size(tmp_path)
    assert_same(relive.load(tmp_path).storage[:], buffer.storage[:])


@pytest.mark.parametrize(
    "sampler", [relive.SamplerWithoutReplacement, lambda: relive.PrioritizedSampler(10**8, 1, 1)]
)
def test_a_huge_capacity_with_few_rows(tmp_path, sampler):
    buffer = relive.ReplayBuffer(relive.LazyTensorStorage(10**8), sampler)
    buffer.extend(torch.rand(10))
    buffer.dumps(tmp_path)
    assert size(tmp_path) < 5000


class Fatal(torch.nn.Identity):
    def state_dict(self):
        os.kill(os.getpid(), signal.SIGKILL)


def test_killed_saves_do_not_pile_up(tmp_path):
    holding(torch.rand(9)).dumps(tmp_path)
    for _ in range(4):
        buffer = holding(torch.rand(20_000))
        buffer.append_transform(Fatal())
        process = start_process(buffer.dumps, tmp_path)
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert 40_000 < size(tmp_path) < 100_000


def test_the_chunks_of_a_lost_manifest_go(tmp_path):
    holding(torch.rand(20_000)).dumps(tmp_path)
    (tmp_path / "manifest.json").unlink()
    holding(torch.rand(9)).dumps(tmp_path)
    assert size(tmp_path) < 5000
