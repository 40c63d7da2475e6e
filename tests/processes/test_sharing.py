import copy
import gc
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import assert_whole, priorities_of, run_in_process, start_process, steps

import relive
from relive import (
    LazyMemmapStorage,
    LazyTensorStorage,
    ListStorage,
    PrioritizedSampler,
    ReplayBuffer,
    SamplerWithoutReplacement,
    TensorDictMaxValueWriter,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
    TensorStorage,
)


def act_and_learn(buffers):
    prioritized, on_disk, best, epochs, wrapped = buffers
    for buffer in (prioritized, on_disk):
        buffer.extend(steps(3))
        buffer.update_priority([0, 2], [5.0, 0.5])
        buffer.sampler.beta = 0.25
        buffer.extend(steps(1, 3).set("later", torch.ones(1)))
    best.extend(steps(3, 7))
    assert epochs.sample(2).tolist() == [1, 2]
    wrapped.extend(torch.tensor([7, 8]))


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_another_process_works_on_the_same_buffers(method):
    own_tensor = torch.zeros(3, dtype=torch.int64)
    buffers = [
        TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(9), shared=True),
        TensorDictPrioritizedReplayBuffer(
            1, 1, storage=LazyMemmapStorage(9), generator=torch.Generator()
        ),
        TensorDictReplayBuffer(storage=LazyTensorStorage(2), writer=TensorDictMaxValueWriter("id")),
        ReplayBuffer(LazyTensorStorage(9), SamplerWithoutReplacement(shuffle=False)),
        ReplayBuffer(TensorStorage(own_tensor), shared=True),
    ]
    prioritized, on_disk, best, epochs, _ = buffers
    best.extend(steps(2))
    epochs.extend(torch.arange(5))
    epochs.sample(1)
    assert (best.share().shared, epochs.share().shared, on_disk.shared) == (True, True, True)

    run_in_process(act_and_learn, buffers, method=method)

    for buffer in (prioritized, on_disk):
        assert (priorities_of(buffer), buffer.sampler.beta) == ([5, 1, 0.5, 5], 0.25)
        assert buffer["later"].tolist() == [0, 0, 0, 1]
        assert_whole(buffer.sample(20))
    assert sorted(best["id"].tolist()) == [8, 9]
    assert best.add(steps(1, 8)[0]) is None
    assert epochs.sample(9).tolist() == [3, 4]
    assert epochs.stats()["samples_returned"] == 5
    assert own_tensor.tolist() == [7, 8, 0]


def write_hundred(buffer, first):
    for number in range(first, first + 100):
        buffer.add(steps(1, number)[0])


def test_workers_of_a_pool_race_for_the_first_write():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(1000), shared=True)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        pool.starmap(write_hundred, [(buffer, first) for first in range(0, 600, 100)])
    assert sorted(buffer["id"].tolist()) == list(range(600))
    assert_whole(buffer[:])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_unshared_buffer_reaches_a_process_as_a_copy(method):
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(1000))
    buffer.extend(steps(5))
    run_in_process(write_hundred, buffer, 0, method=method)
    assert len(buffer) == 5


def test_plain_copies_of_a_shared_buffer_are_independent(tensor_storage):
    buffer = ReplayBuffer(tensor_storage(9), shared=True)
    buffer.extend(torch.arange(2))
    for other in (copy.deepcopy(buffer), pickle.loads(pickle.dumps(buffer))):
        assert other.add(torch.tensor(5)) == 2
    assert len(buffer) == 2
    with pytest.raises(ValueError, match="stays shared"):
        buffer.share(False)


def keep_writing(buffer):
    while True:
        first = buffer.write_count
        buffer.extend(steps(300, first))


@pytest.mark.parametrize("prefetch", [None, 2])
def test_large_batches_are_whole_while_another_process_overwrites_them(prefetch):
    buffer = TensorDictPrioritizedReplayBuffer(
        1, 1, storage=LazyTensorStorage(900), shared=True, prefetch=prefetch
    )
    writer = start_process(keep_writing, buffer)
    try:
        while buffer.write_count < 200_000:
            batch = buffer.sample(5000, wait=True, timeout=60)  # copied outside the lock
            assert_whole(batch)
            assert torch.equal(batch["id"], batch["index_generation"] * 900 + batch["index"])
    finally:
        writer.kill()


def test_a_load_and_an_empty_in_one_process_reach_the_others(tmp_path):
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(9), shared=True, prefetch=2)
    buffer.extend(steps(2))
    buffer.dumps(tmp_path)
    buffer.extend(steps(7, 2))
    buffer.sample(50)
    run_in_process(buffer.loads, tmp_path)
    assert set(buffer.sample(50)["id"].tolist()) == {0, 1}
    run_in_process(buffer.empty)
    assert not buffer.can_sample(50)
    with pytest.raises(RuntimeError, match="empty"):
        buffer.sample(50)


class Counting(relive.Sampler):
    calls = 0

    def sample(self, storage, batch_size):
        self.calls += 1
        return torch.zeros(batch_size, dtype=torch.int64), {}


def sampling_is_refused(buffer):
    with pytest.raises(RuntimeError, match="state of Counting"):
        buffer.sample(1)


def test_what_cannot_be_shared_is_refused():
    with pytest.raises(ValueError, match="CPU tensor storage"):
        ReplayBuffer(ListStorage(9), shared=True)
    with pytest.raises(ValueError, match="not contiguous"):
        ReplayBuffer(TensorStorage(torch.zeros(3, 2, 2).mT)).share()
    buffer = ReplayBuffer(LazyMemmapStorage(9), Counting())
    buffer.add(torch.tensor(1))
    with pytest.raises(RuntimeError, match="requires_shared_state"):
        buffer.share()
    run_in_process(sampling_is_refused, buffer)

    stateless = Counting()
    stateless.requires_shared_state = False
    buffer.set_sampler(stateless)
    run_in_process(buffer.share().sample, 1)


def test_an_unrelated_process_attaches(tmp_path):
    storage = LazyMemmapStorage(12, scratch_dir=tmp_path, ndim=2)
    buffer = TensorDictPrioritizedReplayBuffer(
        0.5, 1, ("my", "error"), storage=storage, batch_size=5
    )
    program = (
        "import sys, torch, relive\n"
        "buffer = relive.attach(sys.argv[1])\n"
        "assert type(buffer) is relive.TensorDictPrioritizedReplayBuffer\n"
        "buffer.extend({'my': {'error': torch.tensor([[2.0], [3.0]])}})\n"
        "assert buffer.sample()['index'].shape == (5, 2)\n"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True, timeout=100)
    assert (priorities_of(buffer), buffer.stats()["sample_calls"]) == ([2, 3], 1)


def test_attaching_follows_new_parts_and_asks_for_code(tmp_path):
    buffer = ReplayBuffer(LazyMemmapStorage(9, scratch_dir=tmp_path), transform=torch.neg)
    buffer.extend(torch.tensor([1, 2]))
    buffer.set_sampler(PrioritizedSampler(9, 1, 1, eps=0.0))
    buffer.update_priority(0, 0.0)
    with pytest.warns(UserWarning, match="transform"):
        assert relive.attach(tmp_path).sample(9).tolist() == [2] * 9
    assert relive.attach(tmp_path, transform=torch.neg, batch_size=3).sample().tolist() == [-2] * 3
    assert relive.attach(tmp_path, transform=None).batch_size is None


def test_a_file_that_was_copied_while_locked_opens(tmp_path):
    class CopiesTheFile(relive.RandomSampler):
        def sample(self, storage, batch_size):
            shutil.copytree(tmp_path / "live", tmp_path / "copy")
            return super().sample(storage, batch_size)

    buffer = ReplayBuffer(LazyMemmapStorage(9, scratch_dir=tmp_path / "live"), CopiesTheFile())
    buffer.add(torch.tensor(4))
    run_in_process(buffer.sample, 1)
    with pytest.raises(ValueError, match=r"CopiesTheFile.*sampler="):
        relive.attach(tmp_path / "copy")
    assert relive.attach(tmp_path / "copy", sampler=relive.RandomSampler()).sample(1) == 4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"x" * len(data), "not the file of a Relive buffer"),
        (lambda data: data[:16] + b"\x03" + data[17:], "format version 3"),
        (lambda data: data.replace(b'"arrays"', b'"arrayz"'), "damaged"),
    ],
)
def test_attaching_to_a_damaged_file_names_it(tmp_path, damage, message):
    with pytest.raises(FileNotFoundError, match="no disk-backed buffer"):
        relive.attach(tmp_path)
    ReplayBuffer(LazyMemmapStorage(9, scratch_dir=tmp_path)).extend(steps(3))
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    errors = []  # which keep the first attempt's file open during the second
    for _ in range(2):
        with pytest.raises(relive.CheckpointError, match=f"{path.name}.*{message}") as error:
            relive.attach(tmp_path)
        errors.append(error)


def test_scratch_space_is_private_nameless_and_gone_after_a_kill(tmp_path):
    program = (
        "import sys, torch, relive\n"
        "kinds = relive.LazyTensorStorage, relive.LazyMemmapStorage\n"
        "buffers = [relive.ReplayBuffer(kind(100), shared=True) for kind in kinds]\n"
        "for buffer in buffers: buffer.extend(torch.ones(100, 9))\n"
        "print(flush=True); sys.stdin.read()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", program], env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes
    ) as child:
        child.stdout.readline()
        files = [fd.stat() for fd in Path(f"/proc/{child.pid}/fd").iterdir() if int(fd.name) > 2]
        assert [(file.st_nlink, file.st_mode & 0o777) for file in files] == [(0, 0o600)] * 2
        child.send_signal(signal.SIGKILL)
    left = {path.name.split(".")[0] for path in tmp_path.rglob("*") if path.is_file()}
    assert left <= {"_remote_module_non_scriptable"}  # which older torch writes as it is imported


def test_sharing_leaves_untouched_capacity_unallocated():
    def shared_megabytes():
        gc.collect()  # or an earlier test's file might be closed while they are listed
        links = [fd for fd in Path("/proc/self/fd").iterdir() if fd.exists()]
        return (
            sum(fd.stat().st_blocks for fd in links if "memfd:relive" in str(fd.readlink())) / 2048
        )

    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(1_000_000))
    buffer.extend(steps(1000))
    before = shared_megabytes()
    buffer.share()
    assert 0.3 < shared_megabytes() - before < 30
    assert_whole(buffer.sample(100))


def hold_the_lock(buffer, holding):
    class Stuck(relive.RandomSampler):
        def sample(self, storage, batch_size):
            holding.set()
            time.sleep(100)

    ReplayBuffer(buffer.storage, Stuck()).sample(1)


def test_ctrl_c_interrupts_waiting_for_the_lock_and_a_kill_frees_it():
    buffer, holding = ReplayBuffer(LazyTensorStorage(9), shared=True), multiprocessing.Event()
    buffer.add(torch.tensor(1))
    holder = start_process(hold_the_lock, buffer, holding)
    assert holding.wait(60)
    start_process(lambda: (time.sleep(0.2), os.kill(os.getppid(), signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt):
        len(buffer)
    holder.kill()
    assert len(buffer) == 1


def test_attaching_early_or_with_other_parts_leaves_no_trace(tmp_path):
    storage = LazyMemmapStorage(100_000, scratch_dir=tmp_path)
    with pytest.warns(UserWarning, match="no buffer"):
        relive.attach(tmp_path)
    TensorDictPrioritizedReplayBuffer(1, 1, storage=storage).extend(steps(3))
    del storage
    sizes = set()
    for _ in range(3):
        run_in_process(lambda: relive.attach(tmp_path, sampler=PrioritizedSampler(9, 1, 1)))
        assert isinstance(relive.attach(tmp_path), TensorDictPrioritizedReplayBuffer)
        sizes.add((tmp_path / "buffer.relive").stat().st_blocks // 1000)
    assert len(sizes) == 1


def test_shared_wrapped_tensors_cannot_be_loaded_into():
    buffer = ReplayBuffer(TensorStorage(torch.zeros(3)), shared=True)
    with pytest.raises(ValueError, match="before it is shared"):
        buffer.load_state_dict(buffer.state_dict())
