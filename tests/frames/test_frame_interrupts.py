"""Wherever an exception arrives, a write of frames is whole or absent, and no frame leaks."""

import shutil

import pytest
from films import assert_films, film
from interrupting import sweep

from relive import FrameStorage, TensorDictReplayBuffer
from relive.heap import heap

SIZE, FRAME = 4, 24 * 24
OLD, NEW = (film(range(first, first + SIZE)) for first in (3, 20))
APART = film([100, 200, 300])  # 15 frames, for which the pool must grow


def saved():
    buffer = TensorDictReplayBuffer(storage=FrameStorage(SIZE, codec=None))
    buffer.extend(NEW)
    return buffer.state_dict()


OPERATIONS = {
    "first write": lambda buffer, state: buffer.extend(NEW),
    "evict": lambda buffer, state: buffer.add(NEW[0]),
    "grow": lambda buffer, state: buffer.extend(APART),
    "grow no further": lambda buffer, state: buffer.extend(film([25])),
    "edit": lambda buffer, state: buffer.__setitem__(slice(2), NEW[:2]),
    "replace": lambda buffer, state: buffer.storage.set([3, 1], NEW[:2]),
    "empty": lambda buffer, state: buffer.empty(),
    "load": lambda buffer, state: buffer.load_state_dict(state),
    "share": lambda buffer, state: buffer.share(),
    "sample": lambda buffer, state: buffer.sample(2),
}


def contents(buffer):
    return buffer.write_count, buffer["id"].tolist() if len(buffer) else []


def frames_in_use(buffer):
    """A state holds the frames up to the last one in use."""
    (pool,) = buffer.storage.state_dict()["pools"]
    return sum(len(lines) for (lines,) in pool["tables"])


@pytest.mark.parametrize("place", ["private", "shared", "disk"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_operations_on_frames(operation, place, tmp_path, monkeypatch):
    monkeypatch.setattr(heap, "_SMALLEST_CHUNK", 10 * FRAME)
    state, blank = saved(), film([-9] * SIZE)

    def make():
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        storage = FrameStorage(
            SIZE,
            codec=None,
            max_bytes=9 * FRAME if operation == "grow no further" else None,
            scratch_dir=tmp_path if place == "disk" else None,
        )
        buffer = TensorDictReplayBuffer(storage=storage, shared=place == "shared")
        for data in {"first write": [], "grow no further": [NEW, film([24])]}.get(operation, [OLD]):
            buffer.extend(data)
        return buffer

    def act(buffer):
        OPERATIONS[operation](buffer, state)

    before = contents(buffer := make())
    act(buffer)
    after = contents(buffer)
    del buffer

    def check(buffer):
        assert contents(buffer) in (before, after)
        if len(buffer):
            assert_films(buffer[:])
        # The film goes on where there is room for only one more frame.
        last = int(buffer["id"].max()) if operation == "grow no further" else 40
        for step in film(range(last + 1, last + 1 + SIZE)):  # over any frame freed too soon
            buffer.add(step)
            assert_films(buffer[:])
        buffer.extend(blank)  # whose frames take no room
        assert frames_in_use(buffer) == 0

    sweep(make, act, check, sample=6)


def test_an_exception_while_the_pool_grows_is_not_taken_for_a_lack_of_room(monkeypatch):
    def interrupted(*_):
        raise TimeoutError

    buffer = TensorDictReplayBuffer(storage=FrameStorage(SIZE, codec=None, max_bytes=9 * FRAME))
    buffer.extend(NEW)
    buffer.extend(film([24]))
    monkeypatch.setattr(heap.Heap, "next_chunk", interrupted)
    with pytest.raises(TimeoutError):
        buffer.extend(film([25]))
    assert buffer["id"].tolist() == [24, 21, 22, 23]
