"""Writes that do not wait for their answers."""

import pickle
import threading
from functools import partial

import pytest
import torch
from helpers import assert_distributed, assert_whole, episodes, run_in_process, steps
from on_shards import calls_since, held, prioritized, ray, sharded, until  # noqa: F401
from ray_stand_in import Actor

import relive
from relive.distributed.server import dedup

each_count = pytest.mark.parametrize("shards", [1, 2])


@each_count
def test_every_write_lands_once_as_it_was_when_given(shards):
    buffer, data = sharded(shards, 512, sampler=partial(relive.SliceSampler, slice_len=7)), steps(3)
    whole = episodes(*[7] * 30)
    with buffer.pipelined(4) as writer:
        for chunk in whole[:-3].split(3):
            writer.extend(data.update_(chunk))  # the same tensors each time
        for record in whole[-3:]:
            writer.add(record)
    assert sorted(buffer["id"].tolist()) == list(range(210))
    ids = buffer.sample(7000)["id"].view(-1, 7)
    assert (ids.diff() == 1).all()
    assert_distributed(ids[:, 0] // 7, [1] * 30)


def test_what_has_queued_up_travels_in_one_call_and_no_more_is_let_in():
    buffer = sharded(1)
    writer, gate = buffer.pipelined(5), held(buffer._actors[0])
    calls_since(buffer)
    for number in range(5):
        writer.extend(steps(1, number))
    (sixth := threading.Thread(target=writer.extend, args=[steps(1, 5)])).start()
    sixth.join(0.1)
    assert sixth.is_alive()
    gate.set()
    sixth.join()
    writer.flush()
    assert 2 <= len(calls_since(buffer)[0]) <= 3
    assert buffer["id"].tolist() == list(range(6))


def test_a_flush_that_times_out_keeps_the_writes():
    buffer = sharded(1)
    writer, gate = buffer.pipelined(), held(buffer._actors[0])
    writer.extend(steps(2))
    with pytest.raises(TimeoutError, match="the queued writes"):
        writer.flush(timeout=0.01)
    gate.set()
    writer.flush()
    assert len(buffer) == 2


@each_count
@pytest.mark.filterwarnings("ignore:another thread or process wrote in the middle")
@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda data: data.exclude("pixels"), ValueError),
        (lambda data: data.to_dict() | {"id": Unpicklable()}, TypeError),
    ],
)
def test_a_bad_write_is_reported_once_and_leaves_a_break(shards, spoil, error):
    buffer = sharded(shards, 1024, sampler=partial(relive.SliceSampler, slice_len=2))
    chunks, writer = episodes(8).split(2), buffer.pipelined()
    writer.extend(chunks[0])
    writer.flush()
    gates = [held(actor) for actor in buffer._actors]
    Unpicklable.gate.clear()
    writer.extend(episodes(9)[:0])  # which keeps the others queued
    for chunk in (chunks[1], spoil(chunks[2]), chunks[3]):
        writer.extend(chunk)
    for gate in (*gates, Unpicklable.gate):
        gate.set()
    with pytest.raises(error):
        writer.flush()
    writer.flush()
    assert set(buffer.sample(400)["id"][::2].tolist()) == {0, 1, 2, 6}


class Unpicklable:
    gate = threading.Event()

    def __deepcopy__(self, _):
        return self

    def __reduce__(self):
        self.gate.wait(60)
        raise TypeError("it does not pickle")


def test_a_writer_that_never_flushes_hears_of_a_failure():
    buffer = sharded(1)
    writer = buffer.pipelined(1)
    writer.extend(steps(1))
    writer.extend(steps(1).exclude("pixels"))
    with pytest.raises(ValueError, match="lacks key 'pixels'") as caught:
        writer.extend(steps(1, 1))
    assert "this extend was not queued" in caught.value.__notes__[-1]
    writer.extend(steps(1, 2))
    writer.flush()
    assert buffer["id"].tolist() == [0, 2]
    buffer.close()
    with pytest.raises(RuntimeError, match="was closed"), writer:
        writer.extend(steps(1))


@each_count
def test_a_setting_made_elsewhere_costs_no_write(shards):
    buffer = sharded(shards, 1024)
    with buffer.client().pipelined() as writer:
        writer.extend(steps(2))
        writer.flush()
        buffer.set_sampler(prioritized(1024))
        writer.extend(steps(2, 2).set("td_error", torch.tensor([0.0, 5])))
        writer.extend(steps(40, 4).set("td_error", torch.zeros(40)))
    assert len(buffer) == 44
    assert_distributed(buffer.sample(2000)["id"], [1, 1, 0, 5])
    assert [shard.sampler.default_priority for shard in buffer.shards] == [5] * shards


@each_count
def test_a_rate_limit_holds_the_queue_back(shards):
    options = {"samples_per_insert": 1, "max_budget": 4, "batch_size": 4}
    buffer = sharded(shards, kind=relive.RateLimitedReplayBuffer, **options)
    with buffer.pipelined() as writer:
        for _ in range(3):
            writer.extend(torch.arange(4))
        for served in range(3):
            assert buffer.wait_until_sampleable(timeout=60)
            assert len(buffer) == 4 + 4 * served
            buffer.sample()


class Killed(BaseException):
    pass


@pytest.mark.parametrize("notes", range(1, 9))
def test_a_shard_that_dies_amid_queued_writes_has_each_once(notes, tmp_path, monkeypatch):
    """It dies just before an entry of the dedup log, of which each write has two."""
    answer, note, fuse = Actor._answer, dedup.DedupLog.record, iter(range(1, 1000))

    def noting(*arguments):
        if next(fuse) == notes:
            raise Killed
        note(*arguments)

    def restarting(actor, *call):
        try:
            return answer(actor, *call)
        except Killed:
            deaths.append(actor)
            actor._instance = type(actor._instance)()
            return answer(actor, *call)

    deaths = []
    buffer = sharded(1, storage=partial(relive.LazyMemmapStorage, 64, scratch_dir=tmp_path))
    monkeypatch.setattr(Actor, "_answer", restarting)
    monkeypatch.setattr(dedup.DedupLog, "record", noting)
    gate = held(buffer._actors[0])
    with buffer.pipelined() as writer:
        for first in range(0, 8, 2):
            writer.extend(steps(2, first))
        gate.set()
    assert (buffer["id"].tolist(), len(deaths)) == (list(range(8)), 1)
    assert_whole(buffer[:])


def test_a_forked_child_is_refused_and_not_left_waiting():
    writer = sharded(1).pipelined()

    def in_child():
        for call in (partial(writer.add, steps(1)[0]), partial(writer.flush, 5)):
            with pytest.raises(RuntimeError, match="stays in its process"):
                call()

    run_in_process(in_child)


def test_a_writer_that_is_dropped_still_sends_what_it_has():
    buffer = sharded(1)
    writer, gate = buffer.pipelined(), held(buffer._actors[0])
    for number in range(3):
        writer.extend(steps(1, number))
    del writer
    gate.set()
    until(lambda: len(buffer) == 3)


def test_bad_arguments():
    buffer = sharded(1)
    with pytest.raises(ValueError, match="max_in_flight"):
        buffer.pipelined(0)
    with pytest.raises(TypeError, match="name must be"):
        buffer.pipelined(name=3)
    with pytest.raises(TypeError, match="pass the buffer"):
        pickle.dumps(buffer.pipelined())
