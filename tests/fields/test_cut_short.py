"""Wherever a kill or an exception arrives, a write is whole or absent, and nothing leaks."""

from functools import partial

import pytest
import torch
from helpers import killed_at
from interrupting import sweep
from transitions import KINDS, assert_same_bits, assert_transitions, bits, transitions

from relive import LazyTensorStorage, TensorDictReplayBuffer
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
FILES = ("refcounts.py", "shared_next.py", "images.py", "tensor_columns.py", "transaction.py")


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
