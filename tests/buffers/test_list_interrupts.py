"""A change to a storage of Python objects, or to a chain, happens whole or not at all."""

import pytest
import torch
from interrupting import sweep

import relive


def records(*ids):
    return {"id": torch.tensor(ids), "twice": torch.tensor(ids) * 2}


ACTS = {
    "add": lambda buffer: buffer.add({"id": 7, "twice": 14}),
    "extend": lambda buffer: buffer.extend(records(7, 8)),
    "set": lambda buffer: buffer.storage.set([0, 2], records(7, 8)),
    "edit": lambda buffer: buffer.__setitem__(slice(2), {"id": torch.tensor([7, 8])}),
    "edit a key": lambda buffer: buffer.__setitem__("id", torch.tensor([7, 8])),
    "empty": lambda buffer: buffer.empty(),
}


def contents(buffer):
    return [(int(r["id"]), int(r["twice"])) for r in buffer.storage], buffer.write_count


@pytest.mark.parametrize(
    "storage", [relive.ListStorage, relive.LazyStackStorage, relive.CompressedListStorage]
)
@pytest.mark.parametrize("act", ACTS.values(), ids=ACTS)
def test_writes_edits_and_emptying(storage, act):
    def make():
        buffer = relive.TensorDictReplayBuffer(storage=storage(3))
        buffer.extend(records(1, 2))
        return buffer

    before = contents(done := make())
    act(done)

    def check(buffer):
        assert contents(buffer) in (before, contents(done))
        assert buffer[buffer.add({"id": 9, "twice": 18})]["id"] == 9

    sweep(make, act, check)


def test_the_callers_modes_stay_as_they_were():
    def act(buffer):
        with torch.inference_mode(), torch.autocast("cpu"):
            try:
                buffer.add(torch.ones(1))
                buffer[:]
            finally:
                assert torch.is_inference_mode_enabled()
                assert torch.is_autocast_enabled("cpu")

    def check(buffer):
        assert not any(record.is_inference() for record in buffer.storage)

    sweep(relive.ReplayBuffer, act, check, sample=40)


def test_a_transform_is_inserted_whole():
    class Shift:
        def __call__(self, data):
            return data + 1

        def inv(self, data):
            return data - 1

    def check(chain):
        assert chain(0) == -chain.inv(0) == len(chain)

    sweep(relive.Compose, lambda chain: chain.append(Shift()), check, sample=100)
