"""Text, JSON and ragged keys in mixtures, shards, edits, queries and prefetched batches."""

from functools import partial

import pytest
import torch
from rollout_records import filled, numbers_of, record, storage
from tensordict import TensorDict, lazy_stack
from tensordict.nn import TensorDictModule

import relive

KINDS = [relive.ReplayBuffer, relive.TensorDictReplayBuffer]
TRACKING = partial(relive.TensorDictRoundRobinWriter, track_generations=True)


@pytest.mark.parametrize("kind", KINDS)
def test_an_ensemble_stacks_lists_and_reads_at_its_index(kind):
    members = filled(kind=kind), filled(100, kind=kind)
    ensemble = relive.ReplayBufferEnsemble(*members, batch_size=6, sample_from_all=True)
    batch, info = ensemble.sample(return_info=True)
    numbers, index = numbers_of(batch), info["index"]
    assert max(numbers[:3]) < 100 <= min(numbers[3:])
    assert numbers_of(ensemble[index]) == numbers
    assert numbers_of(ensemble[index.reshape(-1)[[5, 0, 4]]]) == [numbers[n] for n in (5, 0, 4)]
    assert ensemble[index[1, 0]]["meta"] == record(numbers[3])["meta"]
    assert numbers_of(ensemble[[0, 1], :2]) == [0, 1, 100, 101]
    ensemble.set_at_("text", [["a"] * 3, ["b"] * 3], index)
    assert [list(row) for row in ensemble[index]["text"]] == [["a"] * 3, ["b"] * 3]


@pytest.mark.parametrize("as_batch", [False, True])
def test_offline_and_online_records_are_joined(as_batch):
    mix = relive.OfflineToOnlineReplayBuffer(filled(), online_storage=storage(), batch_size=6)
    mix.extend(filled(100)[:] if as_batch else [record(n) for n in range(100, 108)])
    assert [n >= 100 for n in numbers_of(mix.sample())] == [False] * 3 + [True] * 3


def test_prefetched_batches_are_saved_without_pickle(tmp_path):
    buffer = filled(prefetch=2)
    buffer.sample()
    buffer.dumps(tmp_path, allow_pickle=False)
    assert numbers_of(relive.load(tmp_path).sample()) == numbers_of(buffer.sample())


def test_ragged_values_go_to_the_output_device():
    batch = filled(output_device="meta").sample()
    assert batch["tokens"].values().is_meta and batch["tokens"].offsets().is_meta
    assert batch["tokens"].shape[1] == batch["log_probs"].shape[1]
    ensemble = relive.ReplayBufferEnsemble(filled(), filled(), batch_size=4, output_device="meta")
    assert ensemble.sample()["tokens"][1][1].is_meta


def test_batches_come_from_a_loader_and_an_in_place_sampler():
    options = {"batch_size": 8, "collate_fn": relive.tensordict_collate}
    _, batch = torch.utils.data.DataLoader(filled().storage.as_dataset(), **options)
    assert numbers_of(batch) == [8, 9, 10, 11]
    buffer = filled(collate_fn=relive.InPlaceSampler())
    assert [len(numbers_of(buffer.sample())) for _ in range(2)] == [8, 8]
    teams = relive.ReplayBuffer(relive.LazyTensorStorage(2), collate_fn=relive.InPlaceSampler())
    teams.add(TensorDict(team=lazy_stack([TensorDict(a=1), TensorDict(b=2)])))
    assert [teams.sample(1)["team"][0, 1]["b"] for _ in range(2)] == [2, 2]


@pytest.mark.parametrize("form", ["batch", "lists"])
def test_update_replaces_values_of_other_lengths(form):
    buffer, records = filled(), [record(n) for n in range(100, 112)]
    columns = {key: [each[key] for each in records] for key in records[0]}
    buffer.update_(filled(100)[:].exclude("index") if form == "batch" else columns)
    assert numbers_of(buffer[:]) == list(range(100, 112))
    buffer.set_("text", "all\0")
    assert list(buffer["text"]) == ["all\0"] * 12
    with pytest.raises(TypeError, match="'meta' holds JSON, which is replaced whole"):
        buffer.update_({"meta": {"number": [0] * 12}})
    with pytest.raises(ValueError, match=r"'text' has shape \[2\] for \[12\] records"):
        buffer.update_({"n": [0] * 12, "text": ["a", "b"]})
    assert buffer[0]["n"] == 100


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_a_conditional_update_skips_what_was_overwritten(shape):
    buffer = filled(
        count=32, writer=TRACKING, sampler=relive.SamplerWithoutReplacement(shuffle=False)
    )
    info = buffer.sample(return_info=True)[1]
    index, generation = (info[key][:3].view(shape) for key in ("index", "index_generation"))
    buffer.add(record(50))
    patch = filled(100)[:3].exclude("index")
    buffer.update_if_present(index=index, generation=generation, patch=patch)
    assert numbers_of(buffer[:4]) == [50, 101, 102, 3]


def test_a_transform_of_tensordicts_leaves_json_whole():
    buffer = filled(count=1)
    module = TensorDictModule(lambda n: n + 1, in_keys=["n"], out_keys=["more"])
    buffer.append_transform(module, invert=True)
    buffer.add(record(1))
    buffer.extend([record(2), record(3)])
    assert numbers_of(buffer[:]) == [0, 1, 2, 3] and buffer["more"].tolist() == [0, 2, 3, 4]


def episodes(kind=relive.TensorDictReplayBuffer, **options):
    buffer = kind(storage=storage(), batch_size=4, **options)
    for n in range(12):
        after = {"done": torch.tensor([n % 4 == 3]), "reward": torch.zeros(1)}
        buffer.add(record(n) | {"goal": torch.tensor([n]), "next": after})
    return buffer


def test_queries_give_whole_steps():
    buffer = episodes(transform=lambda batch: batch.set("twice", 2 * batch["n"]))
    (found,) = buffer.query(lambda steps: steps.twice.max() == 14)
    assert numbers_of(found.data) == [4, 5, 6, 7] and numbers_of(found[1:3].data) == [5, 6]


def test_hindsight_passes_them_on_and_takes_none_as_a_goal():
    def reward(batch):
        return torch.tensor(numbers_of(batch))

    kind = partial(relive.HERReplayBuffer, reward, her_ratio=0.5, goal_key="goal")
    batch = episodes(kind, achieved_goal_key="goal").sample()
    assert batch["next", "reward"].view(-1).tolist() == [*numbers_of(batch)[:2], 0, 0]
    with pytest.raises(TypeError, match="'tokens' is text, JSON or ragged"):
        episodes(kind, achieved_goal_key="tokens").sample()


def test_slices_of_two_dimensions_have_lists():
    sampler = relive.SliceSampler(slice_len=2, output_layout="batch_time")
    first, second, *_ = numbers_of(episodes(sampler=sampler).sample())
    assert second == first + 1


def test_priorities_and_ranks_may_be_ragged():
    writer = relive.TensorDictMaxValueWriter("tokens", reduction="max")
    best = relive.TensorDictReplayBuffer(storage=storage(2), writer=writer)
    best.extend(filled(1, 5)[:])
    assert sorted(numbers_of(best[:])) == [3, 4]
