"""Fields at the limit of their room, beside other writes, and in damaged data."""

import json
import re

import pytest
import torch
from interrupting import in_another_thread
from tensordict import TensorDict
from transitions import Zlib, assert_same_bits, assert_transitions, transitions

import relive
from relive import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer
from relive.fields import Images
from relive.heap import heap

KINDS = {"share_next": True, "fields": {"pixels": Images()}}


def buffer_of(size=20, **options):
    return TensorDictReplayBuffer(storage=LazyTensorStorage(size, **options))


def test_a_refused_edit_leaves_room_for_later_writes():
    buffer = buffer_of(share_next=True, max_bytes=5 * 24)
    data = transitions(range(60), length=100).select("observation", ("next", "observation"))
    buffer.extend(data[:20])
    with pytest.raises(MemoryError, match="max_bytes"):
        buffer.set_("observation", torch.ones(20, 6))
    for step in data[20:]:
        buffer.add(step)
    assert_same_bits(buffer[:].exclude("index"), data[40:])


def test_small_values_leave_max_bytes_to_the_large_ones():
    data = transitions(range(0, 240, 2))  # no next value is the following step's
    step_bytes = sum(data[0][key].nbytes for key in ("observation", "pixels", ("arm", "depth")))
    buffer = buffer_of(10, share_next=True, max_bytes=15 * step_bytes)
    for part in data.split(2):
        buffer.extend(part)
    assert_transitions(buffer[:])


class Meddling(Zlib):
    """Runs `meanwhile` once, while frames are being encoded or decoded."""

    meanwhile = None

    def encode(self, image):
        self.meddle()
        return super().encode(image)

    def decode(self, data, shape, dtype):
        self.meddle()
        return super().decode(data, shape, dtype)

    def meddle(self):
        if (act := self.meanwhile) is not None:
            self.meanwhile = None
            in_another_thread(act)


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize("event", ["write", "new key", "load", "load nothing", "empty"])
def test_a_write_survives_what_happens_while_it_is_encoded(event, is_first):
    """The depth is compressed first, with a zstd dictionary that may then be out of date."""
    codec = Meddling()
    fields = {("arm", "depth"): Images(), "pixels": Images(codec)}
    buffer, other = (buffer_of(fields=fields, share_next=True) for _ in range(2))
    if not is_first:
        buffer.extend(transitions(range(3)))
    if event == "load":
        other.extend(transitions(range(70, 74)))
    codec.meanwhile = {
        "write": lambda: buffer.extend(transitions([40, 41])),
        "new key": lambda: buffer.extend(transitions([40, 41]).set("extra", torch.ones(2, 5))),
        "empty": buffer.empty,
    }.get(event, lambda: buffer.load_state_dict(other.state_dict()))
    data = transitions(range(3, 9))
    if event == "new key" and is_first:
        data["extra"] = torch.ones(6, 5)
    buffer.extend(data)
    assert codec.meanwhile is None and buffer["id"][-6:].tolist() == [*range(3, 9)]
    assert_transitions(buffer[:])


@pytest.mark.parametrize("failure", [MemoryError, KeyboardInterrupt])
def test_a_large_batch_is_read_beside_an_edit_that_fails(failure, monkeypatch):
    monkeypatch.setattr(heap, "_SMALLEST_CHUNK", 1)
    codec, values = Meddling(), torch.randn(41, 4096)
    storage = LazyTensorStorage(40, share_next=True, fields={"pixels": Images(codec)})
    buffer = TensorDictReplayBuffer(
        storage=storage, sample_unit=relive.Window({("next", "x"): [0]})
    )
    pixels = torch.ones(40, 4, 4, dtype=torch.uint8)
    following = {"x": values[1:], "done": torch.zeros(40, 1, dtype=torch.bool)}
    buffer.extend({"pixels": pixels, "x": values[:-1], "next": following})

    def edit():
        """The heap grows once, and takes some of the values that the edit would replace."""
        sizes = [20 * values[0].nbytes]

        def next_chunk(*_):
            if not sizes:
                raise failure
            return sizes.pop()

        monkeypatch.setattr(heap.Heap, "next_chunk", next_chunk)
        with pytest.raises(failure):
            buffer.set_("x", torch.zeros(40, 4096))

    codec.meanwhile = edit
    batch = buffer.sample(200)
    assert codec.meanwhile is None
    assert torch.equal(batch["next", "x"][:, 0], values[batch["index"] + 1])


def test_a_key_named_index_survives_a_second_buffer():
    storage, values = LazyTensorStorage(8, share_next=True), torch.arange(20).view(5, 4)
    data = TensorDict({"index": values[:-1], "next": {"index": values[1:]}}, [4])
    ReplayBuffer(storage).extend(data)
    assert torch.equal(TensorDictReplayBuffer(storage=storage)[:]["next", "index"], values[1:])


@pytest.mark.parametrize("value", [-5, 2**33, 2**62])
@pytest.mark.parametrize("word", range(4))
def test_a_file_goes_on_when_the_bookkeeping_of_its_heaps_is_damaged(word, value, tmp_path):
    storage = LazyMemmapStorage(20, scratch_dir=tmp_path, max_bytes=8 << 20, **KINDS)
    TensorDictReplayBuffer(storage=storage).extend(transitions(range(30)))
    del storage
    with (tmp_path / "buffer.relive").open("r+b") as file:
        for place in set(re.findall(rb'/words": (\{.*?\})', file.read())):
            file.seek(json.loads(place)["offset"] + 8 * word)
            file.write(value.to_bytes(8, "little", signed=True))
    buffer = relive.attach(tmp_path)
    buffer.extend(transitions(range(50, 65)))
    assert_transitions(buffer[:])
    assert 0 < buffer.stats()["bytes_held"] < 9 << 20


def links(state):
    return next(field for field in state["fields"] if field.dtype == torch.int32)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state["pools"].pop(), "heaps do not match"),
        (lambda state: state["pools"][0].update(dictionary=torch.zeros(1).byte()), "dictionary"),
        (lambda state: state["pools"][1].update(tables=[]), "not stored"),
        (lambda state: links(state).fill_(-7), "not stored"),
        (lambda state: links(state).fill_(2**31 - 1), "not stored"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(damage, message):
    source, target = buffer_of(**KINDS), buffer_of(**KINDS)
    source.extend(transitions(range(30)))
    target.extend(transitions(range(3)))
    damage(state := source.storage.state_dict())
    with pytest.raises(ValueError, match=message):
        target.storage.load_state_dict(state)
    assert len(target) == 3
    assert_transitions(target[:])
