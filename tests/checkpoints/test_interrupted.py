"""An exception at any line of a save or load leaves the old state or the new, and nothing held."""

import contextlib
import fcntl
import itertools
import os
import signal
import threading
from types import SimpleNamespace

import pytest
import torch
from helpers import assert_same, priorities_of, steps
from interrupting import sweep

import relive


def filled(count, first=0, storage=relive.LazyTensorStorage):
    buffer = relive.TensorDictPrioritizedReplayBuffer(1, 1, storage=storage(40))
    if count:
        buffer.extend(steps(count, first).select("id"))
    return buffer


class Counter:
    def __init__(self, value, on_use=lambda: None):
        self.value, self.on_use = value, on_use

    def state_dict(self):
        self.on_use()
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"]


def folders_in(path):
    return (path / str(number) for number in itertools.count())


def assert_nothing_held(folder):
    for fd in os.listdir("/proc/self/fd"):
        assert not os.path.realpath(f"/proc/self/fd/{fd}").startswith(str(folder))


@pytest.mark.parametrize("first", [False, True])
def test_a_save(tmp_path, first):
    folders = folders_in(tmp_path)

    def make():
        subject = SimpleNamespace(buffer=filled(3, 10), folder=next(folders) / "deep")
        if not first:
            filled(2).dumps(subject.folder)
        return subject

    def check(subject):
        assert_nothing_held(subject.folder)
        if not first or (subject.folder / "manifest.json").exists():
            assert relive.load(subject.folder)["id"].tolist() in ([0, 1], [10, 11, 12])
        subject.buffer.dumps(subject.folder)
        assert relive.load(subject.folder)["id"].tolist() == [10, 11, 12]
        subject.buffer.dumps(fresh := next(folders))
        assert len(os.listdir(subject.folder)) == len(os.listdir(fresh))

    sweep(make, lambda subject: subject.buffer.dumps(subject.folder), check)


def test_a_load(tmp_path):
    filled(2).dumps(tmp_path)

    def check(_):
        assert_nothing_held(tmp_path)
        filled(2).dumps(tmp_path)

    sweep(lambda: None, lambda _: relive.load(tmp_path), check)


def test_a_load_onto_disk_can_be_tried_again(tmp_path):
    filled(2).dumps(saved := tmp_path / "saved")
    folders = folders_in(tmp_path)

    def load(folder):
        relive.load(saved, storage=lambda: relive.LazyMemmapStorage(40, scratch_dir=folder))

    def check(folder):
        with contextlib.suppress(FileExistsError):  # if the exception came once the load was whole
            load(folder)
        assert relive.attach(folder)["id"].tolist() == [0, 1]

    sweep(lambda: next(folders), load, check)


@pytest.mark.parametrize("same_storage", [False, True])
def test_a_refused_load_onto_disk_can_be_tried_again(tmp_path, same_storage):
    def on_disk():
        return relive.LazyMemmapStorage(40, scratch_dir=tmp_path / "disk")

    filled(2).dumps(saved := tmp_path / "saved")
    storage = on_disk()
    with pytest.raises(relive.CheckpointError) as kept:
        relive.load(saved, storage=storage, sampler=relive.RandomSampler())
    loaded = relive.load(saved, storage=storage if same_storage else on_disk())
    loaded.update_priority([0, 1], [3.0, 4.0])
    assert priorities_of(relive.attach(tmp_path / "disk")) == [3, 4]
    with pytest.raises(FileExistsError):
        on_disk()
    assert "priorities" in str(kept.value)


def test_attaching(tmp_path):
    filled(2, storage=lambda size: relive.LazyMemmapStorage(size, scratch_dir=tmp_path))

    def check(_):
        buffer = relive.attach(tmp_path)
        assert (buffer["id"].tolist(), priorities_of(buffer)) == ([0, 1], [1, 1])

    sweep(lambda: None, lambda _: relive.attach(tmp_path), check)


@pytest.mark.parametrize("stored", [0, 2])
def test_a_group_loads_all_members_or_none(tmp_path, stored):
    def group(count, first):
        members = {"a": filled(count, first), "b": filled(count, first + 5), "c": Counter(first)}
        return relive.CheckpointGroup(members)

    def outline(group):
        state = group.state_dict()
        return [state[name]["_storage"]["head"] for name in "ab"] + [state["c"]["value"]]

    def check(subject):
        assert outline(subject) in ([stored, stored, 0], [3, 3, 20])
        assert_nothing_held(tmp_path)
        subject.loads(tmp_path)
        assert_same(subject.state_dict(), new.state_dict())

    (new := group(3, 20)).dumps(tmp_path)
    sweep(lambda: group(stored, 0), lambda subject: subject.loads(tmp_path), check)


@pytest.fixture
def handle():
    previous = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, handler)
    signal.signal(signal.SIGUSR1, previous)


class Preempted(Exception):
    pass


@pytest.mark.parametrize("kind", [TimeoutError, Preempted, RuntimeError, ValueError])
def test_a_handlers_exception_is_not_taken_for_damage(tmp_path, handle, kind):
    def handler(*_):
        raise kind("stop")

    handle(handler)
    relive.CheckpointGroup({"c": Counter(1)}).dumps(tmp_path)
    member = Counter(0, lambda: signal.raise_signal(signal.SIGUSR1))
    with pytest.raises(kind, match=r"^stop$"):
        relive.CheckpointGroup({"c": member}).loads(tmp_path)
    assert member.value == 0


def test_a_save_that_is_interrupted_while_it_waits_for_its_turn_writes_nothing(tmp_path, handle):
    def handler(*_):
        raise TimeoutError

    handle(handler)
    filled(2).dumps(tmp_path)
    buffer, fd = filled(3), os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(fd, fcntl.LOCK_EX)
    timer = threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    timer.start()
    with pytest.raises(TimeoutError):
        buffer.dumps(tmp_path)
    os.close(fd)
    assert len(relive.load(tmp_path)) == 2


def test_a_save_from_inside_a_save_to_the_same_folder_is_refused(tmp_path):
    inner = relive.CheckpointGroup({"m": torch.nn.Linear(1, 1)})
    outer = relive.CheckpointGroup({"c": Counter(0, lambda: inner.dumps(tmp_path))})
    with pytest.raises(RuntimeError, match="wait for itself"):
        outer.dumps(tmp_path)
    inner.dumps(tmp_path)
