"""`Window`, against a model that walks from each anchor one step at a time."""

import pickle

import numpy as np
import pytest
import torch
from helpers import assert_same, episodes, priorities_of, run_in_process, seeded
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict

import relive
from relive import LazyTensorStorage, TensorDictReplayBuffer, Window

OFFSETS = {"action": range(4), "observation": [-2, 0], ("next", "reward"): torch.tensor([1, -1, 1])}
SLICES = {"slice_len": 2}
SAMPLERS = {
    "random": relive.RandomSampler,
    "epochs": relive.SamplerWithoutReplacement,
    "prioritized": lambda: relive.PrioritizedSampler(99, 1, 1),
    "staleness": lambda: relive.StalenessAwareSampler(version_key="zero"),
    "groups": lambda: relive.PromptGroupSampler(num_groups=2, group_key="half"),
    "slices": lambda: relive.SliceSampler(**SLICES),
    "batch and time": lambda: relive.SliceSampler(**SLICES, output_layout="batch_time"),
    "padded": lambda: relive.SliceSampler(slice_len=4, strict_length=False, pad_output=True),
    "slice epochs": lambda: relive.SliceSamplerWithoutReplacement(**SLICES),
    "stream": lambda: relive.StreamingSliceSampler(**SLICES),
    "prioritized slices": lambda: relive.PrioritizedSliceSampler(
        99, 1, 1, **SLICES, output_layout="batch_time"
    ),
}


def records(*lengths, first=0):
    data = episodes(*lengths, first=first).exclude("pixels")
    ids = data["id"]
    return data.update({"action": ids[:, None].repeat(1, 2), "zero": ids * 0, "half": ids % 2})


def filled(offsets=OFFSETS, storage=None, **options):
    storage = LazyTensorStorage(20) if storage is None else storage
    buffer = TensorDictReplayBuffer(storage=storage, sample_unit=Window(offsets), **options)
    buffer.extend(records(3, 1, 6, 4))
    return buffer


def walk(done, start, offset):
    """Where `offset` steps from `start` lead in a lane, and whether they were cut short."""
    place, step = start, 1 if offset > 0 else -1
    for _ in range(abs(offset)):
        if not 0 <= place + step < len(done) or done[min(place, place + step)]:
            return place, True
        place += step
    return place, False


def assert_windows(batch, lanes, offsets=OFFSETS):
    """`lanes` are the stored records of each lane, oldest first."""
    found = {n: (lane, at) for lane in lanes for at, n in enumerate(lane["id"].tolist())}
    for position in np.ndindex(*batch["id"].shape):
        lane, start = found[int(batch["id"][position])]
        for key, steps in offsets.items():
            places, pads = zip(*(walk(lane["next", "done"], start, int(k)) for k in steps))  # noqa: B905
            assert_same(batch[key][position], lane[key][list(places)])
            assert batch["is_pad", key][position].tolist() == list(pads)


@settings(max_examples=40)
@given(
    lengths=st.lists(st.integers(1, 7), min_size=1, max_size=8),
    steps=st.lists(st.integers(-9, 9), min_size=1, max_size=5),
    rows=st.integers(1, 20),
    chunk=st.integers(1, 9),
    lanes=st.sampled_from([None, 1, 2]),
)
def test_windows_follow_the_model_as_the_ring_wraps(lengths, steps, rows, chunk, lanes):
    offsets = {"action": steps, ("next", "id"): [-k for k in steps]}
    storage = LazyTensorStorage(rows) if lanes is None else LazyTensorStorage(rows * lanes, ndim=2)
    buffer = TensorDictReplayBuffer(storage=storage, sample_unit=Window(offsets))
    data = torch.stack([records(*lengths), records(*lengths[::-1], first=100)])[: lanes or 1]
    for first in range(0, sum(lengths), chunk):
        piece = data[:, first : first + chunk]
        buffer.extend(piece[0] if lanes is None else piece)
        batch = buffer.sample(6)
        assert batch.shape == (6,)
        assert_windows(batch, data[:, : first + chunk][:, -rows:].unbind(0), offsets)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_every_sampler_keeps_its_anchors_and_its_shape(sampler, any_storage):
    buffer = filled(storage=any_storage(20), sampler=SAMPLERS[sampler], generator=seeded())
    plain = TensorDictReplayBuffer(
        storage=any_storage(20), sampler=SAMPLERS[sampler], generator=seeded()
    )
    plain.extend(records(3, 1, 6, 4))
    for _ in range(3):
        batch, expected = buffer.sample(8), plain.sample(8)
        assert (batch.shape, batch.names) == (expected.shape, expected.names)
        assert_windows(batch, [records(3, 1, 6, 4)])
        assert_same(
            batch.exclude(*OFFSETS, "is_pad").to_dict(), expected.exclude(*OFFSETS).to_dict()
        )


@pytest.mark.parametrize("sampler", ["random", "slices", "batch and time"])
@pytest.mark.parametrize("key", ["next", ("next", "done")])
def test_a_window_covers_a_subtree_and_wins_over_a_slices_marks(key, sampler, any_storage):
    batch = filled({key: [0, 2]}, any_storage(20), sampler=SAMPLERS[sampler]).sample(8)
    covered = [("next", "done"), ("next", "id")] if key == "next" else [key]
    flat = {"id": batch["id"]} | {each: batch[each] for each in covered}
    flat |= {("is_pad", each): batch["is_pad", key] for each in covered}
    assert_windows(flat, [records(3, 1, 6, 4)], dict.fromkeys(covered, (0, 2)))


@pytest.mark.parametrize("key", ["agents", ("agents", "seen")])
def test_time_comes_before_the_dimensions_of_agents(key, any_storage):
    data, unit = records(3, 4), Window({key: range(4)})
    data["agents"] = TensorDict(seen=torch.rand(7, 2, 3), other=torch.rand(7, 2), batch_size=[7, 2])
    buffer = TensorDictReplayBuffer(storage=any_storage(9), sample_unit=unit)
    buffer.extend(data)
    batch = buffer.sample(5)
    assert batch["agents", "seen"].shape == (5, 4, 2, 3)
    assert_same(batch["agents", "seen"][:, 0], data["agents", "seen"][batch["id"]])
    assert batch["agents"].shape == ((5, 4, 2) if key == "agents" else (5,))


@pytest.mark.parametrize("storage", [LazyTensorStorage, relive.ListStorage])
def test_a_plain_buffer_gives_dicts_and_has_the_pads_in_its_info(storage):
    buffer = relive.ReplayBuffer(
        storage(9),
        relive.SamplerWithoutReplacement(shuffle=False),
        sample_unit=Window({"x": np.array([-1, 1])}, done_key=None),
    )
    for number in torch.arange(3):
        buffer.add({"x": number, "y": -number})
    batch, info = buffer.sample(3, return_info=True)
    assert_same(batch, {"x": torch.tensor([[0, 1], [0, 2], [1, 2]]), "y": -torch.arange(3)})
    assert info["is_pad", "x"].tolist() == [[True, False], [False, False], [False, True]]


def test_another_flag_ends_episodes():
    sampler, unit = relive.SamplerWithoutReplacement(shuffle=False), Window({"x": [1]}, "last")
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(9), sampler=sampler, sample_unit=unit)
    buffer.extend({"x": torch.arange(4), "last": torch.arange(4) == 1})
    assert buffer.sample(4)["x"].flatten().tolist() == [1, 1, 3, 3]


def test_an_end_that_was_set_through_a_view_is_seen():
    buffer = filled()
    buffer.sample(1)
    buffer["next", "done"].numpy()[6] = True
    assert_windows(buffer.sample(100), [buffer[:]])


@pytest.mark.parametrize("sampler", ["prioritized", "prioritized slices"])
def test_priorities_go_to_the_anchors(sampler):
    buffer = filled(sampler=SAMPLERS[sampler])
    batch = buffer.sample(4)
    errors = batch["id"][..., None] + torch.tensor([0.0, 5.0, 2.0])  # one for each step
    buffer.update_tensordict_priority(batch.set("td_error", errors))
    assert priorities_of(buffer) == [n + 5 if n in batch["id"] else 1 for n in range(14)]


def test_only_the_keys_asked_for_are_read():
    batch = filled().sample(5, keys=["action", "id"])
    assert "observation" not in batch and "next" not in batch
    assert_windows(batch, [records(3, 1, 6, 4)], {"action": OFFSETS["action"]})


def check_elsewhere(buffer):
    assert_windows(buffer.sample(20), [records(3, 1, 6, 4)])


def test_another_process_reads_windows():
    run_in_process(check_elsewhere, filled(shared=True))


def test_prefetched_windows_are_not_torn_by_writes():
    buffer = filled(storage=LazyTensorStorage(14), prefetch=2, batch_size=8)
    written = [records(3, 1, 6, 4), *(records(7, first=first) for first in range(14, 49, 7))]
    for data in written[1:]:
        batch = buffer.sample()
        buffer.extend(data)
        wanted = batch["id"][:, None] + torch.arange(4)
        assert torch.equal(batch["action"][..., 0] != wanted, batch["is_pad", "action"])


def test_a_window_comes_back_from_a_checkpoint_a_pickle_and_a_file(tmp_path):
    buffer = filled(storage=relive.LazyMemmapStorage(20, scratch_dir=tmp_path / "file"))
    buffer.dumps(tmp_path / "saved", allow_pickle=False)
    twins = [relive.load(tmp_path / "saved"), relive.attach(tmp_path / "file")]
    twins.append(pickle.loads(pickle.dumps(filled())))
    for twin in twins:
        assert repr(twin.sample_unit) == repr(buffer.sample_unit)
        check_elsewhere(twin)


def test_assigned_offsets_take_effect_or_change_nothing():
    buffer = filled({"action": [0]})
    buffer.sample_unit.offsets = OFFSETS
    with pytest.raises(ValueError, match="at least one step"):
        buffer.sample_unit.offsets = {"action": []}
    check_elsewhere(buffer)


def test_a_subclass_moves_the_anchors():
    class First(Window):
        def expand(self, index, info, storage):
            return super().expand(index * 0, info, storage)

    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(9), sample_unit=First({"id": [1, 3]}))
    buffer.extend(records(3, 3))
    assert buffer.sample(2)["id"].tolist() == [[1, 2]] * 2


@pytest.mark.parametrize(
    ("offsets", "error", "message"),
    [
        (range(3), TypeError, "must map keys"),
        ({}, ValueError, "at least one key"),
        ({0: [0]}, TypeError, "a key is a string"),
        ({"a": 3}, TypeError, "'a' must be a range, list or tensor"),
        ({"a": torch.tensor(3)}, TypeError, "range, list or tensor"),
        ({"a": "01"}, TypeError, "range, list or tensor"),
        ({"a": range(0)}, ValueError, "at least one step"),
        ({"a": [0.5]}, TypeError, "integers"),
        ({"a": [True]}, TypeError, "integers"),
        ({"a": torch.zeros(2, 2, dtype=torch.int64)}, TypeError, "one dimension"),
        ({"a": [-(2**70)]}, ValueError, "within"),
        ({"a": range(2**40)}, ValueError, "within"),
        ({"next": [0], ("next", "a"): [1]}, ValueError, "already covers"),
        ({"a": [0], ("a",): [1]}, ValueError, "already covers"),
        ({"index": [0]}, ValueError, "sampling adds"),
    ],
)
def test_bad_offsets_are_refused(offsets, error, message):
    with pytest.raises(error, match=message):
        Window(offsets)


@pytest.mark.parametrize("key", ["actoin", ("next", "actoin"), ("action", "actoin")])
def test_a_missing_key_is_named(key, any_storage):
    with pytest.raises(KeyError, match="actoin"):
        filled({key: [0]}, any_storage(20)).sample(1)


def test_records_without_flags_or_without_next_are_explained(any_storage):
    buffer = TensorDictReplayBuffer(storage=any_storage(9), sample_unit=Window({"next": [0]}))
    buffer.extend(records(2).select("id"))
    with pytest.raises(KeyError, match="set done_key"):
        buffer.sample(1)
    buffer.sample_unit.done_key = None
    with pytest.raises(KeyError, match="next"):
        buffer.sample(1)


def test_parts_that_scatter_steps_are_refused():
    with pytest.raises(ValueError, match="consecutive steps"):
        filled(writer=relive.TensorDictMaxValueWriter("id"))
    with pytest.raises(ValueError, match="consuming buffer"):
        filled(sampler=relive.ConsumingSampler())
