"""A storage with kinds holds, bit for bit, what a plain one does, whatever is done to both."""

import copy
import random

import pytest
import torch
from helpers import seeded
from transitions import KINDS, assert_same_bits, transitions

import relive
from relive import LazyTensorStorage, TensorDictReplayBuffer

KEYS = ["observation", "pixels", ("arm", "depth"), "id"]
KEYS += [("next", "observation"), ("next", "pixels"), ("next", "arm")]
WRITES = ["add", "add", "extend", "extend", "extend", "shuffled", "constant"]
EDITS = ["edit", "edit", "edit a run", "set_", "if present", "replace", "write_at"]
OTHERS = ["empty", "shorten", "move cursor", "copy", "share", "reload"]


class Actions:
    """Seeded operations, each a function that does the same to any buffer."""

    def __init__(self, seed, lanes):
        self.random, self.lanes, self.made = random.Random(seed), lanes, 0

    def data(self, ids):
        ids = torch.tensor(ids)
        return transitions(ids + 1000 * torch.arange(3)[:, None] if self.lanes else ids)

    def write(self, name, count):
        ids = [*range(self.made, self.made + (1 if name == "add" else count))]
        self.made += len(ids)
        if name == "shuffled":
            self.random.shuffle(ids)
        data = self.data(ids)
        if name == "constant":  # so that links also lead across the cursor
            data = self.data([5] * count)
            data["next"].update(data.exclude("next", "id"))
        return (lambda b: b.add(data[..., 0])) if name == "add" else lambda b: b.extend(data)

    def edit(self, name, count, rows):
        pick = self.random
        index = torch.tensor([pick.randrange(rows) for _ in range(count)])
        if name == "edit a run":
            index = (index[0] + torch.arange(min(count, rows))) % rows
        first = pick.randrange(self.made + 1)
        data = self.data([*range(first, first + len(index))])
        some = data.select(*pick.sample(KEYS, pick.randint(1, 4)))
        if self.lanes or name.startswith("edit"):
            return lambda b: b.__setitem__((..., index), some)
        if name == "set_":
            key, values = pick.choice(KEYS[:-1]), self.data([*range(first, first + rows)])
            return lambda b: b.set_(key, values[key])
        if name == "if present":
            return lambda b: b.update_if_present(
                index=index, generation=b.writer.generations_of(index), patch=some
            )
        if name == "write_at":
            return lambda b: b.writer.write_at(index, data)
        return lambda b: b.storage.set(index, data)

    def other(self, name, rows, period):
        row = self.random.randrange(rows)
        if name == "shorten":
            return lambda b: setattr(b.storage, "_len", row * (3 if self.lanes else 1))
        if name == "move cursor" and rows == period:
            return lambda b: setattr(b.writer, "_cursor", row)
        if name == "reload":
            return lambda b: b.load_state_dict(b.state_dict())
        return (lambda b: b.empty()) if name == "empty" else lambda b: None


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kinds", KINDS)
def test_it_agrees_with_a_plain_storage(kinds, seed):
    actions = Actions(seed, lanes=seed % 3 == 2)
    pick, ndim = actions.random, 1 + actions.lanes
    period = [1, 2, 5, 13, 24][seed % 5]
    ours, plain = (
        TensorDictReplayBuffer(
            storage=LazyTensorStorage(period * (3 if ndim == 2 else 1), ndim=ndim, **options),
            writer=relive.TensorDictRoundRobinWriter(track_generations=True),
        )
        for options in (KINDS[kinds], {})
    )
    for _ in range(50):
        rows, count = plain.storage.shape[0], pick.choice([1, 2, 3, 8, 30])
        name = pick.choice(WRITES + EDITS + OTHERS if rows else WRITES)
        if name in WRITES:
            act = actions.write(name, count)
        else:
            act = (
                actions.edit(name, count, rows)
                if name in EDITS
                else actions.other(name, rows, period)
            )
        act(ours), act(plain)
        if name == "copy":
            ours = copy.deepcopy(ours)
        elif name == "share":
            ours.share()
        assert len(ours) == len(plain), name
        if len(plain):
            assert_same_bits(ours[:], plain[:])
    ours.empty()
    pools = ours.storage.state_dict().get("pools", ())
    assert not any(pool["tables"] for pool in pools)


PARTS = {
    "uniform": {},
    "epochs": {"sampler": relive.SamplerWithoutReplacement},
    "prioritized": {"sampler": lambda: relive.PrioritizedSampler(50, 0.5, 0.5)},
    "slices": {"sampler": lambda: relive.SliceSampler(slice_len=4)},
    "prioritized slices": {
        "sampler": lambda: relive.PrioritizedSliceSampler(50, 1, 1, slice_len=2)
    },
    "n-step": {"sample_unit": lambda: relive.NStep(3, 0.9)},
    "sequences": {"sample_unit": lambda: relive.Sequence(3)},
    "window": {
        "sample_unit": lambda: relive.Window({"pixels": [-1, 0], ("next", "observation"): range(3)})
    },
    "consuming": {"consume_after_n_samples": 1},
    "max-value": {"writer": lambda: relive.TensorDictMaxValueWriter(rank_key="rank")},
    "prefetch": {"prefetch": 2},
}


@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize("kinds", ["share_next", "cast", "all"])
def test_every_part_gives_the_batches_of_a_plain_storage(kinds, parts, tmp_path):
    ours, plain = (
        TensorDictReplayBuffer(
            storage=LazyTensorStorage(50, **options),
            batch_size=8,
            generator=seeded(),
            **PARTS[parts],
        )
        for options in (KINDS[kinds], {})
    )
    for first in range(0, 160, 20):
        data = transitions(range(first, first + 20)).set("rank", torch.rand(20))
        assert torch.equal(ours.extend(data), plain.extend(data))
        assert_same_bits(ours.sample(), plain.sample())
        if first == 80:
            ours.dumps(tmp_path, allow_pickle=False)
            ours = relive.load(tmp_path)


@pytest.mark.parametrize("kinds", KINDS)
@pytest.mark.parametrize("late", [("next", "observation"), ("next", "pixels"), ("arm", "depth")])
def test_a_key_that_comes_late_or_is_left_out_reads_as_zeros(kinds, late):
    ours, plain = (
        TensorDictReplayBuffer(storage=LazyTensorStorage(9, **options))
        for options in (KINDS[kinds], {})
    )
    for number, data in enumerate(transitions(range(20)).split(4)):
        for buffer in (ours, plain):
            buffer.extend(data if number % 2 else data.exclude(late))
        assert_same_bits(ours[:], plain[:])


def test_episodes_are_found_by_a_key_that_is_shared():
    ours, plain = (
        TensorDictReplayBuffer(
            storage=LazyTensorStorage(30, share_next=shares),
            sampler=relive.SliceSampler(slice_len=3, traj_key=("next", "episode")),
            generator=seeded(),
        )
        for shares in (True, False)
    )
    data = transitions(range(40))
    data["episode"] = data["next", "episode"] = (data["id"] // 4)[:, None].repeat(1, 2)
    ours.extend(data), plain.extend(data)
    assert_same_bits(ours.sample(60), plain.sample(60))
