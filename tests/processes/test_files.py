"""A buffer's file: who may share it, what replaces it, and how much room it takes."""

import errno
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from helpers import assert_whole, run_in_process, start_process, steps
from interrupting import sweep

import relive
from relive import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer


def on_disk(folder, size=1000, **options):
    return TensorDictReplayBuffer(storage=LazyMemmapStorage(size, scratch_dir=folder, **options))


def unshared(namespaces, folder, program):
    """Runs `program` in new namespaces, where `mount` changes nothing for anybody else."""
    command = ["unshare", "--map-root-user", "--mount", *namespaces]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not let us make namespaces")
    start = """
        import os, subprocess, sys
        folder = sys.argv[1]
        def mount(*arguments):
            subprocess.run(["mount", *arguments], check=True)
        # LLVM's OpenMP aborts at a file there that an earlier process with the same id has left.
        mount("-t", "tmpfs", "tmpfs", "/dev/shm")
        import pytest, torch, relive
    """
    code = textwrap.dedent(start) + textwrap.dedent(program)
    result = subprocess.run(
        [*command, sys.executable, "-c", code, folder], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


def test_another_container_or_host_is_refused_until_the_first_is_gone(tmp_path):
    used, left = on_disk(tmp_path / "used"), on_disk(tmp_path / "left")
    left.extend(steps(3))
    del left
    program = """
        with pytest.raises(Exception, match="another container.*namespace"):
            relive.attach(f"{folder}/used")
        ours = relive.attach(f"{folder}/left")
        assert len(ours) == len(relive.attach(f"{folder}/left")) == 3

        with open(f"{folder}/boot_id", "w") as file:
            file.write("0" * 36)
        mount("--bind", file.name, "/proc/sys/kernel/random/boot_id")
        with pytest.raises(Exception, match="another host.*namespace"):
            relive.attach(f"{folder}/left")
    """
    unshared(["--pid", "--fork"], tmp_path, program)
    assert used.extend(steps(2)).tolist() == [0, 1]
    assert len(relive.attach(tmp_path / "left")) == 3


def test_a_fork_into_another_namespace_is_refused(tmp_path):
    program = """
        import ctypes
        buffer = relive.ReplayBuffer(relive.LazyTensorStorage(4), shared=True)
        assert ctypes.CDLL(None).unshare(0x20000000) == 0  # CLONE_NEWPID, for the children
        if os.fork() == 0:
            with pytest.raises(RuntimeError, match="namespace"):
                len(buffer)
            os._exit(7)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    """
    unshared([], tmp_path, program)


def test_full_disks_holes_and_memory_limits(tmp_path):
    program = """
        def on_disk(where, size):
            return relive.ReplayBuffer(relive.LazyMemmapStorage(size, scratch_dir=where))

        small, plain = f"{folder}/small", f"{folder}/plain"
        os.mkdir(small), os.mkdir(plain)
        mount("-t", "tmpfs", "-o", "size=10m", "tmpfs", small)
        mount("-t", "ramfs", "ramfs", plain)  # which cannot punch holes, and states no size

        on_disk(f"{folder}/large", 100_000).extend(torch.ones(10, 100))
        subprocess.run(["cp", "-r", "--sparse=always", f"{folder}/large", small], check=True)
        with pytest.raises(OSError, match="no room"):
            relive.attach(f"{small}/large")

        too_large = on_disk(f"{small}/retried", 100_000)
        with pytest.raises(OSError, match="no room"):
            too_large.extend(torch.ones(10, 100))
        assert len(on_disk(f"{small}/retried", 1000).extend(torch.ones(10, 100))) == 10

        buffer = relive.PrioritizedReplayBuffer(
            1, 1, storage=relive.LazyMemmapStorage(20_000, scratch_dir=plain)
        )
        buffer.extend({"a": torch.ones(5, 100)})
        state, size = buffer.state_dict(), os.path.getsize(f"{plain}/buffer.relive")
        for _ in range(8):
            buffer.extend({"a": torch.full((20_000, 100), 7.0)})
            buffer.load_state_dict(state)
        assert os.path.getsize(f"{plain}/buffer.relive") < 3.5 * size
        buffer.add({"a": torch.ones(100), "b": torch.ones(100)})
        assert buffer["b"].sum() == 100  # in a region that was used before

        mount("-t", "tmpfs", "tmpfs", "/sys/fs/cgroup")
        for line, limit in [
            ("0::/slurm/job_1/step_0", "slurm/job_1/memory.max"),
            ("4:cpu,memory:/system.slice/a.scope", "memory/system.slice/memory.limit_in_bytes"),
        ]:
            os.makedirs(os.path.dirname(limit := f"/sys/fs/cgroup/{limit}"))
            for path, text in [(limit, "1000000\\n"), (f"{folder}/cgroup", f"{line}\\n")]:
                with open(path, "w") as file:
                    file.write(text)
            mount("--bind", f"{folder}/cgroup", f"/proc/{os.getpid()}/cgroup")
            with pytest.raises(MemoryError, match="1,000,000 bytes"):
                relive.ReplayBuffer(relive.LazyTensorStorage(10**6)).add(torch.ones(4))
    """
    unshared([], tmp_path, program)


def test_a_sparse_copy_gets_its_room_when_it_is_opened(tmp_path):
    on_disk(tmp_path / "a", 20_000).extend(steps(5))
    subprocess.run(["cp", "-r", "--sparse=always", tmp_path / "a", tmp_path / "b"], check=True)
    file = tmp_path / "b" / "buffer.relive"
    assert file.stat().st_blocks * 512 < 1e6
    assert_whole(relive.attach(tmp_path / "b")[:])
    assert file.stat().st_blocks * 512 > 20_000 * 433


def load_twice(buffer, state):
    buffer.load_state_dict(state)
    buffer.load_state_dict(state)


@pytest.mark.parametrize("storage", [LazyTensorStorage, LazyMemmapStorage])
def test_views_keep_their_values_when_any_process_loads(storage):
    buffer = TensorDictReplayBuffer(storage=storage(1000), shared=True)
    buffer.extend(steps(100))
    state = buffer.state_dict()
    buffer.extend(steps(100, 100))
    recent = buffer[100:]
    run_in_process(load_twice, buffer, state)
    load_twice(buffer, state)
    buffer.extend(recent)
    assert buffer["id"].tolist() == list(range(200))
    assert_whole(buffer[:])


def test_repeated_loads_do_not_grow_the_file(tmp_path):
    buffer, file = on_disk(tmp_path, 20_000), tmp_path / "buffer.relive"
    buffer.extend(steps(20_000))
    state, first, sizes = buffer.state_dict(), file.stat(), []
    for _ in range(12):
        buffer.load_state_dict(state)
        sizes.append(file.stat().st_size)
        assert file.stat().st_blocks < 1.05 * first.st_blocks
    assert sizes[-1] == sizes[2] < 2.5 * first.st_size


def write_after_a_restart(folder, attached, restarted):
    actor = relive.attach(folder)
    os.write(attached, b"x")
    os.read(restarted, 1)
    for write in (
        lambda: actor.extend(steps(5)),
        lambda: actor.set_("id", torch.ones(1).long()),
        actor.empty,
        lambda: actor.load_state_dict(actor.state_dict()),
    ):
        with pytest.raises(RuntimeError, match=r"replaced.*attach"):
            write()
    assert actor["id"].tolist() == [0]


def test_writers_hear_that_their_buffer_was_replaced(tmp_path):
    on_disk(tmp_path).extend(steps(1))
    attached, restarted = os.pipe(), os.pipe()
    actor = start_process(write_after_a_restart, tmp_path, attached[1], restarted[0])
    os.read(attached[0], 1)
    with pytest.raises(FileExistsError, match=r"attach.*existsok"):
        on_disk(tmp_path)
    learner = on_disk(tmp_path, existsok=True)
    os.write(restarted[1], b"x")
    actor.join(60)
    assert actor.exitcode == 0
    assert len(learner) == 0


def test_nobody_waits_for_a_buffer_that_was_replaced(tmp_path):
    old = on_disk(tmp_path)
    on_disk(tmp_path, existsok=True)
    with pytest.raises(RuntimeError, match="replaced"):
        old.sample(1, wait=True)


def test_a_hard_link_to_a_replaced_file_is_a_buffer_of_its_own(tmp_path):
    on_disk(tmp_path / "a").extend(steps(1))
    subprocess.run(["cp", "-al", tmp_path / "a", tmp_path / "b"], check=True)
    on_disk(tmp_path / "a", existsok=True)
    assert relive.attach(tmp_path / "b").extend(steps(1)).tolist() == [1]


def test_a_failed_creation_does_not_block_the_next(tmp_path):
    with pytest.raises(ValueError, match="batch_size") as kept:
        ReplayBuffer(LazyMemmapStorage(5, scratch_dir=tmp_path), batch_size=0)
    huge = on_disk(tmp_path, 10**13)
    with pytest.raises(OSError, match="no room") as kept:
        huge.extend(steps(1))
    assert kept.value.errno == errno.ENOSPC
    waiting = on_disk(tmp_path)
    with pytest.raises(FileExistsError):  # though it is empty, it is in use
        on_disk(tmp_path)
    assert len(waiting.extend(steps(1))) == 1
    assert os.listdir(tmp_path) == ["buffer.relive"]


def test_an_interrupted_replacement_leaves_the_old_buffer_or_the_new(tmp_path):
    def make():
        old = on_disk(tmp_path, 4, existsok=True)
        old.extend(steps(2))
        return old

    def check(old):
        if len(relive.attach(tmp_path)):
            old.extend(steps(1))
        else:
            with pytest.raises(RuntimeError, match="replaced"):
                old.extend(steps(1))

    sweep(make, lambda _: on_disk(tmp_path, 4, existsok=True), check, sample=40)


def test_a_scratch_dir_may_be_typed_as_in_a_shell(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for typed, meant in [("~/my runs/a/", "my runs/a"), (Path("b/../c"), "c"), ("./d", "d")]:
        on_disk(typed).extend(steps(2))
        assert len(relive.attach(tmp_path / meant)) == len(relive.attach(typed)) == 2
    assert not (tmp_path / "~").exists()


def test_shared_init_lets_another_process_write_first():
    buffer = ReplayBuffer(LazyTensorStorage(4, shared_init=True))
    run_in_process(buffer.extend, torch.arange(3))
    assert buffer[:].tolist() == [0, 1, 2]
