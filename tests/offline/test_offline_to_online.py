import copy
import pickle
import runpy
from pathlib import Path

import pytest
import torch
from helpers import assert_distributed, assert_same, assert_whole, run_in_process, seeded, steps
from tensordict import TensorDict

import relive
from relive import LazyTensorStorage, OfflineToOnlineReplayBuffer, prefill_replay_buffer

ONLINE = 10_000  # the first online id


def dataset(count=20, kind=relive.ReplayBuffer, storage=LazyTensorStorage, **options):
    buffer = kind(storage=storage(count), **options)
    buffer.extend(steps(count))
    return buffer


def mixed(offline=None, online=10, **options):
    offline = dataset() if offline is None else offline
    if "online_storage" not in options:
        options["online_capacity"] = 50
    buffer = OfflineToOnlineReplayBuffer(offline, **options)
    if online:
        buffer.extend(steps(online, ONLINE))
    return buffer


def is_offline(batch):
    return (batch["id"] < ONLINE).tolist()


@pytest.mark.parametrize(
    ("fraction", "size", "offline"),
    [(0.5, 8, 4), (0.25, 10, 2), (0.5, 1, 0), (0.9, 3, 3), (0.5, 7, 4)],
)
def test_a_batch_has_exactly_its_share_of_offline_records(any_storage, fraction, size, offline):
    buffer = mixed(online_storage=any_storage(50), offline_fraction=fraction, batch_size=size)
    batch = buffer.sample()
    assert batch.shape == (size,)
    assert is_offline(batch) == [True] * offline + [False] * (size - offline)
    assert_whole(batch)


def test_draws_are_uniform_within_each_side():
    ids = mixed().sample(6000)["id"]
    assert_distributed(ids[:3000], [1] * 20)
    assert_distributed(ids[3000:] - ONLINE, [1] * 10)


def test_writes_go_online_and_batches_are_offline_before_the_first():
    buffer = mixed(online=0)
    buffer.anneal(1, 1)
    assert all(is_offline(buffer.sample(8)))
    assert buffer.extend(steps(3, ONLINE)).tolist() == [0, 1, 2]
    assert buffer.add(steps(1, ONLINE)[0]) == 3
    assert (len(buffer), len(buffer.offline_buffer), len(buffer.online_buffer)) == (24, 20, 4)
    assert not any(is_offline(buffer.sample(8)))
    assert_same(buffer.offline_buffer[:], steps(20))


def test_annealing_is_linear_from_the_initial_fraction():
    buffer = mixed(offline_fraction=0.8)
    for step, fraction in [(5, 0.4), (5, 0.4), (99, 0.0), (0, 0.8)]:
        buffer.anneal(step, 10)
        assert buffer.offline_fraction == fraction
        assert sum(is_offline(buffer.sample(10))) == fraction * 10


def test_the_share_holds_at_the_end_of_an_epoch():
    buffer = mixed(dataset(10, sampler=relive.SamplerWithoutReplacement()))
    ids = torch.stack([buffer.sample(8)["id"] for _ in range(5)])
    assert ids[:, :4].flatten().bincount().tolist() == [2] * 10


def test_a_mixed_batch_has_the_common_keys_and_is_transformed_whole():
    offline = dataset(kind=relive.TensorDictReplayBuffer)
    buffer = mixed(offline, online=0, transform=lambda b: b.set("row", torch.arange(len(b))))
    buffer.extend(steps(5, ONLINE).set(("next", "value"), torch.ones(5)).to_dict())
    with pytest.warns(UserWarning, match=r"lack key \('next', 'value'\)"):
        batch = buffer.sample(6)
    assert batch.pop("row").tolist() == [*range(6)]
    assert set(batch.keys(True, True)) == set(steps(1).keys(True, True))
    assert_whole(batch)


@pytest.mark.parametrize("make", [lambda x: x, lambda x: (x, x + 1), lambda x: {"a": {"b": x}}])
def test_records_need_not_be_tensordicts(make):
    offline = relive.ReplayBuffer(storage=LazyTensorStorage(3))
    offline.extend(make(torch.ones(3)))
    buffer = mixed(offline, online=0)
    buffer.extend(make(torch.zeros(3)))
    assert_same(buffer.sample(4), make(torch.tensor([1.0, 1, 0, 0])))


@pytest.mark.parametrize(
    ("record", "error", "message"),
    [
        (TensorDict(observation=torch.ones(2)), ValueError, r"observation.*\[5\] offline"),
        (TensorDict(other=torch.ones(2)), KeyError, "no key"),
        (torch.ones(2), TypeError, "Tensor online"),
    ],
)
def test_sides_that_do_not_match_are_explained(record, error, message):
    buffer = mixed(online=0)
    buffer.add(record)
    with pytest.raises(error, match=message):
        buffer.sample(4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: OfflineToOnlineReplayBuffer(dataset()), "exactly one"),
        (lambda: mixed(online_storage=LazyTensorStorage(5), online_capacity=5), "exactly one"),
        (lambda: mixed(offline := dataset(), online_storage=offline.storage), "dataset's own"),
        (lambda: mixed(offline_fraction=1), "offline_fraction"),
        (lambda: mixed(offline_fraction=float("nan")), "offline_fraction"),
        (lambda: mixed(progress=True), "progress"),
        (lambda: mixed("elsewhere:name"), "minari:ID"),
        (lambda: mixed().sample(), "no batch size"),
        (lambda: mixed().anneal(0, 0), "total_steps"),
        (lambda: mixed().anneal(-1, 5), "step"),
        (lambda: prefill_replay_buffer(same := dataset(), same), "own storage"),
        (lambda: prefill_replay_buffer(dataset(), dataset(), chunk_size=0), "chunk_size"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_generator_decides_both_sides():
    first, again, other = (mixed(generator=seeded(seed)).sample(40)["id"] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first[:20], other[:20])
    assert not torch.equal(first[20:], other[20:])


@pytest.mark.parametrize("way", ["checkpoint", "state_dict", "pickle", "deepcopy"])
def test_a_copy_goes_on_to_the_same_batches(way, any_storage, tmp_path):
    def make(**options):
        offline = dataset(50, storage=any_storage, sampler=relive.SamplerWithoutReplacement())
        return mixed(offline, online_storage=any_storage(50), **options)

    buffer = make(online=50, offline_fraction=0.8, batch_size=10, generator=seeded())
    buffer.dumps(tmp_path)
    buffer.anneal(1, 2)
    buffer.extend(steps(3, 2 * ONLINE))
    buffer.sample()
    resumed = make(online=0)
    if way == "checkpoint":
        buffer.dumps(tmp_path)
        resumed.loads(tmp_path)
    elif way == "state_dict":
        resumed.load_state_dict(buffer.state_dict())
    else:
        resumed = pickle.loads(pickle.dumps(buffer)) if way == "pickle" else copy.deepcopy(buffer)
    for _ in range(4):
        assert_same(resumed.sample(), buffer.sample())
    resumed.anneal(3, 4)
    assert (resumed.offline_fraction, buffer.offline_fraction) == (0.2, 0.4)


@pytest.mark.parametrize("online", [0, 4])
def test_a_checkpoint_whose_dataset_does_not_fit_changes_nothing(online, tmp_path):
    mixed(dataset(sampler=relive.SamplerWithoutReplacement()), generator=seeded()).dumps(tmp_path)
    buffer = mixed(online=online, offline_fraction=0.25)
    before = buffer.state_dict()
    with pytest.raises(relive.CheckpointError):
        buffer.loads(tmp_path)
    assert_same(buffer.state_dict(), before)


def test_a_failed_save_leaves_the_last_checkpoint(tmp_path):
    buffer, resumed = mixed(), mixed(online=0)
    buffer.dumps(tmp_path)
    buffer.anneal(1, 2)
    buffer.extend(steps(5, ONLINE))
    buffer.online_buffer.register_save_hook(lambda records: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        buffer.dumps(tmp_path)
    resumed.loads(tmp_path)
    assert resumed.offline_fraction == 0.5
    assert_same(resumed.online_buffer[:], steps(10, ONLINE))


def write_and_anneal(buffer):
    buffer.extend(steps(5, ONLINE))
    buffer.anneal(1, 2)
    assert sum(is_offline(buffer.sample(8))) == 2


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_processes_share_the_records_and_the_fraction(method):
    buffer = mixed(online=0, shared=True)
    run_in_process(write_and_anneal, buffer, method=method)
    assert (buffer.shared, buffer.offline_fraction) == (True, 0.25)
    assert_same(buffer.online_buffer[:], steps(5, ONLINE))


@pytest.mark.parametrize("kind", [relive.ReplayBuffer, relive.TensorDictReplayBuffer])
@pytest.mark.parametrize("n_samples", [None, 99])
def test_prefill_copies_each_record_once_oldest_first(any_storage, kind, n_samples):
    source = dataset(kind=kind, storage=any_storage)
    source.extend(steps(7, 20))
    buffer = relive.ReplayBuffer(storage=LazyTensorStorage(50))
    assert prefill_replay_buffer(buffer, source, n_samples, chunk_size=8) is buffer
    buffer.extend(steps(3, 27))
    assert_same(buffer[:], steps(23, 7))


def test_prefill_copies_lane_after_lane():
    source = relive.TensorDictReplayBuffer(storage=LazyTensorStorage(15, ndim=2))
    for part in steps(21).reshape(3, 7).split(4, 1):
        source.extend(part)
    buffer = prefill_replay_buffer(relive.ReplayBuffer(storage=LazyTensorStorage(50)), source)
    assert_same(buffer[:], steps(21).reshape(3, 7)[:, 2:].reshape(-1))


def test_prefill_of_a_part_is_a_uniform_choice_without_repeats():
    source, buffer = dataset(10), relive.ReplayBuffer(storage=LazyTensorStorage(1000))
    for _ in range(200):
        prefill_replay_buffer(buffer, source, 4)
    assert all(len(set(ids)) == 4 for ids in buffer["id"].reshape(200, 4).tolist())
    assert_distributed(buffer["id"], [1] * 10)


def test_prefill_from_an_empty_dataset_copies_nothing():
    assert len(prefill_replay_buffer(dataset(), relive.ReplayBuffer())) == 20


def test_the_example_finds_the_goal_only_with_demonstrations():
    example = Path(__file__).parents[2] / "examples" / "demonstrations.py"
    assert runpy.run_path(str(example))["main"]([]) == {"online only": 0, "with demonstrations": 1}


def test_a_sampler_that_the_user_gave_the_online_side_is_loaded(tmp_path):
    buffer = mixed(dataset(), online=6)
    buffer.online_buffer.set_sampler(relive.SamplerWithoutReplacement(shuffle=False))
    buffer.dumps(tmp_path)
    loaded = relive.load(tmp_path)
    assert repr(loaded.online_buffer.sampler) == repr(buffer.online_buffer.sampler)
    assert loaded.sample(4)["id"][2:].tolist() == [ONLINE, ONLINE + 1]


def test_the_warning_of_lost_keys_names_the_callers_line():
    dataset = relive.ReplayBuffer(relive.LazyTensorStorage(3))
    dataset.extend({"both": torch.ones(2), "offline": torch.ones(2)})
    buffer = relive.OfflineToOnlineReplayBuffer(dataset, online_capacity=3)
    buffer.extend({"both": torch.ones(2)})
    with pytest.warns(UserWarning, match="only one side") as caught:
        buffer.sample(2)
    assert caught[0].filename == __file__
