"""Finding a buffer or a queue by its name."""

import math
import os
import secrets
import signal
import stat
import threading
import time
from pathlib import Path

import pytest
import torch
from helpers import run_in_process, start_process, steps

import relive

MAKERS = {
    "buffer": lambda folder: relive.TensorDictPrioritizedReplayBuffer(
        0.5, 0.5, storage=relive.LazyTensorStorage(100), batch_size=4
    ),
    "nameless file": lambda folder: relive.ReplayBuffer(relive.LazyMemmapStorage(100)),
    "queue": lambda folder: relive.RolloutQueue(100),
}
IN_PLACE = {
    "file": lambda folder: relive.ReplayBuffer(relive.LazyMemmapStorage(100, scratch_dir=folder)),
    "queue's file": lambda folder: relive.RolloutQueue(100, scratch_dir=folder),
}


@pytest.fixture(params=["ram", "disk"])
def name(request, tmp_path):
    name = f"shm:test-{secrets.token_hex(8)}" if request.param == "ram" else tmp_path / "a" / "b"
    yield name
    relive.unlink(name)


def write(shared, number):
    (shared.put if isinstance(shared, relive.RolloutQueue) else shared.add)({"id": number})


def join_and_write(name, make, marks, number):
    def create():
        (marks / str(number)).touch()
        made = make(name)
        time.sleep(0.05)
        write(made, -1)
        return made

    shared = relive.attach(name, create if number % 3 else None, timeout=math.inf)
    assert len(shared) >= 1  # nobody sees it before `create` has returned
    write(shared, number)


@pytest.mark.parametrize("kind", MAKERS | IN_PLACE)
def test_processes_in_any_order_get_one(name, kind, tmp_path):
    if kind in IN_PLACE and isinstance(name, str):
        with pytest.raises(ValueError, match=r"create made a buffer in .*elsewhere"):
            relive.attach(name, lambda: IN_PLACE[kind](tmp_path / "elsewhere"))
        kind = "queue"
    (marks := tmp_path / "marks").mkdir()
    make = (MAKERS | IN_PLACE)[kind]
    for process in [start_process(join_and_write, name, make, marks, n) for n in range(5)]:
        process.join(60)
        assert process.exitcode == 0
    found = relive.attach(name)
    assert len(list(marks.iterdir())) == 1 and len(found) == 6
    assert type(found) is type(make(tmp_path / "model"))


def test_the_maker_keeps_its_code_and_all_share_priorities(name):
    def create():
        buffer = MAKERS["buffer"](None)
        buffer.extend(steps(4))
        return buffer.append_transform(lambda batch: batch.set("seen", batch["id"]))

    first = relive.attach(name, create)
    second = relive.attach(name, create, transform=None, batch_size=50)
    second.update_priority(torch.arange(4), torch.tensor([0, 0, 1e12, 0]))
    assert first.sample()["seen"].tolist() == [2] * 4 and len(second.sample()) == 50


def die_while_making(name):
    def create():
        if not isinstance(name, str):
            relive.LazyMemmapStorage(100, scratch_dir=name)
        os.kill(os.getpid(), signal.SIGKILL)

    relive.attach(name, create)


def test_the_next_process_makes_what_a_killed_or_failing_one_did_not(name):
    start_process(die_while_making, name).join()
    with pytest.raises(ZeroDivisionError):
        relive.attach(name, lambda: 1 / 0)
    with pytest.raises(TimeoutError):
        relive.attach(name, timeout=0.01)
    assert relive.attach(name, lambda: relive.RolloutQueue(5)).capacity == 5


def test_the_waits_in_create_are_its_own(name):
    calls = []

    def create(timeout):
        calls.append(timeout)
        assert len(calls) <= 2
        relive.RolloutQueue(5).take("train", timeout=timeout)

    with pytest.raises(TimeoutError, match="the queue is empty"):
        relive.attach(name, lambda: create(0))
    with pytest.raises(TimeoutError, match=r"after 0.05 s, .* the queue is empty"):
        relive.attach(name, lambda: create(0.05), timeout=0.01)


def test_unlink_clears_away_what_a_killed_maker_left(monkeypatch, tmp_path):
    monkeypatch.setattr("relive.engine.names._SHARED_MEMORY", tmp_path)
    start_process(die_while_making, "shm:killed").join()
    assert len(list(tmp_path.rglob("*"))) == 3
    assert not relive.unlink("shm:killed") and len(list(tmp_path.rglob("*"))) == 1


def test_without_create_it_waits_only_if_told_to(name):
    with pytest.raises(FileNotFoundError, match=r"create=.*timeout="):
        relive.attach(name)
    with pytest.raises(
        TimeoutError, match=r"0.02 s, waiting for another process to make"
    ) as caught:
        relive.attach(name, timeout=0.02)
    assert isinstance(caught.value, FileNotFoundError)
    timer = threading.Timer(
        0.05, run_in_process, (relive.attach, name, lambda: relive.RolloutQueue(5))
    )
    timer.start()
    assert relive.attach(name, timeout=30).capacity == 5
    timer.join()


def test_unlink_frees_the_name_and_tells_its_users(name):
    old = relive.attach(name, lambda: relive.RolloutQueue(5))
    assert (relive.unlink(name), relive.unlink(name)) == (True, False)
    for call in (lambda: old.put({"id": 1}), lambda: old.take("train")):
        with pytest.raises(RuntimeError, match="cleaned up"):
            call()
    assert relive.attach(name, lambda: relive.RolloutQueue(7)).capacity == 7


def test_only_its_user_can_open_one_in_ram(monkeypatch, tmp_path):
    monkeypatch.setattr("relive.engine.names._SHARED_MEMORY", tmp_path)
    relive.attach("shm:mine", lambda: relive.RolloutQueue(5))
    modes = [stat.S_IMODE(path.stat().st_mode) for path in sorted(tmp_path.rglob("*"))]
    assert modes == [0o700, 0o700, 0o600]
    Path(tmp_path, f"relive-{os.geteuid()}").chmod(0o777)
    with pytest.raises(PermissionError, match="nobody else can open"):
        relive.attach("shm:mine")


@pytest.mark.parametrize(
    ("name", "create", "error", "message"),
    [
        ("shm:../up", None, ValueError, "a name in shared memory"),
        ("ray:../up", lambda: relive.RolloutQueue(5), ValueError, "a name on a cluster"),
        ("shm:", None, ValueError, "a name in shared memory"),
        (None, lambda: 5, TypeError, "must return a buffer or a queue; got int"),
        (None, relive.ReplayBuffer, ValueError, "cannot share"),
        (None, relive.ReplayBuffer(), TypeError, "a function that makes"),
    ],
)
def test_bad_calls_are_named_and_make_nothing(name, create, error, message, tmp_path):
    with pytest.raises(error, match=message):
        relive.attach(name or tmp_path, create)
    assert not list(tmp_path.iterdir())
