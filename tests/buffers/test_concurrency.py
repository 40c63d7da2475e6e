"""Threads, prefetch and interrupts."""

import gc
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import interrupting
import pytest
import torch
from helpers import assert_distributed, assert_whole, priorities_of, seeded, steps

from relive import (
    LazyTensorStorage,
    ReplayBuffer,
    RoundRobinWriter,
    SamplerWithoutReplacement,
    TensorDictPrioritizedReplayBuffer,
)


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("prefetch", [None, 2])
def test_threads_never_see_a_torn_record(tensor_storage, prefetch, frequent_switches):
    buffer = TensorDictPrioritizedReplayBuffer(
        0.6, 0.4, storage=tensor_storage(3000), prefetch=prefetch
    )
    buffer.extend(steps(1))

    def write(thread):
        for turn in range(40):
            data = steps(2500, 1000 * turn + thread)  # large enough to be copied without the GIL
            buffer.extend(data.set(f"key{turn // 10}", torch.ones(2500)))
            buffer.add(data[0])

    def learn():
        for _ in range(80):
            batch = buffer.sample(2500)
            assert_whole(batch)
            buffer.update_tensordict_priority(batch.set("td_error", torch.rand(2500)))

    with ThreadPoolExecutor(4) as pool:
        for job in [
            pool.submit(write, 1),
            pool.submit(write, 2),
            pool.submit(learn),
            pool.submit(learn),
        ]:
            job.result()
    assert buffer.write_count == 1 + 2 * 40 * 2501
    assert buffer.stats()["samples_returned"] == 2 * 80 * 2500


def interrupted(call, line):
    """Run `call`, with Ctrl-C arriving at the start of Relive's `line`th function call."""
    calls = itertools.count()

    def trace(frame, event, argument):
        if interrupting.skips_handlers(frame):
            return
        if frame.f_globals["__name__"].startswith("relive") and next(calls) == line:
            raise KeyboardInterrupt

    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("new_key", [False, True])
def test_an_interrupted_write_is_all_or_nothing(tensor_storage, new_key):
    outcomes = set()
    for line in itertools.count():
        buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=tensor_storage(4))
        buffer.update_priority(buffer.extend(steps(3)), 0.5)
        buffer.set_rng(seeded())
        data = steps(2, 3).update({"new": torch.ones(2)} if new_key else {})
        was_interrupted = interrupted(lambda: buffer.extend(data), line)  # noqa: B023
        outcome = (buffer["id"].tolist(), priorities_of(buffer), buffer.write_count)
        assert outcome in [([0, 1, 2], [0.5] * 3, 3), ([4, 1, 2, 3], [1, 0.5, 0.5, 1], 5)]
        assert_whole(buffer[:])
        index, _ = buffer.sampler.sample(buffer.storage, 2000)
        assert_distributed(index, outcome[1])
        assert ThreadPoolExecutor(1).submit(len, buffer).result(5) == len(outcome[0])
        if not was_interrupted:
            break
        outcomes.add(outcome[2])
    assert outcomes == {3, 5}


def numbers(count, **options):
    buffer = ReplayBuffer(storage=LazyTensorStorage(100), **options)
    buffer.extend(torch.arange(count))
    return buffer


def test_prefetch_works_in_the_background_and_keeps_the_order():
    threads = []

    def note_thread(batch):
        threads.append(threading.current_thread())
        time.sleep(0.002 * int(batch[0] % 3))
        return batch

    ahead = numbers(50, prefetch=3, generator=seeded(), transform=note_thread)
    plain = numbers(50, generator=seeded())
    assert [ahead.sample(4).tolist() for _ in range(20)] == [
        plain.sample(4).tolist() for _ in range(20)
    ]
    assert set(threads) - {threading.current_thread()}
    assert ahead.stats()["prefetch_queue_size"] == 3
    assert ahead.sample(9).shape == (9,)


def test_prefetched_batches_do_not_depend_on_timing(frequent_switches):
    def run(pause):
        torch.manual_seed(5)
        buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(30), prefetch=3)
        seen = []
        for turn in range(30):
            buffer.extend(steps(4, 4 * turn))
            batch = buffer.sample(8)
            time.sleep(pause)
            buffer.sampler.beta = 1 / (1 + turn)
            buffer.update_priority(batch["index"], torch.rand(8))
            seen.append((batch["id"].tolist(), batch["priority_weight"].tolist()))
        return seen

    assert run(0) == run(0.003)


def test_prefetch_respects_epochs():
    buffer = numbers(10, sampler=SamplerWithoutReplacement(), batch_size=4, prefetch=5)
    for length in range(10, 14):
        assert sorted(torch.cat(list(buffer)).tolist()) == list(range(length))
        buffer.add(torch.tensor(length))


def test_threads_share_a_prefetched_epoch_and_its_size_is_fixed(frequent_switches):
    buffer = numbers(100, sampler=SamplerWithoutReplacement(), prefetch=3)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            assert sorted(torch.cat(list(pool.map(buffer.sample, [4] * 25))).tolist()) == [
                *range(100)
            ]
    buffer.sample(98)
    assert not buffer.sampler.ran_out
    with pytest.raises(ValueError, match="out of the epoch"):
        buffer.sample(3)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_prefetch_goes_on_after_an_interrupt_anywhere():
    buffer = numbers(10, batch_size=4, prefetch=2)
    for line in range(60):
        interrupted(buffer.sample, line)
        buffer.add(torch.tensor(1))
        assert buffer.sample().shape == (4,)


def test_prefetch_keeps_the_callers_grad_mode():
    buffer = numbers(10, batch_size=4, prefetch=2, transform=torch.nn.Embedding(10, 2))
    with torch.no_grad():
        assert not any(buffer.sample().requires_grad for _ in range(9))


def test_saving_from_inside_a_call_is_refused():
    class Saving(RoundRobinWriter):
        def add(self, data):
            buffer.state_dict()

    buffer = ReplayBuffer(writer=Saving())
    with pytest.raises(RuntimeError, match="signal handler"):
        buffer.add(1)


@pytest.mark.parametrize("through_another_buffer", [False, True])
def test_no_cleared_record_is_served(through_another_buffer):
    buffer = numbers(10, batch_size=4, prefetch=5)
    buffer.sample()
    (ReplayBuffer(storage=buffer.storage) if through_another_buffer else buffer).empty()
    with pytest.raises(RuntimeError, match="empty"):
        buffer.sample()
    buffer.add(torch.tensor(99))
    assert all(buffer.sample().tolist() == [99] * 4 for _ in range(8))


def test_an_error_in_the_background_reaches_the_caller_once():
    def refuse_one(batch):
        return batch + 0 // (int(batch) - 1)

    sampler = SamplerWithoutReplacement(shuffle=False)
    buffer = numbers(10, sampler=sampler, batch_size=1, prefetch=2, transform=refuse_one)
    assert buffer.sample() == 0
    with pytest.raises(ZeroDivisionError):
        buffer.sample()
    assert buffer.sample() == 2


def test_prefetch_threads_end_with_their_buffer():
    before = set(threading.enumerate())
    buffer = numbers(10, batch_size=4, prefetch=2)
    buffer.sample()
    started = set(threading.enumerate()) - before
    assert started
    del buffer
    gc.collect()
    for thread in started:
        thread.join(0.1)
        gc.collect()
        thread.join(10)
        assert not thread.is_alive()
