import multiprocessing
import os
import signal
import threading
import time

import pytest
import torch
from helpers import start_process

from relive import (
    LazyTensorStorage,
    PrioritizedReplayBuffer,
    RateLimitedReplayBuffer,
    ReplayBuffer,
    SamplerWithoutReplacement,
    TensorDictReplayBuffer,
)


def limited(**options):
    return RateLimitedReplayBuffer(storage=LazyTensorStorage(8), shared=True, **options)


def later(action):
    return start_process(lambda: (time.sleep(0.2), action()))


def test_can_sample_asks_the_sampler():
    epochs = ReplayBuffer(sampler=SamplerWithoutReplacement(drop_last=True), batch_size=3)
    prioritized = PrioritizedReplayBuffer(1, 1, eps=0.0)
    assert not prioritized.can_sample(1)
    for buffer in (epochs, prioritized):
        buffer.extend([1, 2])
    prioritized.update_priority([0, 1], 0.0)
    assert (epochs.can_sample(), epochs.can_sample(2), prioritized.can_sample(1)) == (
        False,
        True,
        False,
    )
    assert epochs.sampler.can_sample(epochs.storage, 2)


def test_a_write_in_another_process_wakes_a_sampler_at_once(monkeypatch):
    monkeypatch.setattr("relive.engine.store._LONGEST_SLEEP", 1000)  # so only a wake-up can end it
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(8), shared=True)
    later(lambda: buffer.add({"a": 7}))
    assert buffer.sample(2, wait=True)["a"].tolist() == [7, 7]


def test_a_waiter_follows_a_buffer_that_is_shared_meanwhile():
    buffer = ReplayBuffer(LazyTensorStorage(8))
    threading.Timer(
        0.1, lambda: later(lambda: buffer.add(1)) if buffer.share() is buffer else None
    ).start()
    assert buffer.wait_until_sampleable(1, timeout=60)


def test_a_wait_that_times_out_says_what_for():
    buffer = limited(samples_per_insert=1, min_size=2)
    assert not buffer.wait_until_sampleable(1, timeout=0)
    for awaited in ("hold 2 records; it has 0", "hold 2 records; it has 1", "budget from 2 to 3"):
        with pytest.raises(TimeoutError, match=awaited):
            buffer.sample(3, wait=True, timeout=0.01)
        buffer.add(1)
    with pytest.raises(TimeoutError, match="first record"):
        ReplayBuffer().sample(1, wait=True, timeout=0.01)
    with pytest.raises(ValueError, match="timeout"):
        buffer.sample(1, wait=True, timeout=-1)
    assert buffer.stats()["sample_wait_count"] == 3


@pytest.mark.parametrize("event", [threading.Event, multiprocessing.Event])
def test_a_wait_can_be_cancelled(event):
    cancel, buffer = event(), ReplayBuffer()
    threading.Timer(0.1, cancel.set).start()
    with pytest.raises(RuntimeError, match="cancelled"):
        buffer.sample(1, wait=True, cancel_event=cancel)
    assert not buffer.wait_until_sampleable(1, cancel_event=cancel)


def test_ctrl_c_ends_a_wait():
    later(lambda: os.kill(os.getppid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        ReplayBuffer().sample(1, wait=True)


def test_the_budget_counts_every_write_and_sample():
    buffer = limited(samples_per_insert=1.5)
    buffer.extend(torch.arange(21))
    buffer.sample(30)
    with pytest.raises(RuntimeError, match="wait=True"):
        buffer.sample(2)
    stats = buffer.stats()
    assert (stats["sample_budget"], stats["samples_per_insert"]) == (1, 30 / 21)
    buffer.empty()
    buffer.extend(torch.arange(2))
    assert buffer.stats()["sample_budget"] == 3


def test_writers_and_readers_in_several_processes_keep_in_step(monkeypatch):
    monkeypatch.setattr("relive.engine.store._LONGEST_SLEEP", 1000)
    buffer = limited(samples_per_insert=2, min_size=3, max_budget=10, batch_size=4)

    def write():
        for _ in range(300):
            buffer.add(1)
            assert buffer.stats()["sample_budget"] < 10 + 2

    def read():
        for _ in range(150):
            buffer.sample(wait=True)
            assert buffer.stats()["samples_per_insert"] <= 2

    processes = [start_process(work) for work in (write, write, read, read)]
    for process in processes:
        process.join(60)
    assert [process.exitcode for process in processes] == [0] * 4
    assert (buffer.write_count, buffer.can_sample(1)) == (600, False)


def test_a_blocked_writer_times_out_without_writing():
    buffer = limited(samples_per_insert=1, max_budget=2)
    buffer.extend(torch.arange(2))
    with pytest.raises(TimeoutError, match="under 2"):
        buffer.extend(torch.arange(2), timeout=0.01)
    with pytest.raises(ValueError, match="for ever"):
        buffer.sample(3, wait=True)
    assert len(buffer) == 2


@pytest.mark.parametrize(
    "options",
    [
        {"samples_per_insert": 0},
        {"samples_per_insert": float("inf")},
        {"prefetch": 2},
        {"min_size": 9},
    ],
)
def test_impossible_limits_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        limited(**{"samples_per_insert": 1} | options)


def test_writers_go_on_while_the_sampler_lacks_records():
    sampler = SamplerWithoutReplacement(drop_last=True)
    buffer = limited(samples_per_insert=8, max_budget=8, batch_size=6, sampler=sampler)
    for _ in range(6):
        buffer.add(1, timeout=0)
    assert buffer.can_sample()


def test_limits_that_are_assigned_later_are_checked_and_apply():
    buffer = RateLimitedReplayBuffer(samples_per_insert=1, batch_size=4)
    buffer.extend(torch.arange(2))
    for name, value in [("samples_per_insert", -1), ("min_size", 10**6), ("max_budget", 0)]:
        with pytest.raises(ValueError, match=name):
            setattr(buffer, name, value)
    assert not buffer.can_sample()
    buffer.samples_per_insert = 2
    assert buffer.can_sample()
