"""Calls that TorchRL's programs make, beyond writing and sampling."""

import copy
import pickle
from collections import namedtuple

import pytest
import torch
from helpers import assert_same, assert_whole, episodes, priorities_of, steps
from torch.utils.data import DataLoader

import relive
from relive import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer

Pair = namedtuple("Pair", "value nothing")


def filled(storage=None, count=4, **options):
    storage = LazyTensorStorage(10) if storage is None else storage
    buffer = TensorDictReplayBuffer(storage=storage, **options)
    buffer.extend(steps(count))
    return buffer


def test_arguments_go_by_torchrls_names_too():
    buffer = filled()
    assert buffer.extend(tensordicts=steps(1, 4)).tolist() == [4]
    assert buffer.extend(data=steps(1, 5)).tolist() == [5]
    assert buffer.storage.get(indices=5)["id"] == buffer.storage.get(index=5)["id"] == 5
    assert buffer.storage.contains(item=5) and not buffer.storage.contains(index=6)
    for arguments in ({}, {"data": steps(1), "tensordicts": steps(1)}):
        with pytest.raises(TypeError, match="exactly one of data and tensordicts"):
            buffer.extend(**arguments)


def test_a_selection_of_no_records_writes_nothing(any_storage):
    buffer = filled(any_storage(10), sampler=relive.PrioritizedSampler(10, 1, 1))
    assert buffer.extend(steps(3)[torch.zeros(3, dtype=torch.bool)]).tolist() == []
    assert buffer.extend(steps(0).set("td_error", torch.zeros(0))).tolist() == []
    assert (len(buffer), buffer.write_count) == (4, 4)


def test_a_scalar_and_a_list_of_one_stand_for_each_other(tensor_storage):
    buffer = ReplayBuffer(tensor_storage(5))
    buffer.add({"reward": torch.ones(1), "done": False})
    buffer.add({"reward": 2.0, "done": torch.tensor([True])})
    expected = {"reward": torch.tensor([[1.0], [2.0]]), "done": torch.tensor([False, True])}
    assert_same(buffer[[0, 1]], expected)


@pytest.mark.parametrize("caught", [ValueError, RuntimeError])
def test_a_wrong_shape_is_the_error_of_either_library(caught):
    buffer = ReplayBuffer(LazyTensorStorage(5))
    buffer.add(torch.ones(2))
    for data in (torch.ones(1, 3), torch.ones(1, 1), torch.ones(0, 2), []):
        with pytest.raises(caught):
            buffer.extend(data)
    assert len(buffer) == 1


def test_a_number_or_one_record_edits_many(tensor_storage):
    buffer = filled(tensor_storage(10))
    buffer[1:3] = steps(1, 7)[0]
    assert buffer["id"].tolist() == [0, 7, 7, 3]
    assert_whole(buffer[:])
    buffer.set_at_(("next", "reward"), 5.0, slice(2))
    assert buffer["next", "reward"].tolist() == [[5], [5], [7], [3]]
    buffer[3] = 0
    assert not any(value.any() for value in buffer[3].exclude("index").values(True, True))
    with pytest.raises(ValueError, match="'id'"):
        buffer["id"] = 0.5
    with pytest.raises(ValueError):
        buffer[:3] = steps(2)


def test_a_pytree_may_hold_none(tensor_storage, tmp_path):
    def tree(values):
        return {"x": values, "none": None, "pair": Pair(values + 1, None), "more": (None, values)}

    buffer = ReplayBuffer(tensor_storage(9))
    buffer.extend(tree(torch.arange(3)))
    buffer.add(tree(torch.tensor(3)))
    buffer.extend([tree(torch.tensor(4)), tree(torch.tensor(5))])
    with pytest.raises(ValueError, match="key 'none' is None; got a tensor"):
        buffer.add(tree(torch.tensor(6)) | {"none": torch.ones(1)})
    with pytest.raises(ValueError, match="key 'x' is a tensor; got None"):
        buffer.add(tree(torch.tensor(6)) | {"x": None})
    buffer.dumps(tmp_path)
    for each in (buffer, relive.load(tmp_path), copy.deepcopy(buffer)):
        assert_same(each[:], tree(torch.arange(6)))


def test_a_list_storage_splits_a_batch_that_holds_none():
    buffer = ReplayBuffer()
    buffer.extend({"none": None, "x": torch.arange(2)})
    assert_same(buffer[1], {"none": None, "x": torch.tensor(1)})


def test_write_at_makes_new_records_and_leaves_the_cursor(any_storage):
    writer = relive.TensorDictRoundRobinWriter(track_generations=True)
    buffer = filled(any_storage(6), writer=writer, sampler=relive.PrioritizedSampler(6, 1, 1))
    buffer.update_priority(torch.arange(4), torch.tensor([2.0, 3, 4, 5]))
    assert writer.write_at(1, steps(1, 11)[0]) == 1
    assert writer.write_at(torch.tensor([2, 4]), steps(2, 12)).tolist() == [2, 4]
    assert buffer[:]["id"].tolist() == [0, 11, 12, 3, 13]
    assert writer.generations_of(torch.arange(6)).tolist() == [0, 1, 1, 0, 0, -1]
    assert (priorities_of(buffer), buffer.write_count) == ([2, 5, 5, 5, 5], 7)
    buffer.add(steps(1)[0])
    writer.write_at(0, steps(1, 20)[0])
    assert buffer.add(steps(1)[0]) == 0
    with pytest.raises(IndexError):
        writer.write_at(6, steps(1)[0])


def test_the_max_value_writer_says_where_a_record_would_go():
    writer = relive.TensorDictMaxValueWriter(rank_key="id")
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(2), writer=writer)
    for number, expected in ((3, 0), (1, 1), (0, None), (5, 1)):
        record = steps(1, number)[0]
        assert writer.get_insert_index(record) == writer.get_insert_index(record) == expected
        assert buffer.add(record) == expected


def test_what_is_attached_to_a_storage_hears_of_writes(any_storage):
    class Listener(list):
        def mark_update(self, index):
            self.append(torch.as_tensor(index).tolist())

    buffer, heard = filled(any_storage(10), 1), Listener()
    for each in (heard, heard, buffer):
        buffer.storage.attach(each)
    buffer.extend(steps(2))
    buffer.add(steps(1)[0])
    buffer.storage[0] = steps(1)[0]
    buffer.writer.write_at(1, steps(1)[0])
    pickle.loads(pickle.dumps(buffer)).extend(steps(1))
    assert heard == [[1, 2], 3, 0, 1]
    with pytest.raises(TypeError, match="no mark_update"):
        buffer.storage.attach(3)


def test_cleanup_removes_only_what_is_the_storages(tmp_path):
    buffer = filled(LazyMemmapStorage(10, scratch_dir=tmp_path / "alone"))
    other = relive.attach(tmp_path / "alone")
    assert (buffer.storage.cleanup(), buffer.storage.cleanup()) == (True, False)
    assert not list(tmp_path.iterdir())
    with pytest.raises(RuntimeError, match="cleaned up"):
        other.extend(steps(1))
    (notes := tmp_path / "notes.txt").write_text("mine")
    old = filled(LazyMemmapStorage(10, scratch_dir=tmp_path))
    new = filled(LazyMemmapStorage(10, scratch_dir=tmp_path, existsok=True), 2)
    assert not old.storage.cleanup()
    assert len(relive.attach(tmp_path)) == 2
    assert new.storage.cleanup()
    assert list(tmp_path.iterdir()) == [notes]
    assert not LazyMemmapStorage(10).cleanup()
    assert relive.FrameStorage(10, scratch_dir=tmp_path / "frames").cleanup()


SAMPLERS = {
    "PrioritizedSampler": {"max_capacity": 9, "alpha": 1, "beta": 1},
    "PrioritizedSliceSampler": {"max_capacity": 9, "alpha": 1, "beta": 1, "slice_len": 2},
    "StreamingSliceSampler": {"slice_len": 2},
    "ConsumingSampler": {},
    "StalenessAwareSampler": {},
    "PromptGroupSampler": {"num_groups": 2},
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_replacement_is_refused_only_where_there_is_no_such_sampler(name):
    kind = getattr(relive, name)
    assert type(kind(**SAMPLERS[name], replacement=True)) is kind
    with pytest.raises(TypeError, match=f"{name} cannot sample without replacement"):
        kind(**SAMPLERS[name], replacement=False)


@pytest.mark.parametrize(
    ("name", "options"),
    [("SamplerWithoutReplacement", {}), ("SliceSamplerWithoutReplacement", {"slice_len": 2})],
)
def test_a_sampler_of_epochs_stays_one(name, options):
    kind = getattr(relive, name)
    assert isinstance(kind(**options, replacement=False), relive.SamplerWithoutReplacement)
    with pytest.warns(UserWarning, match="ignores replacement=True"):
        assert type(kind(**options, replacement=True)) is kind


def test_a_samplers_state_has_torchrls_keys_and_a_load_takes_them():
    sampler = relive.StalenessAwareSampler(max_staleness=3)
    buffer = filled(sampler=sampler)
    sampler.consumer_version = 5
    state = buffer.state_dict()
    assert (state["_sampler"]["consumer_version"], sampler.state_dict()["max_staleness"]) == (5, 3)
    assert (state["_writer"]["_cursor"], state["_writer"]["_write_count"]) == (4, 4)
    state["_sampler"]["consumer_version"] = 6
    buffer.load_state_dict(state)
    assert sampler.consumer_version == 6
    fresh = relive.StalenessAwareSampler()
    fresh.load_state_dict({"consumer_version": 7, "max_staleness": 2})
    with pytest.raises(TypeError, match="consumer_version"):
        fresh.load_state_dict({"consumer_version": 0.5, "max_staleness": 9})
    assert (fresh.consumer_version, fresh.max_staleness) == (7, 2)


def test_priorities_follow_an_alpha_that_is_loaded_by_name():
    buffer = filled(count=2, sampler=relive.PrioritizedSampler(10, 0, 1, eps=0, device="cuda"))
    buffer.update_priority(torch.arange(2), torch.tensor([1.0, 4.0]))
    buffer.sampler.load_state_dict(buffer.sampler.state_dict() | {"_alpha": 1})
    assert buffer.sample(100)["priority_weight"].unique().tolist() == [0.25, 1]
    with pytest.raises(ValueError, match="the saved one has none"):
        buffer.sampler.load_state_dict({"_alpha": 1, "_sum_tree": object()})
    assert (buffer.sampler.max_size, buffer.sampler.device) == (10, torch.device("cpu"))


def test_a_subclass_sees_the_priorities_of_a_batch():
    class Clipped(relive.TensorDictPrioritizedReplayBuffer):
        def update_priority(self, index, priority):
            super().update_priority(index, priority.clamp(max=2))

    buffer = Clipped(1, 1, storage=LazyTensorStorage(10))
    buffer.extend(steps(1))
    buffer.update_tensordict_priority(buffer.sample(1).set("td_error", torch.tensor([9.0])))
    assert priorities_of(buffer) == [2]


def test_a_conditional_update_takes_the_index_of_a_batch_of_slices():
    writer = relive.TensorDictRoundRobinWriter(track_generations=True)
    buffer = filled(writer=writer)
    index = torch.tensor([[1], [2]])
    patch = {"id": torch.tensor([8, 9]), ("next", "reward"): torch.tensor([[8.0], [9.0]])}
    result = buffer.update_if_present(index=index, generation=torch.zeros_like(index), patch=patch)
    assert (result.batch_size, result[1].updated_count) == ((2, 1), 1)
    assert buffer["id"].tolist() == buffer["next", "reward"][:, 0].tolist() == [0, 8, 9, 3]


def test_iteration_ends_when_the_records_are_used_up():
    buffer = filled(count=5, consume_after_n_samples=1, batch_size=2)
    assert not buffer.sampler.ran_out
    assert [len(batch) for batch in buffer] == [2, 2, 1]
    assert (buffer.sampler.ran_out, list(buffer), buffer.next()) == (True, [], None)
    with pytest.raises(RuntimeError, match="consumed"):
        buffer.sample()
    buffer.extend(steps(2))
    for number, _ in enumerate(buffer):
        if number < 3:
            buffer.extend(steps(2))
    assert number == 3
    buffer.extend(steps(5))
    loader = DataLoader(buffer.as_dataset(), batch_size=None, collate_fn=relive.tensordict_collate)
    assert sorted(torch.cat([batch["id"] for batch in loader]).tolist()) == [0, 1, 2, 3, 4]


def test_a_delayed_transform_is_made_by_each_copy_at_its_first_use():
    made = []
    buffer = ReplayBuffer(
        LazyTensorStorage(5),
        transform_factory=lambda: made.append(1) or relive.Compose(torch.neg),
        delayed_init=True,
    )
    twin, stats = pickle.loads(pickle.dumps(buffer)), buffer.stats()
    assert "made by" in repr(buffer)
    assert (stats["initialized"], stats["size"], buffer.initialized, made) == (False, 0, False, [])
    for each in (twin, buffer):
        each.add(torch.ones(()))
        assert (each.sample(1), each.stats()["initialized"]) == (-1, True)
    assert (made, list(copy.deepcopy(buffer).transform)) == ([1], [torch.neg])


def test_a_fixed_dataset_counts_no_writes():
    dataset = TensorDictReplayBuffer(
        storage=filled().storage, writer=relive.ImmutableDatasetWriter()
    )
    assert (dataset.stats()["size"], dataset.stats()["write_count"]) == (4, 0)


def test_hindsight_strategies_are_their_text(tmp_path):
    assert list(relive.HindsightStrategy) == ["future", "final", "episode", "random"]
    options = {"storage": LazyTensorStorage(9), "her_ratio": 1}
    buffer = relive.HERReplayBuffer(torch.sum, strategy=relive.HindsightStrategy.FINAL, **options)
    assert "strategy='final'" in repr(buffer) and "her_ratio=1" in repr(buffer)
    buffer.strategy = "episode"
    buffer.extend(episodes(3))
    buffer.dumps(tmp_path, allow_pickle=False)
    restored = relive.load(tmp_path, reward_fn=torch.sum)
    assert restored.strategy is buffer.strategy is relive.HindsightStrategy.EPISODE


@pytest.mark.parametrize("kind", ["Tensor", "Flat", "Nested", "H5"])
def test_any_checkpointer_keeps_the_records_whole(tensor_storage, tmp_path, kind):
    checkpointer = getattr(relive, f"{kind}StorageCheckpointer")()
    buffer, restored = filled(tensor_storage(10), checkpointer=checkpointer), filled(count=1)
    assert buffer.storage.checkpointer is checkpointer
    buffer.register_save_hook(relive.TED2Flat())
    restored.register_load_hook(relive.Flat2TED())
    buffer.dumps(tmp_path / "buffer")
    restored.loads(tmp_path / "buffer")
    assert_same(restored[:], buffer[:])
    checkpointer.dumps(buffer.storage, tmp_path / "storage")
    checkpointer.loads(storage := LazyTensorStorage(10), tmp_path / "storage")
    assert_same(storage[:], buffer[:].exclude("index"))


def test_a_checkpointers_hooks_run_and_a_format_of_its_own_is_refused(tmp_path):
    class Own(relive.TensorStorageCheckpointer):
        def dumps(self, storage, path):
            torch.save(storage[:], path)

    buffer, checkpointer = filled(), relive.FlatStorageCheckpointer()
    with pytest.raises(ValueError, match="format of its own, as Own"):
        buffer.storage.checkpointer = Own()
    checkpointer.register_save_hook(lambda data: data.set("id", data["id"] + 1))
    buffer.storage.checkpointer = checkpointer
    buffer.storage.checkpointer.register_load_hook(lambda data: data.set("id", data["id"] * 2))
    buffer.dumps(tmp_path)
    buffer.loads(tmp_path)
    assert buffer["id"].tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize("key", [("collector", "traj_ids"), "episode", None])
def test_a_slice_sampler_shows_the_id_that_it_found(any_storage, tmp_path, key):
    sampler, data = relive.SliceSampler(slice_len=2), episodes(2, 2)
    buffer = TensorDictReplayBuffer(storage=any_storage(10), sampler=sampler)
    assert sampler.traj_key is None
    buffer.extend(data if key is None else data.set(key, torch.tensor([0, 0, 1, 1])))
    buffer.sample(2)
    assert sampler.traj_key == key
    buffer.dumps(tmp_path)
    restored = relive.load(tmp_path)
    assert restored.sampler.traj_key == key
    restored.empty()
    assert restored.sampler.traj_key is None


def test_one_slice_sampler_serves_two_buffers():
    sampler = relive.SliceSampler(slice_len=3)
    buffers = [TensorDictReplayBuffer(storage=LazyTensorStorage(9), sampler=sampler) for _ in "ab"]
    for first in (0, 20, 40):
        for number, buffer in enumerate(buffers):
            buffer.extend(episodes(2, 3, 2, 2, first=first + 10 * number))
            assert (buffer.sample(6)["id"] - first - 10 * number).tolist() == [2, 3, 4] * 2


@pytest.mark.parametrize(
    ("span", "starts"),
    [
        (False, [2, 3, 4, 5, 10]),
        ((False, 1), [2, 3, 4, 5, 6, 10, 11, 14]),
        ((False, 2), [0, 2, 3, 4, 5, 6, 7, 10, 11, 12, 14, 15]),
        ((False, True), list(range(17))),
    ],
)
def test_the_span_of_prioritized_slices_admits_short_episodes(span, starts):
    sampler = relive.PrioritizedSliceSampler(
        30, 1, 1, slice_len=4, span=span, output_layout="batch_time"
    )
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(30), sampler=sampler)
    for record in episodes(2, 7, 1, 4, 3):
        buffer.add(record)
        buffer.can_sample(4)
    assert buffer.sample(4000)["id"][:, 0].unique().tolist() == starts


def test_prefetch_may_be_true():
    assert filled(prefetch=True).prefetch == 1


def test_a_number_fills_an_entry_of_any_storage(any_storage):
    buffer = filled(any_storage(10))
    buffer.set_at_("observation", 5, slice(1, 3))
    assert_same(buffer[1:3]["observation"], torch.full((2, 5), 5.0))
    assert_whole(buffer[[0, 3]])


def test_printing_a_buffer_shows_what_it_holds():
    text = repr(buffer := filled())
    assert "len=4, keys=['id', 'observation', 'pixels', ('next', 'reward')" in text
    assert buffer.storage.state_dict()["_len"] == 4


def test_a_given_transform_is_never_delayed():
    chain = relive.Compose(torch.neg)
    assert ReplayBuffer(transform=chain, delayed_init=True).transform is chain


def test_write_at_takes_the_next_step_of_several_lanes():
    buffer = ReplayBuffer(LazyTensorStorage(8, ndim=2))
    for row in (0, 1, 0):
        buffer.writer.write_at(row, torch.full((2,), len(buffer)))
    assert buffer.storage[:].tolist() == [[4, 4], [2, 2]]


def test_a_number_leaves_none_as_it_is():
    buffer = ReplayBuffer(LazyTensorStorage(2))
    buffer.add({"x": torch.zeros(2), "none": None})
    buffer[0] = 1
    assert_same(buffer[0], {"x": torch.ones(2), "none": None})
