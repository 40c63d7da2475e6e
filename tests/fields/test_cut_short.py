"""Wherever a kill or an exception arrives, a write is whole or absent, and nothing leaks."""

from functools import partial

import pytest
import torch
from helpers import killed_at
from interrupting import sweep
from rollout_records import numbers_of, record, storage
from transitions import KINDS, assert_same_bits, assert_transitions, bits, transitions

from relive import LazyTensorStorage, TensorDictReplayBuffer
from relive.engine import transaction
from relive.heap import heap

SIZE = 6
OLD, NEXT, OTHER = transitions(range(1, 9)), transitions(range(9, 12)), transitions([40, 30, 50])
OPERATIONS = {
    "first write": lambda buffer: buffer.extend(OLD),
    "continue": lambda buffer: buffer.extend(NEXT),
    "grow": lambda buffer: buffer.extend(OTHER),
    "edit": lambda buffer: buffer.__setitem__([4, 1, 3], OTHER.select("observation", "pixels")),
    "replace": lambda buffer: buffer.storage.set([3, 0, 3], OTHER),
    "shorten": lambda buffer: setattr(buffer.storage, "_len", 4),
    "empty": lambda buffer: buffer.empty(),
}
FILES = ("refcounts.py", "shared_next.py", "frames.py", "tensor_columns.py", "transaction.py")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(heap, "_SMALLEST_CHUNK", 1)


def trial(kinds, operation, shared):
    """What makes a buffer, and what checks it after `operation` was cut short."""

    def make():
        storage = LazyTensorStorage(SIZE, **KINDS[kinds])
        buffer = TensorDictReplayBuffer(storage=storage, shared=shared)
        if operation != "first write":
            buffer.extend(OLD)
        return buffer

    def contents(buffer):
        data = buffer[:].items(True, True) if len(buffer) else ()
        return buffer.write_count, {key: bits(value) for key, value in data}

    before = contents(buffer := make())
    OPERATIONS[operation](buffer)
    outcomes = before, contents(buffer)
    blank = OLD[:SIZE].apply(torch.zeros_like)

    def check(buffer):
        assert contents(buffer) in outcomes
        if len(buffer):
            copy = TensorDictReplayBuffer(storage=LazyTensorStorage(SIZE, **KINDS[kinds]))
            copy.load_state_dict(buffer.state_dict())
            assert_same_bits(copy[:], kept := buffer[:])
            written = buffer.extend(OTHER[:2])  # over any value that was freed too soon
            others = ~torch.isin(kept["index"], written)
            assert_same_bits(buffer[: len(kept)][others], kept[others])
            assert_transitions(buffer[written])
        buffer.extend(blank)  # whose links all lead to the following step, and frames take no room
        assert not any(pool["tables"] for pool in buffer.storage.state_dict()["pools"])

    return make, check


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("kinds", ["share_next", "all"])
def test_an_exception_at_any_point(kinds, operation, shared):
    make, check = trial(kinds, operation, shared)
    sweep(make, OPERATIONS[operation], check, sample=6)


@pytest.mark.parametrize("operation", ["continue", "edit", "shorten"])
def test_a_kill_at_any_line(operation):
    make, check = trial("all", operation, shared=True)
    line, killed = 0, True
    while killed:
        buffer = make()
        killed = killed_at(line, partial(OPERATIONS[operation], buffer), FILES)
        check(buffer)
        line += 17
    assert line > 50


def variable_trial(max_bytes, shared):
    """With `max_bytes` the write evicts, which is a step of its own: it may be all that is done."""

    def make():
        buffer = TensorDictReplayBuffer(storage=storage(SIZE, max_bytes=max_bytes), shared=shared)
        buffer.extend([record(n, 100) for n in range(5)])
        return buffer

    def write(buffer):
        buffer.extend([record(n, 100) for n in (5, 6)])

    def check(buffer):
        count, stored = buffer.write_count, sorted(numbers_of(buffer[:], 100))
        assert count in (5, 7) and stored == list(range(count))[-len(stored) :]
        assert len(stored) >= 3 if max_bytes else len(stored) == min(count, SIZE)
        buffer.extend([record(n, 100) for n in (7, 8)])  # over any value that was freed too soon
        assert sorted(numbers_of(buffer[:], 100))[-2:] == [7, 8]
        assert buffer.stats()["heap_bytes"] < 1700 * len(buffer) + 1024
        buffer.extend([record(0, 0) | {"text": None, "meta": None}] * SIZE)
        assert buffer.stats()["heap_bytes"] <= 512  # the line that is being filled

    return make, write, check


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("max_bytes", [None, 9216])
def test_an_exception_in_a_write_of_text_and_ragged_values(max_bytes, shared):
    sweep(*variable_trial(max_bytes, shared), sample=8)


@pytest.mark.parametrize("max_bytes", [None, 9216])
def test_a_kill_in_a_write_of_text_and_ragged_values(max_bytes):
    make, write, check = variable_trial(max_bytes, shared=True)
    line, killed = 0, True
    while killed:
        killed = killed_at(line, partial(write, buffer := make()), (*FILES, "layout.py", "ring.py"))
        check(buffer)
        line += 41
    assert line > 100


def test_a_first_write_that_was_cut_short_keeps_no_room(monkeypatch):
    buffer = TensorDictReplayBuffer(storage=storage(SIZE, max_bytes=9216), shared=True)
    buffer.add(record(0))
    buffer.empty()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(transaction, "_commit", lambda *_: 1 / 0)
        buffer.add(record(1, 400))
    buffer.add(record(2, 400))
    assert numbers_of(buffer[:], 400) == [2]
