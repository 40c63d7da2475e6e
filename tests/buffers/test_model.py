"""Random programs give the same results on a buffer and on a plain Python model of one."""

import pickle
from functools import partial

import pytest
import torch
from helpers import RESIDENT, each_once, steps_of
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import relive
from relive.fields import Cast, Images

ALPHA, BETA, EPS = 0.7, 0.5, 1e-3
priorities = st.floats(0, 1e4, width=32)
KINDS = {"observation": Cast(torch.float16), "pixels": Images()}  # which keep these values exactly
STORAGES = {
    "tensors": relive.LazyTensorStorage,
    "file": relive.LazyMemmapStorage,
    "list": relive.ListStorage,
    "kinds": partial(relive.LazyTensorStorage, fields=KINDS),
    "shared next": partial(relive.LazyTensorStorage, share_next=True),
    "all in a file": partial(relive.LazyMemmapStorage, fields=KINDS, share_next=True),
}
RESIDENT_STORAGES = {
    "tensors": partial(relive.LazyTensorStorage, **RESIDENT),
    "kinds": partial(
        relive.LazyTensorStorage,
        fields={"observation": KINDS["observation"]},
        share_next=True,
        max_bytes=1 << 20,  # a line for every record
        **RESIDENT,
    ),
}


def records_of(ids):
    """Under "next" is what the following id has, unless this one is done."""
    data = steps_of(ids)
    later = steps_of(ids + 1 + 100 * data["next", "done"][..., 0])
    return data.update({"next": later.select("observation", "pixels")})


def assert_whole(batch, keys=None):
    for key, expected in records_of(batch["id"]).items(include_nested=True, leaves_only=True):
        if keys is None or key in keys:
            assert torch.equal(batch[key], expected), key
        else:
            assert key not in batch


class Model:
    def __init__(self, capacity):
        self.capacity = capacity
        self.generations = {}
        self.clear()

    def clear(self):
        self.records, self.priorities = {}, {}
        self.cursor, self.written, self.highest = 0, 0, 1.0
        self.generations = {slot: value + 1 for slot, value in self.generations.items()}

    def add(self, record):
        slot = self.cursor
        self.records[slot], self.priorities[slot] = record, self.highest
        self.generations[slot] = self.generations.get(slot, -1) + 1
        self.cursor = (slot + 1) % self.capacity
        self.written += 1
        return slot

    def prioritize(self, slot, priority):
        self.priorities[slot] = priority
        self.highest = max(self.highest, priority)

    def weight(self, slot):
        masses = {slot: (value + EPS) ** ALPHA for slot, value in self.priorities.items()}
        return (masses[slot] / min(masses.values())) ** -BETA


class BufferMachine(RuleBasedStateMachine):
    storages = STORAGES

    @initialize(capacity=st.integers(1, 70), data=st.data())
    def start(self, capacity, data):
        kind = data.draw(st.sampled_from(sorted(self.storages)))
        self.make = lambda: relive.TensorDictPrioritizedReplayBuffer(
            ALPHA, BETA, eps=EPS, storage=self.storages[kind](capacity)
        )
        self.buffer, self.model = self.make(), Model(capacity)
        self.holds_tensors = kind != "list"
        self.next_id, self.last_batch, self.has_fields = 0, None, False

    def fresh_ids(self, count):
        self.next_id += count
        return torch.arange(self.next_id - count, self.next_id)

    @rule(as_dict=st.booleans())
    def add(self, as_dict):
        record = records_of(self.fresh_ids(1))[0]
        slot = self.buffer.add(record.to_dict() if as_dict else record)
        assert slot == self.model.add((int(record["id"]), 0.0))
        self.has_fields = True

    @rule(count=st.integers(1, 90), form=st.sampled_from(["batch", "list", "strided", "extra"]))
    def extend(self, count, form):
        ids = self.fresh_ids(count)
        data, extra = records_of(ids), 0.0
        if form == "list":
            data = list(data.unbind(0))
        elif form == "strided":
            data["pixels"] = data["pixels"].mT
        elif form == "extra" and self.has_fields and self.holds_tensors:
            data["extra"], extra = torch.full((count,), 2.0), 2.0
        slots = self.buffer.extend(data)
        assert slots.tolist() == [self.model.add((number, extra)) for number in ids.tolist()]
        self.has_fields = True

    @precondition(lambda self: self.has_fields and self.holds_tensors)
    @rule(count=st.integers(1, 90), fault=st.sampled_from(["lacks", "shape", "value"]))
    def refused_write(self, count, fault):
        data = records_of(self.fresh_ids(count))
        if fault == "lacks":
            del data["pixels"]
        else:
            data["pixels"] = data["pixels"][:, 1:] if fault == "shape" else data["pixels"] + 0.5
        with pytest.raises(ValueError, match="pixels"):
            self.write_and_report(data)

    def write_and_report(self, data):
        self.buffer.extend(data)

    @precondition(lambda self: self.model.records)
    @rule(data=st.data())
    def edit(self, data):
        slot = data.draw(st.sampled_from(sorted(self.model.records)))
        record = records_of(self.fresh_ids(1))[0]
        self.buffer[slot] = record
        self.model.records[slot] = (int(record["id"]), self.model.records[slot][1])

    @precondition(lambda self: self.model.records)
    @rule(data=st.data())
    def update_priority(self, data):
        slots = st.integers(-1, len(self.model.records) - 1)
        pairs = data.draw(st.lists(st.tuples(slots, priorities), min_size=1, max_size=20))
        self.buffer.update_priority(*map(torch.tensor, zip(*pairs, strict=True)))
        for slot, priority in pairs:
            if slot >= 0:
                self.model.prioritize(slot, priority)

    @precondition(lambda self: self.model.records)
    @rule()
    def read_windows(self):
        """Another buffer on the storage, for which the records are one episode, oldest first."""
        unit = relive.Window({"id": [-2, 0, 1], ("next", "observation"): [-2, 0, 1]}, done_key=None)
        batch, is_pad = self.each_window(unit, count := len(self.model.records))
        ids = torch.tensor([self.model.records[slot][0] for slot in range(count)])
        oldest = self.model.cursor if count == self.model.capacity else 0
        wanted = ((torch.arange(count) - oldest) % count)[:, None] + torch.tensor([-2, 0, 1])
        expected = records_of(ids[(wanted.clamp(0, count - 1) + oldest) % count])
        assert torch.equal(batch["id"], expected["id"])
        assert torch.equal(batch["next", "observation"], expected["next", "observation"])
        assert torch.equal(is_pad, (wanted < 0) | (wanted >= count))

    def each_window(self, unit, count):
        sampler = relive.SamplerWithoutReplacement(shuffle=False)
        other = relive.ReplayBuffer(self.buffer.storage, sampler, sample_unit=unit)
        batch, info = other.sample(count, return_info=True)
        return batch, info["is_pad", "id"]

    @precondition(lambda self: self.last_batch is not None)
    @rule(priority=priorities)
    def update_from_an_earlier_batch(self, priority):
        batch = self.last_batch.set("td_error", torch.full(self.last_batch.shape, priority))
        self.buffer.update_tensordict_priority(batch)
        for slot, generation in zip(
            *(batch[k].tolist() for k in ("index", "index_generation")), strict=True
        ):
            if self.model.generations[slot] == generation:
                self.model.prioritize(slot, priority)

    @precondition(lambda self: self.model.records)
    @rule(count=st.integers(1, 40), keys=st.sampled_from([None, ["id", ("next", "pixels")]]))
    def sample(self, count, keys):
        self.last_batch = batch = self.buffer.sample(count, keys=keys).cpu()
        assert_whole(batch, keys)
        slots = batch["index"].tolist()
        assert batch["id"].tolist() == [self.model.records[slot][0] for slot in slots]
        assert batch["index_generation"].tolist() == [self.model.generations[s] for s in slots]
        weights = [self.model.weight(slot) for slot in slots]
        assert batch["priority_weight"].tolist() == pytest.approx(weights, rel=1e-5)

    @rule()
    def empty(self):
        self.buffer.empty()
        self.model.clear()

    @rule(by_pickle=st.booleans())
    def save_and_load(self, by_pickle):
        if by_pickle:
            self.buffer = pickle.loads(pickle.dumps(self.buffer))
        else:
            state, self.buffer = self.buffer.state_dict(), self.make()
            self.buffer.load_state_dict(state)

    @invariant()
    def holds_the_same_records(self):
        expected = [record for _, record in sorted(self.model.records.items())]
        assert (len(self.buffer), self.buffer.write_count) == (len(expected), self.model.written)
        if expected:
            stored = self.buffer[:].cpu()
            assert_whole(stored)
            extra = stored.get("extra", torch.zeros(len(expected)))
            assert list(zip(stored["id"].tolist(), extra.tolist(), strict=True)) == expected


class ResidentMachine(BufferMachine):
    storages = RESIDENT_STORAGES

    def write_and_report(self, data):
        self.buffer.extend(data)
        self.buffer.synchronize()

    def each_window(self, unit, count):
        other = relive.TensorDictReplayBuffer(storage=self.buffer.storage, sample_unit=unit)
        batch = each_once(other, count, keys=["id", ("next", "observation")])
        return batch, batch["is_pad", "id"]


TestResidentAgainstModel = ResidentMachine.TestCase
TestResidentAgainstModel.settings = settings(max_examples=40, stateful_step_count=30)
TestBufferAgainstModel = BufferMachine.TestCase
TestBufferAgainstModel.settings = settings(max_examples=140, stateful_step_count=30)
