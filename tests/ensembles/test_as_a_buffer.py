"""An ensemble and an offline mix have all that a `ReplayBuffer` has, or say why they cannot."""

import copy
import gc
import inspect
import pickle
import threading
import warnings
import weakref
from functools import partial

import pytest
import torch
from helpers import assert_distributed, assert_same, episodes, priorities_of, seeded
from interrupting import sweep
from tensordict import TensorDict
from torch.utils.data import DataLoader
from transitions import KINDS, assert_same_bits, transitions

import relive
from relive import LazyTensorStorage, OfflineToOnlineReplayBuffer, ReplayBufferEnsemble

SECOND = 600  # the first id of the second member, or of the online side
PRIORITIZED = partial(relive.PrioritizedSampler, 12, 1.0, 1.0, 0.0)
TRACKING = partial(relive.TensorDictRoundRobinWriter, track_generations=True)


def records(first):
    return episodes(3, 3, first=first)


def member(first, data=records, storage=LazyTensorStorage, **parts):
    buffer = relive.TensorDictReplayBuffer(storage=storage(12), writer=TRACKING, **parts)
    buffer.extend(data(first))
    return buffer


def ensemble(parts=None, **options):
    members = (member(first, **parts or {}) for first in (0, SECOND))
    options = {"batch_size": 4, "routing_dim": 0, "sample_from_all": "p" not in options} | options
    return ReplayBufferEnsemble(*members, **options)


def mix(parts=None, **options):
    parts = parts or {}
    storage = parts.get("storage", LazyTensorStorage)(12)
    buffer = OfflineToOnlineReplayBuffer(
        member(0, **parts), online_storage=storage, **{"batch_size": 4} | options
    )
    buffer.set_writer(
        TRACKING if "sampler" in parts else relive.RoundRobinWriter(track_generations=True)
    )
    buffer.extend(parts.get("data", records)(SECOND))
    return buffer


def members_of(buffer):
    if isinstance(buffer, ReplayBufferEnsemble):
        return buffer[0], buffer[1]
    return buffer.offline_buffer, buffer.online_buffer


def routed(ids, index):
    return TensorDict({"buffer_ids": torch.tensor(ids), "index": torch.tensor(index)}, [len(ids)])


@pytest.fixture(params=[ensemble, mix])
def make(request):
    return request.param


class Ids:
    def to_external(self, dataset):
        return [int(dataset[n]["id"]) for n in range(len(dataset))]


def storages(buffer):
    made = LazyTensorStorage(12), LazyTensorStorage(12)
    return relive.StorageEnsemble(*made) if len(buffer) == 2 else made[0]


BOTH = routed([0, 1], [1, 2])
UPDATE = {"index": BOTH, "generation": [0, 0], "patch": {"id": torch.tensor([7, 8])}}
# For each public method of ReplayBuffer that needs them, its arguments.
CALLS = {
    "add": lambda b: b.add(records(0)[0]),
    "append_transform": lambda b: b.append_transform(copy.copy),
    "export": lambda b: b.export(Ids()),
    "extend": lambda b: b.extend(records(0).reshape(2, 3) if len(b) == 2 else records(0)),
    "insert_transform": lambda b: b.insert_transform(0, copy.copy),
    "load_state_dict": lambda b: b.load_state_dict(b.state_dict()),
    "mark_update": lambda b: b.mark_update(BOTH),
    "register_load_hook": lambda b: b.register_load_hook(copy.copy),
    "register_save_hook": lambda b: b.register_save_hook(copy.copy),
    "set_": lambda b: b.set_("id", b["id"] + 1),
    "set_at_": lambda b: b.set_at_("id", torch.tensor([7, 8]), BOTH),
    "set_rng": lambda b: b.set_rng(seeded()),
    "set_sampler": lambda b: b.set_sampler(b.sampler),
    "set_storage": lambda b: b.set_storage(storages(b)),
    "set_writer": lambda b: b.set_writer(b.writer),
    "submit_update_if_present": lambda b: b.submit_update_if_present(**UPDATE).result(),
    "update_": lambda b: b.update_({"id": b["id"] + 1}),
    "update_if_present": lambda b: b.update_if_present(**UPDATE),
    "update_priority": lambda b: b.update_priority(BOTH, 2.0),
    "write_all": lambda b: b.write_all(b.read_all_in_order().exclude("index")),
}
WITH_A_PATH = ("dump", "dumps", "save", "load", "loads")
REFUSED = {
    (ensemble, "add"): "needs a routing_key",
    (ensemble, "sample_unit"): "each member has its own",
    (ensemble, "as_remote"): "a shard holds one storage",
    (mix, "as_remote"): "a shard holds one storage",
    (ensemble, "checkpointer"): "each member has its own",
    (mix, "checkpointer"): "each member has its own",
}


@pytest.mark.parametrize("name", [name for name in dir(relive.ReplayBuffer) if name[0] != "_"])
def test_every_public_member_works_or_says_why_not(make, name, tmp_path):
    buffer = make({"sampler": PRIORITIZED})
    assert isinstance(buffer, relive.ReplayBuffer)

    def use():
        if name in WITH_A_PATH:
            buffer.dumps(tmp_path)
            getattr(buffer, name)(tmp_path)
        elif name in CALLS:
            CALLS[name](buffer)
        elif inspect.ismethod(found := getattr(buffer, name)):
            found()

    if not hasattr(relive.ReplayBuffer(), name):  # an argument that no buffer gives back
        assert not hasattr(buffer, name)
    elif (make, name) in REFUSED:
        with pytest.raises((AttributeError, RuntimeError, TypeError), match=REFUSED[make, name]):
            use()
    else:
        use()


def noisy(batch):
    return batch.set("noise", torch.rand(batch.shape))


SAMPLERS = {
    "uniform": relive.RandomSampler,
    "priorities": PRIORITIZED,
    "epochs": relive.SamplerWithoutReplacement,
    "slices": partial(relive.SliceSampler, slice_len=2),
}


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_prefetching_gives_the_same_batches(make, sampler):
    ahead, plain = (
        make({"sampler": SAMPLERS[sampler]}, prefetch=n, generator=seeded()) for n in (3, 0)
    )
    for _ in range(8):
        assert_same(ahead.sample(return_info=True), plain.sample(return_info=True))
    assert (ahead.prefetch, ahead.stats()["prefetch_queue_size"]) == (3, 3)


def test_members_transform_on_prefetch_threads_and_a_seed_decides_their_noise(make):
    threads = set()

    def transform(batch):
        threads.add(threading.current_thread().name)
        return noisy(batch)

    runs = []
    for _ in range(2):
        torch.manual_seed(0)
        buffer = make({"transform": transform}, prefetch=2)
        members_of(buffer)[1].append_transform(noisy)
        runs.append(torch.stack([buffer.sample()["noise"] for _ in range(5)]))
    assert torch.equal(*runs)
    assert (threads, len(runs[0].unique())) == ({"relive-prefetch"}, 20)


@pytest.mark.parametrize("way", ["checkpoint", "state_dict", "pickle"])
def test_prefetched_batches_are_saved(make, way, tmp_path):
    options = {"parts": {"sampler": SAMPLERS["epochs"]}, "prefetch": 2}
    buffer, resumed = make(**options, generator=seeded()), make(**options)
    buffer.sample()
    if way == "checkpoint":
        buffer.dumps(tmp_path)
        resumed = relive.load(tmp_path)
    elif way == "state_dict":
        resumed.load_state_dict(buffer.state_dict())
    else:
        resumed = pickle.loads(pickle.dumps(buffer))
    assert resumed.prefetch == 2
    for _ in range(5):
        assert_same(resumed.sample(return_info=True), buffer.sample(return_info=True))


def test_no_prefetched_batch_outlives_an_emptied_member(make):
    buffer = make(prefetch=3)
    buffer.sample()
    second = members_of(buffer)[1]
    second.empty()
    second.extend(records(900))
    assert (buffer.sample()["id"].flatten()[2:] >= 900).all()


def test_prefetch_is_refused_where_it_would_use_records_up(make):
    with pytest.raises(ValueError, match="use up records"):
        make({"consume_after_n_samples": 1}, prefetch=1)


def test_batches_and_their_info_are_delivered(make):
    batch, info = make(output_device="meta", transform=noisy).sample(return_info=True)
    assert batch["noise"].is_meta
    assert info["index"]["buffer_ids"].is_meta


@pytest.mark.parametrize("device", ["cpu", None])
def test_a_batchs_routed_index_is_delivered(make, device):
    parts = {"sampler": PRIORITIZED, "storage": partial(LazyTensorStorage, device=device)}
    batch = make(parts, output_device="meta").sample()
    assert all(column.is_meta for column in batch.values(True, True))


def test_only_some_keys_are_sampled(make):
    batch = make().sample(keys=["id", ("next", "reward")])
    data = set(batch.exclude("index", "index_generation").keys(True, True))
    assert data == {"id", ("next", "reward")}
    with pytest.raises(KeyError, match="absent"):
        make().sample(keys=["absent"])


def test_windows(make):
    batch = make({"sample_unit": partial(relive.Window, {"id": range(3)})}, batch_size=40).sample()
    ids, padded = batch["id"].reshape(40, 3), batch["is_pad", "id"].reshape(40, 3)
    assert (ids[:, 0] >= SECOND).tolist() == [False] * 20 + [True] * 20
    assert torch.equal(ids.diff() == 0, padded[:, 1:])
    assert torch.equal(ids[:, -1] % 3, torch.full((40,), 2))


@pytest.mark.parametrize("kind", ["share_next", "all"])
def test_members_with_encoded_fields(make, kind, tmp_path):
    parts = {
        "storage": partial(LazyTensorStorage, **KINDS[kind]),
        "data": lambda first: transitions(torch.arange(9) + first),
    }
    make(parts, batch_size=None).dumps(tmp_path)
    buffer = make(parts, prefetch=1, batch_size=None)
    buffer.loads(tmp_path)
    batch = buffer.sample(20).exclude("index", "index_generation").reshape(-1)
    assert_same_bits(batch, transitions(batch["id"]))


@pytest.mark.parametrize("unit", [relive.Transition, partial(relive.Sequence, 1)])
def test_priorities_reach_both_members(make, unit):
    buffer = make({"sampler": PRIORITIZED, "sample_unit": unit}, batch_size=None)
    batch, info = buffer.sample(400, True)
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"] % 7 + 1.0))
    assert [*map(priorities_of, members_of(buffer))] == [[1, 2, 3, 4, 5, 6], [6, 7, 1, 2, 3, 4]]
    buffer.update_priority(info["index"], 2.0)
    buffer.mark_update(BOTH)
    assert [*map(priorities_of, members_of(buffer))] == [[2, 6, 2, 2, 2, 2], [2, 2, 7, 2, 2, 2]]
    with pytest.raises(ValueError, match="nan"):
        buffer.update_priority(BOTH, [9.0, torch.nan])
    with pytest.raises(KeyError, match="whose priorities"):
        buffer.update_tensordict_priority(batch.select("td_error"))
    assert priorities_of(members_of(buffer)[0])[1] == 6


def test_a_mix_skips_the_priorities_of_overwritten_records():
    buffer = mix({"sampler": PRIORITIZED}, batch_size=200)
    batch = buffer.sample()
    buffer.extend(episodes(12, first=900))
    buffer.update_tensordict_priority(batch.set("td_error", torch.full((200,), 5.0)))
    assert [set(priorities_of(side)) for side in members_of(buffer)] == [{5}, {1}]


def test_a_mix_whose_dataset_has_lanes_takes_priorities():
    dataset = relive.TensorDictReplayBuffer(
        storage=LazyTensorStorage(12, ndim=2), sampler=PRIORITIZED
    )
    dataset.extend(records(0).reshape(2, 3))
    buffer = OfflineToOnlineReplayBuffer(dataset, online_capacity=12)
    buffer.extend(records(SECOND))
    batch = buffer.sample(200)
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"] % 2 + 1.0))
    assert_distributed(buffer.sample(3000)["id"] % 2, [1, 2])


def test_a_plain_index_of_a_mix_is_the_online_sides():
    buffer = mix({"sampler": PRIORITIZED})
    index = buffer.extend(records(900))
    buffer.update_priority(index, 3.0)
    buffer.set_at_("id", index, index)
    assert priorities_of(buffer.online_buffer) == [1] * 6 + [3] * 6
    assert buffer[6:]["id"].tolist() == index.tolist()
    buffer.empty()
    assert (len(buffer), buffer.write_count, buffer.stats()["size"]) == (6, 0, 6)
    with pytest.raises(ValueError, match="use online_buffer"):
        buffer.append_transform(noisy, invert=True)


def test_a_routed_index_reads_and_edits(make):
    buffer = make()
    batch, info = buffer.sample(return_info=True)
    assert torch.equal(buffer[info["index"]]["id"], batch["id"])
    assert buffer.update_if_present(**UPDATE | {"generation": [0, 1]}).updated.tolist() == [1, 0]
    for index, error in ((routed([0, 1], [0, 6]), IndexError), (routed([0], [0]), ValueError)):
        with pytest.raises(error):
            buffer.set_at_("id", torch.tensor([-1, -1]), index)
    buffer.set_at_("id", torch.tensor([9, 5]), routed([1, 0], [0, 2]))
    assert [each["id"][:3].tolist() for each in members_of(buffer)] == [[0, 7, 5], [9, 601, 602]]


def test_an_ensemble_takes_a_member_and_a_record():
    buffer = ensemble()
    assert buffer[1, 2]["id"] == SECOND + 2
    assert buffer[:, 1:3]["id"].tolist() == [[1, 2], [SECOND + 1, SECOND + 2]]
    assert buffer[[1], 0]["id"].tolist() == [SECOND]
    buffer[0, 1] = buffer[1, 1]
    buffer["id"] = buffer["id"] + 1
    assert buffer.read_all_in_order(7)["id"].tolist() == [1, SECOND + 2, 3, 4, 5, 6, SECOND + 1]
    for index in (0, (slice(None), 0)):
        with pytest.raises(IndexError, match="one member"):
            buffer[index] = buffer[0, 0]
    with pytest.raises(TypeError, match="buffer_ids"):
        buffer.update_priority(torch.tensor([0]), 1.0)


def test_an_ensemble_takes_new_parts_all_or_none():
    buffer = ensemble()
    old = buffer[0].sampler
    with pytest.raises(ValueError, match="consuming"):
        buffer[1].dim_extend = 1
        buffer.set_sampler(relive.SamplerEnsemble(PRIORITIZED(), relive.ConsumingSampler()))
    assert buffer[0].sampler is old
    new = relive.SamplerEnsemble(PRIORITIZED(), PRIORITIZED(), p=[0, 1])
    assert buffer.set_sampler(new)[0] is old
    assert (buffer.sample()["id"] >= SECOND).all()
    with pytest.raises(ValueError, match="SamplerEnsemble of 2"):
        buffer.set_sampler(relive.RandomSampler())


def test_only_local_buffers_are_members(make):
    for wrap in (ReplayBufferEnsemble, partial(OfflineToOnlineReplayBuffer, online_capacity=3)):
        with pytest.raises(TypeError, match="storage of its own"):
            wrap(make())


def test_queries_and_exports_cover_each_member_in_turn(make):
    buffer = make()
    assert [each.data["id"][0] for each in buffer.query()] == [0, 3, SECOND, SECOND + 3]
    (found,) = buffer.query(lambda episode: episode.data["id"][0] == 3)
    index = found.data["index" if make is ensemble else "routed_index"]
    assert buffer[index]["id"].tolist() == [3, 4, 5]
    assert buffer.export(Ids()) == [*range(6), *range(SECOND, SECOND + 6)]
    buffer.append_transform(lambda batch: batch.set("minus", -batch["id"]))
    assert len(buffer.query(lambda episode: episode.data["minus"][0] < -3)) == 2


def test_hooks_see_each_members_records(make, tmp_path):
    buffer = make()
    buffer.register_save_hook(lambda records: records.set("id", records["id"] + 10))
    buffer.register_load_hook(lambda records: records.set("id", records["id"] * 2))
    buffer.dumps(tmp_path)
    buffer.loads(tmp_path)
    assert [each["id"][0] for each in members_of(buffer)] == [20, 2 * SECOND + 20]


@pytest.mark.parametrize("generator", [seeded, lambda: None])
def test_workers_have_their_own_seeds_and_share_the_priorities(make, generator):
    buffer = make({"sampler": PRIORITIZED}, batch_size=40, generator=generator(), prefetch=1)
    options = {"batch_size": None, "collate_fn": relive.tensordict_collate, "num_workers": 2}
    loader = DataLoader(buffer.as_dataset(num_batches=4), **options, persistent_workers=True)
    halves = torch.cat([batch["id"].reshape(2, 20) % SECOND for batch in loader])
    assert (len(halves.unique(dim=0)), buffer.shared) == (8, True)
    buffer.update_priority(routed([0] * 5 + [1] * 5, [*range(5)] * 2), 0.0)
    assert {n for batch in loader for n in batch["id"].flatten().tolist()} == {5, SECOND + 5}


def test_workers_go_on_past_the_end_of_an_epoch(make):
    dataset = make({"sampler": SAMPLERS["epochs"]}).as_dataset(num_batches=6)
    loader = DataLoader(dataset, None, collate_fn=relive.tensordict_collate, num_workers=2)
    ids = torch.cat([batch["id"].flatten() for batch in loader])
    assert ids.unique(return_counts=True)[1].tolist() == [2] * 12


def test_a_mix_waits_for_its_dataset():
    dataset = relive.ReplayBuffer(LazyTensorStorage(3))
    buffer = OfflineToOnlineReplayBuffer(dataset, online_capacity=3, batch_size=2)
    assert not buffer.wait_until_sampleable(timeout=0.01)
    with pytest.raises(TimeoutError, match="waiting for"):
        buffer.sample(wait=True, timeout=0.01)
    threading.Timer(0.05, dataset.extend, [torch.ones(1)]).start()
    assert buffer.sample(wait=True, timeout=30).tolist() == [1, 1]
    buffer.shutdown()
    assert not (buffer.is_alive or buffer.can_sample())
    assert dataset.sample(1).tolist() == [1]


def test_a_mix_calls_a_datasets_own_sample():
    class Negated(relive.ReplayBuffer):
        def sample(self, batch_size=None, return_info=False):
            batch, info = super().sample(batch_size, True)
            return (-batch, info) if return_info else -batch

    dataset = Negated(relive.TensorStorage(torch.ones(1)))
    for prefetch in (0, 1):
        buffer = OfflineToOnlineReplayBuffer(dataset, online_capacity=3, prefetch=prefetch)
        buffer.extend(torch.ones(1))
        assert buffer.sample(2).tolist() == [-1, 1]


class Doubled(relive.TensorDictReplayBuffer):
    def sample(self, batch_size):
        batch = super().sample(batch_size)
        return batch.set("id", batch["id"] * 2)


def doubled_mix(**parts):
    dataset = Doubled(storage=LazyTensorStorage(12), **parts)
    dataset.extend(records(0))
    buffer = OfflineToOnlineReplayBuffer(dataset, online_capacity=12)
    buffer.extend(records(SECOND))
    return buffer


def test_a_datasets_own_sample_needs_to_take_only_the_size():
    buffer = doubled_mix(sampler=PRIORITIZED)
    batch, info = buffer.sample(200, True)
    assert torch.equal(batch["id"][:100], info["index"]["index"][:100] * 2)
    buffer.update_tensordict_priority(batch.set("td_error", torch.full((200,), 5.0)))
    assert [set(priorities_of(side)) for side in members_of(buffer)] == [{5}, {5}]
    assert len(doubled_mix(sampler=relive.SamplerWithoutReplacement).sample(20)) == 20


@pytest.mark.filterwarnings("ignore:a mix's shares vary")
@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_datasets_own_sample_gives_its_share_of_the_slices(prefetch):
    sampler = relive.SliceSampler(num_slices=4)
    buffer = doubled_mix(sampler=sampler, prefetch=prefetch)
    for _ in range(4):
        assert buffer.sample(12)["id"].view(4, 3).diff().tolist() == [[2, 2]] * 2 + [[1, 1]] * 2
    assert sampler.num_slices == 4


def test_info_needs_an_index_in_the_batches_of_a_datasets_own_sample():
    class Ones(relive.ReplayBuffer):
        def sample(self, batch_size):
            return torch.ones(batch_size)

    buffer = OfflineToOnlineReplayBuffer(Ones(), online_capacity=3)
    assert buffer.sample(2).tolist() == [1, 1]
    with pytest.raises(TypeError, match="overrides sample"):
        buffer.sample(2, True)


def test_a_shallow_copys_settings_leave_the_original_alone(make):
    buffer = make(prefetch=2)
    buffer.sample()
    twin = copy.copy(buffer)
    twin.collate_fn = list
    if make is ensemble:
        twin.transform = reversed
    assert len([*twin.sample()]) == 2
    assert buffer.sample()["id"].numel() == 4


def test_another_batch_size_gives_no_warning(make):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert make().sample(8).numel() == 8


def test_a_prioritized_mixs_batch_can_be_moved_joined_and_written_back():
    buffer = mix({"sampler": PRIORITIZED})
    batch = torch.cat([buffer.sample(), buffer.sample()])
    assert batch.to("meta")["routed_index", "index"].is_meta
    buffer.extend(batch)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        batch = buffer.sample()
    assert batch["routed_index", "buffer_ids"].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("call", ["sample", "can_sample", "stats", "wait_until_sampleable"])
def test_the_holder_of_a_members_lock_does_not_wait_for_a_thread_that_waits_for_it(call):
    buffer = ensemble(p="sampleable")
    other = threading.Thread(target=getattr(buffer, call), daemon=True)
    with buffer[0]._replay_lock:
        other.start()
        other.join(0.1)
        assert buffer.sample(timeout=5).numel() == 4
    other.join()


def test_the_holder_of_a_members_lock_cannot_wait_for_prefetch_threads(make):
    buffer = make(prefetch=1, transform=noisy)
    with members_of(buffer)[0]._replay_lock, pytest.raises(RuntimeError, match="_replay_lock"):
        buffer.sample(timeout=5)


def test_prefetch_is_refused_once_a_member_consumes():
    buffer = ensemble(prefetch=1)
    buffer[1].set_sampler(relive.ConsumingSampler())
    with pytest.raises(ValueError, match="use up records"):
        buffer.sample()
    assert len(buffer[1]) == 6


def test_a_batch_that_one_member_refuses_is_not_kept_by_the_other():
    drawn = []

    class Watched(relive.RandomSampler):
        def sample(self, storage, batch_size):
            mark = torch.zeros(batch_size)
            drawn.append(weakref.ref(mark))
            return torch.zeros(batch_size, dtype=torch.int64), {"mark": mark}

    first, empty = member(0, sampler=Watched), relive.ReplayBuffer()
    buffer = ReplayBufferEnsemble(first, empty, sample_from_all=True, prefetch=1)
    with pytest.raises(RuntimeError, match="empty"):
        buffer.sample(4)
    gc.collect()
    assert [mark() for mark in drawn] == [None]


def contents(buffer):
    return [(each["id"].tolist(), priorities_of(each)) for each in members_of(buffer)]


def with_errors(buffer):
    key = "index" if isinstance(buffer, ReplayBufferEnsemble) else "routed_index"
    return TensorDict({key: BOTH, "td_error": torch.full((2,), 7.0)}, [2])


CHANGES = {
    "sample": lambda buffer, _: buffer.sample(),
    "set_at_": lambda buffer, _: CALLS["set_at_"](buffer),
    "update_if_present": lambda buffer, _: CALLS["update_if_present"](buffer),
    "update_priority": lambda buffer, _: CALLS["update_priority"](buffer),
    "batch priorities": lambda buffer, _: buffer.update_tensordict_priority(with_errors(buffer)),
    "load_state_dict": lambda buffer, state: buffer.load_state_dict(state),
}


@pytest.mark.parametrize("name", CHANGES)
def test_an_interrupted_call_changes_both_members_or_neither(make, name):
    def prefetching(first=0):
        parts = {"sampler": PRIORITIZED, "data": lambda n: records(first + n)}
        buffer = make(parts, prefetch=1)
        buffer.sample()
        return buffer

    state, after = prefetching(60).state_dict(), prefetching()
    CHANGES[name](after, state)
    outcomes = contents(prefetching()), contents(after)

    def check(buffer):
        assert contents(buffer) in outcomes
        assert buffer.sample().numel() == 4

    sweep(prefetching, lambda buffer: CHANGES[name](buffer, state), check)


def test_an_interrupted_set_sampler_changes_both_members_or_neither():
    def check(buffer):
        kinds = {type(each.sampler) for each in members_of(buffer)}
        assert (kinds, buffer.sample_from_all) in (
            ({relive.RandomSampler}, True),
            ({relive.PrioritizedSampler}, False),
        )

    sweep(
        ensemble,
        lambda b: b.set_sampler(relive.SamplerEnsemble(PRIORITIZED(), PRIORITIZED())),
        check,
        30,
    )
