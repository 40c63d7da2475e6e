"""Trajectories, the functions that find them, and the transforms that a query runs."""

import itertools
import pickle

import pytest
import torch
from helpers import assert_same, episodes
from hypothesis import given
from hypothesis import strategies as st
from tensordict.nn import TensorDictModule

import relive
from relive import Trajectory, traj

REWARD = ("next", "reward")


def test_a_trajectory_reads_like_its_tensordict():
    data = episodes(4).set("values", torch.ones(4))
    found = Trajectory(data)
    assert found.get("id") is data["id"] and found.get("reward") is data[REWARD]
    assert (found.get("absent"), found.get("absent", 3), found.batch_size) == (None, 3, (4,))
    assert list(found.keys(True, True)) == list(data.keys(True, True))
    assert found.values is data["values"]  # an entry goes before a method
    assert "id" in found and "absent" not in found
    assert [int(step.id) for step in found] == [0, 1, 2, 3]
    assert list(found.select("id").clone().to("cpu").keys()) == ["id"]
    assert [part.length for part in found.split([1, 3])] == [1, 3]
    assert_same(found.to_tensordict(), data)
    assert torch.cat([found, found[:1]]).id.tolist() == [0, 1, 2, 3, 0]
    assert torch.stack([found, found]).batch_size == (2, 4)
    with pytest.raises(AttributeError, match="no key 'absent'"):
        _ = found.absent


def test_steps_are_split_as_a_buffer_splits_them():
    data, buffer = episodes(3, 1, 4), relive.ReplayBuffer(relive.LazyTensorStorage(9))
    buffer.extend(data)
    for ours, stored in zip(relive.iter_trajectories(data), buffer.query(), strict=True):
        assert ours.id.tolist() == stored.id.tolist()
    assert [len(t) for t in relive.filter_trajectories(data, traj.length > 1)] == [3, 4]
    halves = relive.filter_trajectories(data.set("half", data["id"] // 4), trajectory_key="half")
    halves[1].id.zero_()
    assert data["id"].tolist() == [0, 1, 2, 3, 0, 0, 0, 0]
    assert list(relive.iter_trajectories(data[:0])) == []
    with pytest.raises(ValueError, match="one batch dimension"):
        relive.iter_trajectories(data.view(2, 4))
    with pytest.raises(KeyError, match="'absent'"):
        relive.iter_trajectories(data, "absent")


@given(
    st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=8),
    st.booleans(),
    st.none() | st.integers(0, 7),
)
def test_starts_and_stops_cover_each_lane_once(flags, full, cursor):
    steps, cursor = len(flags), cursor if cursor is None else cursor % len(flags)
    start, stop, lengths = relive.find_start_stop_traj(
        end=torch.tensor(flags), at_capacity=full, cursor=cursor
    )
    assert torch.equal(start[:, 1], stop[:, 1])
    for lane in range(2):
        ends = {row for row in range(steps) if flags[row][lane]}
        ends |= {cursor} - {None} if full else {steps - 1}
        ours = stop[:, 1] == lane
        assert stop[ours, 0].tolist() == sorted(ends or {steps - 1})
        rows = [
            [(first + step) % steps for step in range(length)]
            for first, length in zip(start[ours, 0].tolist(), lengths[ours].tolist(), strict=True)
        ]
        assert [episode[-1] for episode in rows] == stop[ours, 0].tolist()
        assert sorted(itertools.chain(*rows)) == list(range(steps))


def test_a_predicate_is_made_of_a_function_and_shows_what_it_asks():
    long = relive.TrajectoryPredicate(fn=lambda t: len(t.id) > 1, description="{long}", keys=["id"])
    both = long & ~(traj.reward.sum() > 5)
    assert repr(both) == "TrajectoryPredicate(({long} & ~(traj.reward.sum() > 5)))"
    assert both.required_keys() == {"id", "reward"}
    assert (relive.TrajectoryPredicate(len) | long).required_keys() is None
    assert [len(t) for t in relive.filter_trajectories(episodes(3, 1, 4), both)] == [3]
    assert pickle.loads(pickle.dumps(traj.length > 2))(Trajectory(episodes(3)))


def counted(calls, name, function, reads, writes):
    def call(value):
        calls.append((name, len(value)))
        return function(value)

    return TensorDictModule(call, [reads], [writes])


def with_transforms(storage, *transforms):
    buffer = relive.TensorDictReplayBuffer(storage=storage, transform=relive.Compose(*transforms))
    buffer.extend(episodes(3, 1, 4))
    return buffer


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        (traj.length > 9, []),
        (traj.length > 3, [("copy", 4), ("scale", 4)]),
        (traj.reward.sum() > 999, [("scale", 8)]),
        (traj.reward.sum() > 100, [("scale", 8), ("copy", 4)]),
        (lambda t: t.reward.sum() > 100, [("copy", 8), ("scale", 8)]),
    ],
)
def test_transforms_run_once_and_only_if_they_are_needed(any_storage, condition, expected):
    calls = []
    buffer = with_transforms(
        any_storage(9),
        counted(calls, "copy", torch.clone, "pixels", "image"),
        counted(calls, "scale", lambda reward: 10 * reward, REWARD, REWARD),
    )
    found = buffer.query(condition)
    assert calls == expected
    for trajectory in found:
        assert_same(trajectory.data, buffer[4:])


def test_a_transform_still_goes_before_one_that_overwrites_its_input():
    buffer = with_transforms(
        relive.LazyTensorStorage(9),
        counted([], "keep", torch.clone, REWARD, "raw"),
        counted([], "scale", lambda reward: 10 * reward, REWARD, REWARD),
    )
    (found,) = buffer.query(traj.reward.sum() > 100)
    assert found.raw.flatten().tolist() == [4, 5, 6, 7]


def test_a_transform_may_change_an_episodes_length():
    buffer = with_transforms(relive.LazyTensorStorage(9), lambda steps: steps[::2])
    assert [t.id.tolist() for t in buffer.query(traj.length > 1)] == [[0, 2], [4, 6]]


def test_large_episodes_are_not_all_transformed_together():
    sizes = []
    buffer = relive.ReplayBuffer(
        relive.LazyTensorStorage(6), transform=lambda steps: sizes.append(len(steps["x"])) or steps
    )
    pixels = torch.zeros(6, 12 << 20, dtype=torch.uint8)
    buffer.extend({"episode": torch.arange(6) // 2, "x": pixels})
    assert buffer.query(lambda _: False) == []
    assert sizes == [2, 2, 2]


def test_a_transform_still_goes_before_one_that_removes_its_input():
    def rename(steps):
        return steps.rename_key_("id", "number")

    rename.in_keys, rename.out_keys = ["id"], ["number"]
    copying = counted([], "keep", torch.clone, "id", "raw")
    buffer = with_transforms(relive.LazyTensorStorage(9), copying, rename)
    assert [t.raw.tolist() for t in buffer.query(traj.number.max() > 5)] == [[4, 5, 6, 7]]
