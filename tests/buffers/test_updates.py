"""Generations, conditional updates and partial edits."""

import pytest
import torch
from helpers import assert_same, start_process, steps

from relive import (
    LazyTensorStorage,
    ListStorage,
    ReplayBuffer,
    RoundRobinWriter,
    TensorDictReplayBuffer,
    TensorDictRoundRobinWriter,
)


def tracking(storage, count=4, **options):
    writer = TensorDictRoundRobinWriter(track_generations=True)
    buffer = TensorDictReplayBuffer(storage=storage, writer=writer, **options)
    buffer.extend(
        steps(count).update({"value": torch.zeros(count), "version": torch.ones(count, 1).long()})
    )
    return buffer


def test_generations_belong_to_the_storage(any_storage):
    storage = any_storage(3)
    first, second = (
        ReplayBuffer(storage, writer=RoundRobinWriter(track_generations=True)) for _ in range(2)
    )
    slots = torch.tensor([0, 1, 2, 3, -1])
    assert first.writer.generations_of(slots).tolist() == [-1] * 5
    first.extend(torch.arange(2))
    first[0] = torch.tensor(5)
    assert second.writer.generations_of(slots).tolist() == [0, 0, -1, -1, -1]
    second.extend(torch.arange(2))
    first.empty()
    assert first.writer.generations_of(slots).tolist() == [2, 1, 1, -1, -1]
    assert ReplayBuffer(storage).writer.generations_of(0) == -1


def test_generations_grow_with_an_unbounded_list():
    buffer = ReplayBuffer(ListStorage(), writer=RoundRobinWriter(track_generations=True))
    for first in range(0, 6000, 1000):
        buffer.extend(list(range(first, first + 1000)))
    assert buffer.writer.generations_of(torch.tensor([0, 5999, 6000, 2**50])).tolist() == [
        0,
        0,
        -1,
        -1,
    ]


def test_only_records_that_are_still_there_are_patched(any_storage):
    buffer = tracking(any_storage(4))
    buffer.extend(buffer[[0]])
    patch = {"value": torch.tensor([1.0, 2, 3, 4]), ("next", "reward"): torch.full((4, 1), -1.0)}
    result = buffer.update_if_present(index=[0, 1, 1, 9], generation=[0, 0, 0, -1], patch=patch)
    assert (result.updated.tolist(), result.version_rejected) == ([False, True, True, False], None)
    assert (result.updated_count, result.stale_count, result.version_rejected_count) == (2, 2, 0)
    assert buffer["value"].tolist() == [0, 3, 0, 0]
    assert buffer["next", "reward"].flatten().tolist() == [0, -1, 2, 3]
    assert buffer.writer.generations_of(torch.arange(4)).tolist() == [1, 0, 0, 0]
    buffer.empty()
    assert (
        buffer.update_if_present(
            index=[1], generation=[0], patch={"value": torch.ones(1)}
        ).stale_count
        == 1
    )


@pytest.mark.parametrize(
    ("require_newer", "updated"), [(False, [0, 1, 0, 0, 1, 0]), (True, [0, 1, 0, 0, 0, 0])]
)
def test_versions(any_storage, require_newer, updated):
    buffer = tracking(any_storage(4))
    result = buffer.submit_update_if_present(
        index=[0, 0, 0, 1, 2, 3],
        generation=[0, 0, 0, 0, 0, 7],
        patch={"value": torch.arange(1.0, 7)},
        version_key="version",
        version=torch.tensor([5, 5, 4, 0, 1, 9]),
        require_newer=require_newer,
    ).result()
    assert result.updated.tolist() == updated
    assert result.version_rejected.tolist() == [not flag for flag in updated[:5]] + [False]
    assert buffer["value"].tolist() == [2, 0, 5 * updated[4], 0]
    assert buffer["version"].flatten().tolist() == [5, 1, 1, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"patch": {"value": torch.ones(2), "nope": torch.ones(2)}}, "no key 'nope'"),
        ({"patch": {"value": torch.ones(2), "observation": torch.ones(2, 9)}}, "observation"),
        ({"patch": {"value": torch.ones(2), "id": torch.tensor([0.5, 1])}}, "0.5"),
        ({"patch": {"value": torch.ones(3)}}, "for .2. records"),
        ({"generation": [0]}, "1 generations"),
        ({"version": 3}, "together"),
        ({"version": 3, "version_key": "value"}, "must not hold"),
        ({"version": 3, "version_key": "observation"}, "one number"),
    ],
)
def test_an_invalid_update_changes_nothing(change, message):
    buffer = tracking(LazyTensorStorage(4))
    before = buffer.state_dict()
    arguments = {"index": [0, 1], "generation": [0, 0], "patch": {"value": torch.ones(2)}} | change
    with pytest.raises((ValueError, KeyError), match=message):
        buffer.update_if_present(**arguments)
    assert buffer.submit_update_if_present(**arguments).exception() is not None
    assert_same(buffer.state_dict(), before)


def test_updates_need_tracking_and_work_with_lanes():
    with pytest.raises(RuntimeError, match="track_generations"):
        ReplayBuffer().update_if_present(index=[0], generation=[0], patch={})
    writer = TensorDictRoundRobinWriter(track_generations=True)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(6, ndim=2), writer=writer)
    buffer.extend(steps(6).set("value", torch.zeros(6)).reshape(2, 3))
    batch = buffer.sample(100)
    buffer.update_if_present(
        index=batch["index"], generation=batch["index_generation"], patch={"value": batch["id"]}
    )
    assert buffer["value"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert buffer.update_({"value": -buffer["id"]})["value"].tolist() == [[0, -1, -2], [-3, -4, -5]]


def test_a_late_update_never_lands_on_the_next_record_across_processes():
    buffer = tracking(LazyTensorStorage(4), shared=True)

    def overwrite():
        while True:
            buffer.add(
                buffer[0].set("id", torch.tensor(buffer.write_count % 10**6)).set("value", 0.0)
            )

    writer, outcomes = start_process(overwrite), []
    try:
        while outcomes.count(True) < 30 or outcomes.count(False) < 30:
            batch = buffer.sample(1)
            patch = {"value": batch["id"].float()}
            result = buffer.update_if_present(
                index=batch["index"], generation=batch["index_generation"], patch=patch
            )
            outcomes.append(bool(result.updated))
            stored = buffer[[0, 1, 2, 3]]
            assert ((stored["value"] == 0) | (stored["value"] == stored["id"])).all()
    finally:
        writer.kill()


def test_partial_edits(any_storage):
    buffer = tracking(any_storage(9))
    buffer.set_("value", torch.ones(4)).set_at_("value", torch.tensor([5.0]), [1])
    buffer.update_({"id": torch.arange(4) + 10, "value": torch.zeros(4)}, keys_to_update=["id"])
    assert (buffer["value"].tolist(), buffer["id"].tolist()) == ([1, 5, 1, 1], [10, 11, 12, 13])
    buffer.write_all(buffer.read_all_in_order()[2:].clone())
    assert buffer.read_all_in_order(3)["id"].tolist() == [12, 13, 12]


def test_a_patch_that_is_nested_without_end_is_refused():
    buffer, endless = ReplayBuffer(LazyTensorStorage(2)), {}
    buffer.extend({"x": torch.zeros(2)})
    endless["x"] = endless
    with pytest.raises(ValueError, match="nested more than 32 levels"):
        buffer.update_(endless)
