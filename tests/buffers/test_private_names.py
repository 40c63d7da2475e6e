"""The private names of TorchRL's that its users' programs rely on."""

import copy
import gc
import pickle
import signal
import threading

import pytest
import torch
from helpers import assert_same, assert_whole, episodes, priorities_of, run_in_process, steps
from tensordict import tensorclass

import relive
from relive import LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer


def filled(storage, count=4, **options):
    buffer = TensorDictReplayBuffer(storage=storage, **options)
    buffer.extend(steps(count))
    return buffer


def test_the_tensors_cover_every_slot_and_follow_later_writes(tensor_storage):
    storage = tensor_storage(10)
    assert storage._storage is None
    buffer = filled(storage)
    live = storage._storage
    buffer.extend(steps(3, 4))
    assert (live.shape, storage._len, buffer.writer._cursor, storage._is_full) == (
        (10,),
        7,
        7,
        False,
    )
    assert_same(live[:7], buffer[:])
    buffer.extend(steps(5, 7))
    assert (storage._len, buffer.writer._cursor, buffer.writer._write_count) == (10, 2, 12)
    assert storage._is_full
    assert_same(live, buffer[:])


EDITS = {
    "in place": lambda live: live["next", "reward"].fill_(7),
    "a branch": lambda live: live.__setitem__("next", {"reward": live["next", "reward"] * 0 + 7}),
    "by key": lambda live: live.__setitem__(("next", "reward"), torch.full((10, 1), 7.0)),
    "of a branch": lambda live: live["next"].set("reward", torch.full((10, 1), 7.0)),
    "update": lambda live: live.update({"next": {"reward": torch.full((10, 1), 7.0)}}),
    "by rows": lambda live: live.__setitem__(
        slice(4), live[:4].clone().fill_(("next", "reward"), 7)
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_every_kind_of_assignment_reaches_the_records(tensor_storage, edit):
    buffer = filled(tensor_storage(10))
    EDITS[edit](buffer.storage._storage)
    assert buffer.sample(20)["next", "reward"].unique().tolist() == [7]
    assert buffer["id"].tolist() == [0, 1, 2, 3]


def test_a_new_key_becomes_a_field_and_none_can_be_lost():
    buffer = filled(LazyTensorStorage(10))
    live = buffer.storage._storage
    live["return"] = torch.arange(10.0)
    live["return"] += 1
    assert buffer["return"].tolist() == [1, 2, 3, 4]
    with pytest.raises(ValueError, match="key 'observation' has shape"):
        live["observation"] = torch.zeros(10, 2)
    with pytest.raises(TypeError, match="keeps its fields"):
        del live["id"]
    with pytest.raises(AttributeError, match="cannot be replaced"):
        buffer.storage._storage = steps(10)
    assert_whole(buffer[:])


def test_copies_of_the_tensors_are_ordinary():
    buffer = filled(LazyTensorStorage(10))
    live = buffer.storage._storage
    for twin in (live.clone(), copy.deepcopy(live), pickle.loads(pickle.dumps(live)), live[[0, 1]]):
        twin["id"] = twin["id"] + 5
        del twin["pixels"]
    assert_whole(buffer[:])


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"a": x}, lambda x: (x, {"b": x})])
def test_pytrees_keep_their_structure(wrap):
    buffer = ReplayBuffer(LazyTensorStorage(3))
    buffer.extend(wrap(torch.zeros(3, dtype=torch.int64)))
    live = buffer.storage._storage
    buffer.extend(wrap(torch.arange(3)))
    assert_same(copy.deepcopy(live), wrap(torch.arange(3)))


def test_lanes_come_after_steps():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(20, ndim=2))
    buffer.extend(steps(6).view(2, 3))
    storage = buffer.storage
    assert (storage._storage.shape, storage._len, buffer.writer._cursor) == ((10, 2), 6, 3)
    assert_same(storage._storage[:3], storage[:])


def test_slices_see_an_episode_that_was_ended_through_the_tensors():
    sampler = relive.SliceSampler(slice_len=4)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler)
    buffer.extend(episodes(6))
    buffer.sample(4)
    buffer.storage._storage["next", "done"][1] = True
    assert buffer.sample(40)["id"].tolist() == [2, 3, 4, 5] * 10


def test_another_process_sees_an_edit():
    buffer = filled(LazyTensorStorage(10), shared=True)
    run_in_process(lambda: buffer.storage._storage["id"].fill_(9))
    assert buffer["id"].tolist() == [9] * 4


@pytest.mark.parametrize("kind", ["ListStorage", "LazyStackStorage", "CompressedListStorage"])
def test_other_storages_give_a_live_list(kind):
    buffer = filled(getattr(relive, kind)(10), 2)
    live = buffer.storage._storage
    buffer.extend(steps(1, 2))
    live[0] = steps(1, 8)[0]
    assert [int(record["id"]) for record in live] == buffer[:]["id"].tolist() == [8, 1, 2]


@pytest.mark.parametrize("written", [7, 13])
def test_a_buffer_is_restored_by_hand(tensor_storage, written):
    saved, buffer = filled(tensor_storage(10), written), filled(tensor_storage(10), 1)
    buffer.storage._storage[:] = saved.storage._storage
    buffer.storage._len, buffer.writer._cursor = saved.storage._len, saved.writer._cursor
    buffer.writer._write_count = saved.writer._write_count
    for each in (saved, buffer):
        each.extend(steps(2, 50))
    assert_same(buffer[:], saved[:])
    assert buffer.write_count == written + 2


def test_moving_the_cursor_keeps_priorities_and_counters_that_make_no_sense_are_refused():
    buffer = filled(LazyTensorStorage(4), 3, sampler=relive.PrioritizedSampler(4, 1, 1))
    for part, name, value in [
        ("writer", "_cursor", 1),
        ("storage", "_len", 5),
    ]:
        with pytest.raises(ValueError, match=name):
            setattr(getattr(buffer, part), name, value)
    buffer.add(steps(1, 3)[0])
    buffer.update_priority(torch.arange(4), torch.tensor([1.0, 2, 3, 4]))
    buffer.writer._cursor = 2
    assert priorities_of(buffer) == [1, 2, 3, 4]
    assert buffer.add(steps(1)[0]) == 2
    buffer.storage._len = buffer.writer._cursor = 2
    assert (buffer["id"].tolist(), priorities_of(buffer)) == ([0, 1], [1, 2])
    assert buffer.sample(50)["id"].unique().tolist() == [0, 1]
    buffer.storage._len = buffer.writer._cursor = 0
    assert len(buffer) == 0


def test_a_subclass_keeps_its_own_values_under_these_names():
    class Own(LazyTensorStorage):
        def __init__(self):
            super().__init__(5)
            self._storage, self._len = "mine", -1

    buffer = filled(Own())
    assert (buffer.storage._storage, buffer.storage._len, len(buffer)) == ("mine", -1, 4)


def test_beta_is_annealed_under_its_private_name():
    buffer = filled(LazyTensorStorage(4), 2, sampler=relive.PrioritizedSampler(4, 1, 0, eps=0))
    buffer.update_priority(torch.arange(2), torch.tensor([1.0, 4.0]))
    buffer._sampler._beta = 1.0
    assert buffer.sample(100)["priority_weight"].unique().tolist() == [0.25, 1]


def test_the_lock_keeps_other_threads_out():
    buffer, taken = filled(LazyTensorStorage(10)), []
    lock = buffer._replay_lock

    def intrude():
        taken.extend([lock.acquire(blocking=False), lock.acquire(timeout=0.05)])
        buffer.extend(steps(1, 4))

    with lock, buffer._write_lock:
        (thread := threading.Thread(target=intrude)).start()
        thread.join(0.5)
        assert (taken, len(buffer)) == ([False, False], 4)
    thread.join()
    assert lock.acquire(blocking=False) and len(buffer) == 5
    lock.release()
    with pytest.raises(RuntimeError, match="not acquired"):
        lock.release()


def test_whoever_holds_the_lock_can_sample_and_save_unless_threads_would_wait_for_it(tmp_path):
    buffer = filled(LazyTensorStorage(10), batch_size=2)
    ahead = TensorDictReplayBuffer(storage=buffer.storage, batch_size=2, prefetch=2)
    ahead.sample()
    with buffer._replay_lock:
        assert_whole(buffer.sample())
        buffer.dumps(tmp_path)
        for call in (ahead.sample, ahead.state_dict, ahead.synchronize):
            with pytest.raises(RuntimeError, match="prefetch threads wait"):
                call()
    assert_whole(ahead.sample())
    assert len(relive.load(tmp_path)) == 4


def test_an_alarm_never_leaves_the_lock_held():
    def hammer():
        buffer = filled(LazyTensorStorage(10))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for number in range(500):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-4 + number * 1e-6)
                while True:
                    with buffer._replay_lock:
                        pass
            except KeyboardInterrupt:
                assert not buffer._engine.lock.held()

    run_in_process(hammer)


def test_a_buffer_may_be_dropped_while_it_is_locked():
    def drop():
        filled(LazyTensorStorage(10))._replay_lock.acquire()
        gc.collect()
        assert len(filled(LazyTensorStorage(10))) == 4

    run_in_process(drop)


def test_the_tensors_stay_live_when_the_counters_are_set(tensor_storage):
    buffer = filled(tensor_storage(4))
    storage, live = buffer.storage, buffer.storage._storage
    buffer.writer._cursor = 1
    storage._len = 2
    live[2:] = steps(2, 8).set("index", torch.tensor([2, 3]))
    storage._len = 4
    assert buffer["id"].tolist() == [0, 1, 8, 9]


def test_a_field_of_a_tensorclass_is_assigned():
    @tensorclass
    class Record:
        x: torch.Tensor

    buffer = ReplayBuffer(LazyTensorStorage(2))
    buffer.extend(Record(torch.zeros(2), batch_size=[2]))
    buffer.storage._storage.x = torch.ones(2)
    assert buffer[:].x.tolist() == [1, 1]


def test_a_prefetched_transform_can_take_the_lock():
    def count(batch):
        with buffer._replay_lock:
            return batch.set("stored", torch.full(batch.shape, buffer.storage._len))

    buffer = filled(LazyTensorStorage(10), prefetch=3, batch_size=2, transform=count)
    assert all(buffer.sample()["stored"].tolist() == [4, 4] for _ in range(30))


@pytest.mark.parametrize("shared", [False, True])
def test_a_fork_does_not_inherit_the_lock(shared):
    def child():
        gc.collect()
        assert buffer._replay_lock.acquire(timeout=0.1) is not shared

    buffer = filled(LazyTensorStorage(10), shared=shared)
    with buffer._replay_lock:
        run_in_process(child)
    assert_whole(buffer.sample(2))
