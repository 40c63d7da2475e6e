"""Waits sleep in the shards, and a rate limit over many is that of one buffer."""

import threading
from concurrent import futures
from functools import partial, wraps

import pytest
import torch
from helpers import episodes, steps
from on_shards import calls_since, prioritized, ray, sharded, until, waiters  # noqa: F401

import relive
from relive.distributed.server.shard import Shard
from relive.distributed.transport.wire import unpack

limited = partial(sharded, kind=relive.RateLimitedReplayBuffer, batch_size=4)
each_count = pytest.mark.parametrize("shards", [1, 3])


@pytest.fixture
def beside():
    with futures.ThreadPoolExecutor(4) as pool:
        yield pool.submit


@each_count
@pytest.mark.parametrize("wait", ["sample", "wait_until_sampleable"])
def test_a_wait_sends_nothing_and_holds_up_nobody(shards, wait, beside):
    buffer = sharded(shards, sampler=partial(relive.SliceSampler, slice_len=4), batch_size=4)
    options = {"wait": True} if wait == "sample" else {}
    waiting = beside(getattr(buffer.client(), wait), timeout=60, **options)
    until(lambda: waiters(buffer) == [1] * shards)
    calls_since(buffer)
    first, second = episodes(4).split(2)
    buffer.shards[-1].extend(first)
    assert not futures.wait([waiting], 0.2).done
    assert calls_since(buffer) == [[]] * (shards - 1) + [["extend"]]
    buffer.shards[-1].extend(second)
    result = waiting.result(5)
    assert result is True or result["id"].tolist() == [0, 1, 2, 3]
    until(lambda: not any(waiters(buffer)))


def test_a_wait_that_is_counted_late_sleeps_on(beside, monkeypatch):
    counted, serve = threading.Event(), Shard.call

    def call(shard, message, *options):
        if unpack(message)[0] != "count_waits":
            return serve(shard, message, *options)
        until(lambda: waiters(buffer) == [1])
        calls_since(buffer)
        answer = serve(shard, message)
        counted.set()
        return answer

    monkeypatch.setattr(Shard, "call", call)
    buffer = sharded(1, batch_size=4)
    waiting = beside(buffer.client().sample, wait=True, timeout=60)
    assert counted.wait(60)
    assert not futures.wait([waiting], 0.2).done
    calls = calls_since(buffer)
    buffer.extend(steps(4))
    assert (calls, len(waiting.result(60))) == ([[]], 4)


@each_count
def test_a_priority_or_a_setting_ends_a_wait(shards, beside):
    buffer = sharded(shards, sampler=prioritized())
    index = buffer.extend(steps(6))
    for change in (
        lambda: buffer.update_priority(index[4], 1.0),
        lambda: buffer.set_sampler(relive.RandomSampler),
    ):
        buffer.update_priority(index, 0.0)
        waiting = beside(buffer.client().sample, 2, wait=True, timeout=60)
        until(lambda: all(waiters(buffer)))
        change()
        assert len(waiting.result(5)) == 2


@each_count
def test_a_wait_ends_at_its_limit_or_with_its_shards(shards, beside):
    buffer = sharded(shards)
    with pytest.raises(TimeoutError, match=r"after 0\.05 s, waiting for a first record"):
        buffer.sample(1, wait=True, timeout=0.05)
    until(lambda: not any(waiters(buffer)))
    waiting = beside(buffer.sample, 1, wait=True, cancel_event=(cancel := threading.Event()))
    until(lambda: all(waiters(buffer)))
    cancel.set()
    with pytest.raises(RuntimeError, match="cancelled"):
        waiting.result(5)


@each_count
def test_a_limited_program_gives_what_it_gives_locally(shards):
    def program(buffer):
        seen = []
        for count in (2, 3, 1, 1, 6, 1, 9):
            try:
                buffer.extend(torch.arange(count), timeout=0)
            except TimeoutError as error:
                seen.append(str(error))
            seen.append(buffer.can_sample())
            try:
                seen.append(len(buffer.sample()))
            except RuntimeError as error:
                seen.append(str(error))
            keys = "sample_budget", "samples_per_insert", "samples_returned", "sample_calls"
            seen.append([buffer.stats()[key] for key in keys])
        return seen

    options = {"samples_per_insert": 1.5, "min_size": 5, "max_budget": 6, "batch_size": 4}
    local = relive.RateLimitedReplayBuffer(storage=relive.LazyTensorStorage(192), **options)
    seen = program(limited(shards, **options))
    assert seen == program(local)
    assert any("samples that bring" in each for each in seen if isinstance(each, str))


def test_a_learner_sleeps_through_most_of_the_writes_that_it_needs(beside):
    buffer = limited(size=1000, samples_per_insert=None, min_size=400)
    waiting = beside(buffer.client().sample, wait=True, timeout=60)
    until(lambda: all(waiters(buffer)))
    for number in range(399):
        buffer.add(torch.tensor(number))
    assert not waiting.done()
    buffer.add(torch.tensor(399))
    assert len(waiting.result(5)) == 4
    assert calls_since(buffer)[0].count("sleep") <= 12


@each_count
def test_learners_and_writers_keep_in_step(shards, beside):
    buffer = limited(shards, samples_per_insert=2, max_budget=12)

    def write(handle):
        for _ in range(40):
            handle.extend(torch.arange(3), timeout=60)
            assert handle.stats()["write_count"] * 2 - served[0] < 12 + 2 * 6 + 2 * 4 + 2 * 4

    def learn(handle):
        for _ in range(60):
            handle.sample(wait=True, timeout=60)
            with counting:
                served[0] += 4
                so_far = served[0]
            assert so_far <= 2 * handle.write_count

    served, counting = [0], threading.Lock()
    for work in [beside(job, buffer.client()) for job in (write, write, learn, learn)]:
        work.result(120)
    stats = buffer.stats()
    assert (stats["samples_returned"], stats["sample_calls"], stats["sample_budget"]) == (
        480,
        120,
        0,
    )


def test_two_learners_never_spend_one_budget(beside):
    buffer, start = limited(3, samples_per_insert=1), threading.Barrier(2)
    learners = buffer.clients(2)

    def attempt(learner):
        start.wait()
        try:
            return len(learner.sample())
        except RuntimeError:
            return 0

    for _ in range(30):
        buffer.extend(torch.arange(4))
        assert all(learner.can_sample() for learner in learners)
        served = sum(job.result() for job in [beside(attempt, each) for each in learners])
        assert served + 4 * buffer.can_sample() == 4
        if not served:  # each gave way to the other
            buffer.sample()


class Twice(relive.SampleUnit):
    def expand(self, index, info, storage):
        return index.repeat_interleave(2), {}


@each_count
def test_a_batch_may_be_larger_than_its_cost_or_the_budget_overspent(shards):
    buffer = limited(shards, samples_per_insert=1, sample_unit=Twice, batch_size=None)
    buffer.extend(torch.arange(6))
    assert len(buffer.sample(4, timeout=20)) == 8
    assert len(buffer.sample(0, timeout=20)) == 0
    assert not buffer.can_sample(1)


@each_count
def test_a_wait_counts_once(shards):
    buffer = limited(shards, samples_per_insert=1)
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError):
            buffer.sample(wait=True, timeout=timeout)
    buffer.extend(torch.arange(4))
    buffer.sample(wait=True)
    assert buffer.stats()["sample_wait_count"] == 2


@pytest.mark.parametrize("spoilt", [False, True])
def test_a_draw_that_meets_a_new_setting_is_charged_once(spoilt):
    buffer = limited(samples_per_insert=10, batch_size=50)
    buffer.extend(torch.arange(10))
    buffer.sample()
    if spoilt:
        buffer.shards[1].extend(torch.arange(40))
    buffer.shards[0].min_size = 2  # as while a setting has reached only some shards
    buffer.sample()
    assert (buffer.stats()["samples_returned"], buffer.stats()["sample_calls"]) == (100, 2)


@each_count
def test_emptying_the_buffer_or_closing_the_handle_ends_a_wait(shards, beside):
    buffer = limited(shards, samples_per_insert=1, max_budget=4)
    buffer.extend(torch.arange(6))
    waiting = beside(buffer.client().add, torch.tensor(0), timeout=60)
    until(lambda: all(waiters(buffer)))
    buffer.empty(False)
    waiting.result(5)
    buffer.min_size = 9
    until(lambda: not any(waiters(buffer)))
    waiting = beside((client := buffer.client()).sample, wait=True, timeout=60)
    until(lambda: all(waiters(buffer)))
    client.close()
    with pytest.raises(RuntimeError, match="closed"):
        waiting.result(5)


def test_a_setting_just_before_the_sleep_is_not_missed(monkeypatch, beside):
    buffer, sleep = limited(samples_per_insert=1, min_size=50), Shard.sleep
    buffer.extend(torch.arange(6))

    @wraps(sleep)
    def late(shard, message):
        buffer.min_size = 1
        arrived.wait(60)
        sleep(shard, message)

    arrived = threading.Barrier(2)
    monkeypatch.setattr(Shard, "sleep", late)
    assert len(beside(buffer.client().sample, wait=True, timeout=60).result(5)) == 4


def test_a_long_call_trips_nobodys_timeout(beside):
    buffer, gate = sharded(1, call_timeout=0.05), threading.Event()
    ask = buffer._buffer_backend.call_first
    holding.update(gate=gate, begun=threading.Event())
    for name in ("run_exclusive", "run_concurrent"):
        gate.clear(), holding["begun"].clear()
        long_call = beside(ask, name, hold_the_store)
        assert holding["begun"].wait(60)
        threading.Timer(0.3, gate.set).start()
        buffer.extend(steps(1))
        long_call.result()
    gate.clear()
    buffer._actors[0].thread.submit(gate.wait, 60)
    with pytest.raises(relive.ShardError, match=r"did not answer __len__ within call_timeout"):
        len(buffer)
    gate.set()


holding = {}


def hold_the_store(service):
    with service.buffer._replay_lock:
        holding["begun"].set()
        holding["gate"].wait(60)
