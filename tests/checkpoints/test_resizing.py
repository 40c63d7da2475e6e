"""Loading into a buffer of another size, or into another number of them."""

import itertools
import pickle
import random
import threading
import tracemalloc
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import RESIDENT, assert_same, assert_whole, episodes, priorities_of, seeded, steps
from tensordict import TensorDict, lazy_stack

import relive
from relive import CheckpointError, LazyTensorStorage, TensorDictReplayBuffer
from relive.api.adapters.buffers import local_backend_of
from relive.api.adapters.saving import saveable_of
from relive.api.buffers.resizing import fitted_state
from relive.checkpoint.decoder import with_tables_read
from relive.checkpoint.saves import dump, loading
from relive.engine.boundaries import as_ids
from relive.fields import Cast, Images, Json, Ragged
from relive.resizing.packing import packed

pytestmark = pytest.mark.filterwarnings("ignore:another thread or process wrote")
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "checkpoints"


class Shards:
    """Saves local buffers as the shards of one."""

    def __init__(self, buffers, rng=None):
        self.buffers, self.rng = buffers, rng

    def saved_store(self):
        return None

    def row_bytes(self):
        return 1  # so that tables are cut into many pieces

    def save(self, save):
        states = [save.nested(saveable_of(buffer)) for buffer in self.buffers]
        save.encode({"_shards": states, "_rng": self.rng})


def dump_shards(buffers, folder, rng=None):
    dump(Shards(buffers, rng), folder, "buffer", allow_pickle=False)


def deal(states, targets, **options):
    for number, target in enumerate(targets):
        backend = local_backend_of(target)
        target.load_state_dict(fitted_state(backend, states, number, len(targets), **options))
    return targets


def dealt(sources, make, count, **options):
    return deal([each.state_dict() for each in sources], [make() for _ in range(count)], **options)


def plain(size, sampler=None, **options):
    return TensorDictReplayBuffer(storage=LazyTensorStorage(size), sampler=sampler, **options)


def holding(buffer, *writes):
    for data in writes:
        buffer.extend(data)
    return buffer


def ids_in(buffer):
    return buffer["id"].tolist() if len(buffer) else []


def endless(count, first=0):
    return steps(count, first).exclude("next")


def in_thread(function, *arguments):
    (thread := threading.Thread(target=function, args=arguments)).start()
    thread.join()


# Any sampler, fields, fill and number of buffers

SAMPLERS = {
    "uniform": dict,
    "prioritized": lambda: {"sampler": relive.PrioritizedSampler(8, 0.7, 0.4)},
    "slices": lambda: {"sampler": relive.SliceSampler(slice_len=2)},
    "prioritized slices": lambda: {"sampler": relive.PrioritizedSliceSampler(8, 1, 1, slice_len=2)},
    "fragments": lambda: {"sampler": relive.SliceSampler(slice_len=2, fragmented=True)},
    "groups": lambda: {"sampler": relive.PromptGroupSampler(num_groups=1, strategy="recency")},
    "epochs": lambda: {"sampler": relive.SamplerWithoutReplacement()},
    "staleness": lambda: {"sampler": relive.StalenessAwareSampler()},
    "n steps": lambda: {"sample_unit": relive.NStep(2, 0.5)},
}
VARIABLE = {"tokens": Ragged(), "meta": Json(), "observation": Cast(torch.bfloat16)}
STORAGES = {
    "dense": LazyTensorStorage,
    "on disk": relive.LazyMemmapStorage,
    "shared next": partial(LazyTensorStorage, share_next=True),
    "variable": partial(LazyTensorStorage, fields=VARIABLE, share_next=True),
    "zstd": partial(LazyTensorStorage, fields={"pixels": Images()}),
    "raw": partial(LazyTensorStorage, fields={"pixels": Images(None)}),
    "jpeg": partial(LazyTensorStorage, fields={"pixels": Images("jpeg")}),
    "h264": partial(LazyTensorStorage, fields={"pixels": Images("h264")}),
    "frames": partial(relive.FrameStorage, frame_key="pixels"),
    "list": relive.ListStorage,
    "compressed": relive.CompressedListStorage,
}
PICTURES = torch.randint(256, (64, 1, 4, 4), dtype=torch.uint8, generator=seeded())
PICTURES = PICTURES.repeat_interleave(4, 2).repeat_interleave(4, 3)


def episode(number, length, *, ends, has_id, is_variable):
    """Its steps' ids count from 100 times its `number`."""
    ids = 100 * number + torch.arange(length)

    def seen(ids):
        return {
            "observation": (ids % 61)[:, None] + torch.arange(6.0),
            "pixels": torch.cat([PICTURES[(ids + k) % 64] for k in range(3)], 1),
        }

    done = ((ids == ids[-1]) & ends)[:, None]
    data = seen(ids) | {"id": ids, "step_count": ids % 100, "query": ids // 200}
    data |= {"policy_version": ids % 3, "td_error": 1 + ids.double().sqrt()}
    data["next"] = seen(ids + 1) | {"id": ids, "reward": ids[:, None] / 2, "done": done}
    data = TensorDict(data | ({"episode": ids // 100} if has_id else {}), [length])
    if not is_variable:
        return data
    records = [record.copy() for record in data.unbind(0)]
    for record, n in zip(records, ids.tolist(), strict=True):
        record.update({"tokens": torch.arange(n % 4) + n, "text": f"prompt {number}"})
        record.set_non_tensor("meta", {"id": n})
    return lazy_stack(records)


def contents(buffer):
    """Each record as it is read, and its priority, by its id."""
    if not len(buffer):
        return {}
    batch, arrays = buffer[:], buffer.sampler.state_dict().get("arrays", {})
    keys = set(batch.keys(True, True)) | ({"text", "meta"} & set(batch.keys()))
    columns = {key: list(batch[key]) for key in keys - {"index"}}
    columns["priority"] = arrays.get("priorities", [None] * len(buffer))
    return {
        n: {key: c[slot] for key, c in columns.items()} for slot, n in enumerate(ids_in(buffer))
    }


def described(record):
    return {k: v.tolist() if isinstance(v, torch.Tensor) else v for k, v in record.items()}


def check_a_deal(seed, sampler, storage, folder):
    rng, numbers = random.Random(seed), itertools.count(1)
    shrink, has_id = rng.random() < 0.4, sampler == "fragments" or rng.random() < 0.5
    is_pinned = sampler in ("fragments", "groups")
    options = {"has_id": has_id, "is_variable": storage == "variable"}

    def make(size):
        return TensorDictReplayBuffer(storage=STORAGES[storage](size), **SAMPLERS[sampler]())

    sources = [make(16) for _ in range(rng.randint(1, 3))]
    for source in sources:
        for left in range(rng.choice([0, 2, 4, 7]) or int(source is sources[0]), 0, -1):
            ends = left > 1 or rng.random() < 0.5
            source.extend(episode(next(numbers), rng.randint(2, 6), ends=ends, **options))
    saved = {n: record for source in sources for n, record in contents(source).items()}
    count = rng.randint(1, 4)
    size = rng.randint(7, 12) if shrink else len(saved) + 17 if is_pinned else 17 + 48 // count
    targets = [make(size) for _ in range(count)]
    if rng.random() < 0.3:
        deal([source.state_dict() for source in sources], targets, shrink=shrink)
    else:
        dump_shards(sources, folder)
        with loading(folder, "buffer", allow_pickle=False) as state:
            deal(state["_shards"], targets, shrink=shrink)

    shares = [contents(target) for target in targets]
    kept = [n for share in shares for n in share]
    assert len(kept) == len(set(kept)) == sum(map(len, targets)) > 0
    assert sum(each.write_count for each in targets) == sum(each.write_count for each in sources)
    unit = 200 if sampler == "groups" else 100
    for number, (target, share) in enumerate(zip(targets, shares, strict=True)):
        for n, record in share.items():
            assert described(record) == described(saved[n])
        if not (shrink and is_pinned and len({n // unit for n in share}) == 1):
            assert {n for n in saved if n // unit in {m // unit for m in share}} == set(share)
        for source in sources:  # whose ids grow with time
            own = [n for n in share if n in ids_in(source)]
            assert own == sorted(own)
        if is_pinned:
            assert {n // unit % count for n in share} <= {number}
        if "slices" in sampler and any(n + 1 in share for n in share):
            pairs = target.sample(64)["id"].view(-1, 2)
            assert (pairs.diff() == 1).all()
        elif sampler == "n steps" and share:
            batch = target.sample(32)
            assert set((batch["next", "id"] - batch["id"]).tolist()) <= {0, 1}
        # The heaps go on working as the ring turns.
        for _ in range(2):
            target.extend(episode(next(numbers), 1 + size // 3, ends=True, **options))
        for n, record in contents(target).items():
            assert n not in share or described(record) == described(saved[n])
    if not shrink:
        assert set(kept) == set(saved)
        if not is_pinned and count != len(sources):
            assert max(map(len, shares)) - min(map(len, shares)) <= 6


@pytest.mark.parametrize("storage", STORAGES)
def test_every_record_arrives_once_with_its_episode(storage, tmp_path):
    for number, sampler in enumerate(SAMPLERS):
        seed = f"{storage} {sampler}"
        if storage == "dense" or (number + len(storage)) % 2:
            check_a_deal(seed, sampler, storage, tmp_path / sampler)


# One buffer


def prioritized(size, **options):
    sampler = relive.PrioritizedSampler(size, 0.6, 0.4)
    return TensorDictReplayBuffer(storage=LazyTensorStorage(size, **options), sampler=sampler)


def test_a_larger_buffer_has_the_age_order_the_priorities_and_the_counts(tmp_path):
    source = holding(prioritized(10), steps(14))
    source.update_priority(0, 1e6)
    source.update_priority(torch.arange(10), torch.rand(10, dtype=torch.float64))
    source.sampler.beta = 0.9
    source.sample(4)
    source.dumps(tmp_path)
    for load in (lambda b: b.loads(tmp_path), lambda b: b.load_state_dict(source.state_dict())):
        load(target := prioritized(13))
        assert ids_in(target) == [*range(4, 14)] == (target["index"] + 4).tolist()
        assert priorities_of(target) == np.roll(priorities_of(source), -4).tolist()
        assert (target.sampler.beta, target.write_count) == (0.9, 14)
        assert target.stats()["samples_returned"] == 4
        target.extend(steps(5, 14))
        assert sorted(ids_in(target)) == [*range(6, 19)]
        assert priorities_of(target)[0] == 1e6
        assert_whole(target[:])


def test_a_smaller_buffer_must_be_asked_for_and_keeps_the_newest_episodes(tmp_path):
    holding(plain(20), episodes(5, 4, 6, 3, 4)).dumps(tmp_path)
    target = holding(plain(12), episodes(2))
    before = target.state_dict()
    with pytest.raises(CheckpointError, match=r"max_size=20.*max_size=12.*shrink=True"):
        target.loads(tmp_path)
    assert_same(target.state_dict(), before)
    target.loads(tmp_path, shrink=True)
    assert ids_in(target) == [*range(15, 22)]
    for size, first in ((13, 9), (3, 19)):  # of an episode that is too long, its end
        loaded = relive.load(tmp_path, storage=LazyTensorStorage(size), shrink=True)
        assert ids_in(loaded) == [*range(first, 22)]


def test_records_without_episodes_fill_every_slot():
    source = holding(plain(1000), endless(1300))
    (target,) = dealt([source], partial(plain, 333), 1, shrink=True)
    assert ids_in(target) == [*range(967, 1300)]
    shares = [*map(ids_in, dealt([source], partial(plain, 125), 8))]
    assert sorted(itertools.chain(*shares)) == [*range(300, 1300)]
    assert all(share == sorted(share) and share[0] < 320 < 1280 < share[-1] for share in shares)


def test_flags_that_are_never_set_make_no_episode_unless_steps_are_read():
    data = steps(40).set(("next", "done"), torch.zeros(40, 1, dtype=torch.bool))
    assert [*map(len, dealt([holding(plain(40), data)], partial(plain, 20), 2))] == [20, 20]

    def sliced(size):
        return plain(size, relive.SliceSampler(slice_len=2))

    with pytest.raises(ValueError, match=r"would fit in 2 shards.*one has 40.*shrink=True"):
        dealt([holding(sliced(40), data)], partial(sliced, 20), 2)
    halves = dealt([holding(sliced(40), data)], partial(sliced, 20), 2, shrink=True)
    assert sorted(map(ids_in, halves)) == [[*range(20)], [*range(20, 40)]]


def test_the_writer_goes_on_with_its_episode_in_a_larger_buffer():
    data = episodes(3, 9)
    source = holding(plain(8, relive.SliceSampler(slice_len=9)), data[:10])
    (target,) = dealt([source], lambda: plain(20, relive.SliceSampler(slice_len=9)), 1)
    assert holding(target, data[10:]).sample(9)["id"].tolist() == [*range(3, 12)]


def test_the_lowest_ranks_go_with_a_max_value_writer():
    def make(size):
        return plain(size, writer=relive.TensorDictMaxValueWriter("rank"))

    ranks = torch.randperm(20, generator=seeded())
    sources = [holding(make(10), part) for part in steps(20).set("rank", ranks).split(10)]
    (target,) = dealt(sources, partial(make, 6), 1, shrink=True)
    assert sorted(target["rank"].tolist()) == [*range(14, 20)]
    target.extend(steps(1).set("rank", torch.tensor([99])))
    assert sorted(target["rank"].tolist()) == [*range(15, 20), 99]


def test_a_consuming_buffer_drops_used_records_first_and_serves_the_rest_once():
    source = holding(plain(10, relive.ConsumingSampler()), steps(10))
    served = source.sample(5)["id"].tolist()
    source.extend(steps(2, 10))
    left = [n for n in range(12) if n not in served]
    make = lambda: plain(7, relive.ConsumingSampler())  # noqa: E731
    (target,) = dealt([source], make, 1, shrink=True)
    target.extend(steps(1, 12))
    assert sorted(target.sample(7)["id"].tolist()) == [*left[1:], 12]


def test_a_consuming_buffer_says_why_it_refuses_another_samplers_state():
    with pytest.raises(ValueError, match=r"ConsumingSampler keeps .* but the saved one has none"):
        dealt([holding(plain(5), steps(7))], lambda: plain(9, relive.ConsumingSampler()), 1)


@pytest.mark.parametrize(("written", "rest"), [(10, 6), (13, 10)])
def test_an_epoch_goes_on_only_if_no_record_changes_its_slot(written, rest):
    source = holding(plain(10, relive.SamplerWithoutReplacement()), steps(written))
    served = source.sample(4)["id"].tolist()
    (target,) = dealt([source], lambda: plain(20, relive.SamplerWithoutReplacement()), 1)
    after = target.sample(10)["id"].tolist()
    assert len(after) == rest and set(after + served) == set(ids_in(source))


def test_a_stream_goes_on_where_it_was():
    def make(size):
        return plain(size, relive.StreamingSliceSampler(slice_len=2))

    source = holding(make(10), episodes(4, 4, 6))
    assert source.sample(4)["id"].tolist() == [4, 5, 6, 7]
    (target,) = dealt([source], partial(make, 30), 1)
    assert target.sample(6)["id"].tolist() == [*range(8, 14)]


def test_ends_that_were_given_move_with_their_records():
    def make(size, ends):
        return plain(size, relive.SliceSampler(slice_len=3, ends=ends))

    source = holding(make(9, torch.arange(9) % 3 == 2), endless(9))
    targets = dealt([source], partial(make, 6, torch.zeros(0)), 2)
    assert sorted(map(len, targets)) == [3, 6]
    assert all((target.sample(30)["id"][::3] % 3 == 0).all() for target in targets)


def test_an_index_from_before_the_load_names_no_other_record():
    def make(size):
        return plain(size, writer=relive.TensorDictRoundRobinWriter(track_generations=True))

    source = holding(make(10), steps(14))
    batch = source.sample(100)
    for target in dealt([source], partial(make, 7), 2):
        for _ in range(2):
            old = batch[batch["index"] < len(target)]
            where = {"index": old["index"], "generation": old["index_generation"]}
            assert not target.update_if_present(**where, patch={"id": -old["id"]}).updated.any()
            target.extend(steps(7 - len(target) or 1))


def test_prefetched_batches_are_dropped_with_their_slots():
    source = holding(plain(10, batch_size=4, prefetch=2), steps(14))
    source.sample()
    (target,) = dealt([source], partial(plain, 20, prefetch=2), 1)
    batch = target.sample()
    assert torch.equal(batch["id"], batch["index"] + 4)


def test_a_sampler_with_a_state_of_its_own_is_refused_if_records_move():
    class Counting(relive.RandomSampler):
        def state_dict(self):
            return {"draws": 3}

        def load_state_dict(self, state):
            self.draws = state["draws"]

    (target,) = dealt([holding(plain(10, Counting()), steps(9))], lambda: plain(20, Counting()), 1)
    assert (len(target), target.sampler.draws) == (9, 3)
    with pytest.raises(ValueError, match="the state of Counting cannot follow"):
        dealt([holding(plain(10, Counting()), steps(14))], lambda: plain(20, Counting()), 1)


def test_a_resident_buffer_is_a_source_and_a_target(tmp_path):
    holding(prioritized(10, **RESIDENT), episodes(4, 4, 6).to(RESIDENT["device"])).dumps(tmp_path)
    for size, first in ((15, 4), (8, 8)):
        (target := prioritized(size, **RESIDENT)).loads(tmp_path, shrink=True)
        assert target.storage[:]["id"].tolist() == [*range(first, 14)]
        assert target.sample(8)["id"].min() >= first


def test_an_ensemble_does_not_shrink(tmp_path):
    ensemble = relive.ReplayBufferEnsemble(holding(plain(5), steps(3)), holding(plain(5), steps(3)))
    ensemble.dumps(tmp_path)
    for load in (ensemble.loads, relive.load):
        with pytest.raises(CheckpointError, match="an ensemble or a mix"):
            load(tmp_path, shrink=True)


@pytest.mark.parametrize(
    "name", ["frames", "n_step", "prioritized_slices_of_lanes", "prompt_groups"]
)
def test_a_checkpoint_of_format_1_grows(name, tmp_path):
    zipfile.ZipFile(FORMAT_1 / f"{name}.zip").extractall(tmp_path)
    saved = relive.load(tmp_path)
    options = {"ndim": 2} if "lanes" in name else {}
    loaded = relive.load(tmp_path, storage=type(saved.storage)(30, **options))
    for slot in range(12):
        before, after = saved.storage[(slot + 4) % 12], loaded.storage[slot]
        assert_same(before["next"], after["next"])


# Several buffers


def test_states_that_fit_are_not_touched():
    states = [holding(plain(5), steps(7)).state_dict() for _ in range(2)]
    assert fitted_state(local_backend_of(plain(5)), states, 1, 2) is states[1]


def test_a_sharded_checkpoint_gives_one_buffer_with_the_room_of_all(tmp_path):
    shards = [holding(prioritized(10), episodes(*[2] * n, first=100 * n)) for n in (7, 2, 5)]
    shards[1].update_priority(0, 50.0)
    dump_shards([*shards, prioritized(10)], tmp_path)
    loaded = relive.load(tmp_path)
    assert (loaded.storage.max_size, len(loaded), loaded.write_count) == (40, 24, 28)
    firsts = [704, 500, 706, 502, 200, 708, 504, 710, 506, 712, 202, 508]
    assert ids_in(loaded)[::2] == firsts
    assert priorities_of(holding(loaded, episodes(1)))[-1] == 50
    with pytest.raises(CheckpointError, match=r"holds 24 records.*room for 20.*shrink=True"):
        prioritized(20).loads(tmp_path)
    (target := prioritized(21)).loads(tmp_path, shrink=True)
    assert ids_in(target)[::2] == firsts[2:]


@pytest.mark.parametrize("name", ["frames", "slices", "prioritized_slices_of_lanes"])
def test_shards_of_format_1_give_one_buffer(name, tmp_path):
    class Whole(Shards):
        def save(self, save):  # as release 1 did: each state in one part, with no table of rows
            save.encode({"_shards": [*map(save.written, self.buffers)], "_rng": None})

    zipfile.ZipFile(FORMAT_1 / f"{name}.zip").extractall(tmp_path / "one")
    with loading(tmp_path / "one", "buffer", allow_pickle=False) as state:
        dump(Whole([with_tables_read(state)] * 2), tmp_path / "two", "buffer", allow_pickle=False)
    one, two = (relive.load(tmp_path / each) for each in ("one", "two"))
    assert (len(two), two.write_count) == (24, 2 * one.write_count)
    once, twice = (each.storage[:]["observation"].reshape(len(each), -1) for each in (one, two))
    assert sorted(twice.tolist()) == sorted(2 * once.tolist())
    two.sample()


def test_hooks_run_for_each_shard_and_the_generator_is_the_handles(tmp_path):
    shards = [holding(plain(5), steps(7, first)) for first in (0, 10)]
    for shard in shards:
        shard.register_save_hook(lambda data: data.set("id", -data["id"]))
    dump_shards(shards, tmp_path, plain(1, generator=seeded(3)).state_dict()["_rng"])
    (target := plain(10)).register_load_hook(lambda data: data.set("id", -data["id"]))
    target.loads(tmp_path)
    assert sorted(ids_in(target)) == [*range(2, 7), *range(12, 17)]
    twin = holding(plain(10, generator=seeded(3)), target[:])
    assert torch.equal(target.sample(20)["id"], twin.sample(20)["id"])


def test_unfinished_episodes_are_joined_to_nothing():
    def make(size):
        return plain(size, relive.SliceSampler(slice_len=2))

    sources = [make(6) for _ in range(2)]
    for number, source in enumerate(sources):
        for first in (0, 10, 20):
            in_thread(source.extend, episodes(4, first=100 * number + first)[:3])
    (target,) = dealt(sources, partial(make, 20), 1)
    target.extend(episodes(2, first=500))
    assert (target.sample(400)["id"].view(-1, 2).diff() == 1).all()


def test_the_pieces_of_an_episode_that_lie_among_others_stay_together():
    ids = torch.arange(48)
    source = holding(plain(48), endless(48).set("episode", ids // 24 * 3 + ids // 2 % 3))
    targets = dealt([source], partial(plain, 16), 3)
    assert all(len(target["episode"].unique()) == 2 for target in targets)


def test_text_prompts_go_where_later_writes_will():
    def make(size):
        return plain(size, relive.PromptGroupSampler(num_groups=1))

    records = [{"query": f"prompt {n % 7}", "id": n} for n in range(28)]
    sources = [holding(make(14), records[:14]), holding(make(14), records[14:])]
    targets = dealt(sources, partial(make, 28), 3)
    assert sum(map(len, targets)) == 28
    for number, target in enumerate(targets):
        assert not len(target) or (as_ids(target["query"]) % 3 == number).all()
    with pytest.raises(ValueError, match=r"whole prompt groups: their keys send .*shrink=True"):
        dealt(sources, partial(make, 10), 3)


def test_full_shards_are_packed_exactly_if_their_episodes_allow_it():
    rng = np.random.default_rng(0)
    for count in (2, 3, 8):
        sizes = rng.integers(20, 500, 40 * count)
        sizes[0] += -sizes.sum() % count
        room = int(sizes.sum()) // count
        assert (np.bincount(packed(sizes, count, room), sizes) == room).all()
    source = holding(plain(12), episodes(3, 3, 2, 2, 2))
    assert [*map(len, dealt([source], partial(plain, 6), 2))] == [6, 6]
    with pytest.raises(ValueError, match=r"12 saved records would fit.*whole episodes.*shrink=T"):
        dealt([holding(plain(12), episodes(4, 4, 4))], partial(plain, 6), 2)


def test_a_rate_limit_keeps_its_budget_and_a_consumer_its_version():
    def make(size):
        parts = {"storage": LazyTensorStorage(size), "sampler": relive.StalenessAwareSampler(5)}
        return relive.RateLimitedReplayBuffer(samples_per_insert=2, **parts)

    sources = [make(10), make(10)]
    for version, source in enumerate(sources, 2):
        source.extend(steps(13).set("policy_version", torch.ones(13)))
        source.sampler.consumer_version = version
        source.sample(5 + version)
    targets = dealt(sources, partial(make, 9), 3)
    for key in ("write_count", "samples_returned", "sample_calls", "sample_budget"):
        assert sum(each.stats()[key] for each in targets) == sum(s.stats()[key] for s in sources)
    assert [target.sampler.consumer_version for target in targets] == [3] * 3


def test_shards_may_have_met_other_keys_or_none():
    def make(size):
        return TensorDictReplayBuffer(storage=LazyTensorStorage(size, share_next=True))

    seen = torch.arange(1.0, 33).view(8, 4)
    more = {"extra": seen[:-1], "next": {"extra": seen[1:]}, "note": "text"}
    sources = [make(5), holding(make(5), endless(7).update(more)), holding(make(5), endless(2, 7))]
    (target,) = dealt(sources, partial(make, 9), 1)
    target.extend(endless(1, 9))
    batch = target[target["id"].argsort()]
    assert torch.equal(batch["next", "extra"], torch.cat([seen[3:], torch.zeros(3, 4)]))
    assert list(batch["note"]) == ["text"] * 5 + [None] * 3
    assert all(len(each) == 0 for each in dealt([make(5), make(5)], partial(make, 9), 3))
    odd = holding(make(5), endless(2).set("id", torch.rand(2)))
    with pytest.raises(ValueError, match=r"'id' is torch.int64 in one saved shard and torch.float"):
        dealt([sources[2], odd], partial(make, 9), 1)


def test_a_link_from_the_last_slot_to_the_first_outlasts_more_room():
    def make(size):
        return TensorDictReplayBuffer(storage=LazyTensorStorage(size, share_next=True))

    seen = torch.rand(4, 8)
    data = TensorDict({"observation": seen, "next": {"observation": seen.roll(-1, 0)}}, [4])
    (target,) = dealt([holding(make(4), data)], partial(make, 9), 1)
    assert_same(holding(target, data[[3, 2, 1, 0]])[:4]["next"], data["next"])


def test_max_bytes_is_kept_to(tmp_path):
    def make(size, max_bytes):
        storage = LazyTensorStorage(size, fields={"tokens": Ragged()}, max_bytes=max_bytes)
        return TensorDictReplayBuffer(storage=storage)

    records = [{"id": n, "tokens": torch.full((128,), n)} for n in range(40)]
    dump_shards([holding(make(20, 30_000), records[k::2]) for k in range(2)], tmp_path)
    assert len(relive.load(tmp_path)) == 40
    with pytest.raises(CheckpointError, match=r"max_bytes.*shrink=True"):
        make(40, 10_240).loads(tmp_path)
    (target := make(40, 10_240)).loads(tmp_path, shrink=True)
    assert ids_in(target) == [*range(30, 40)]
    target.extend(records[:2])
    assert target[:]["tokens"].values()[::128].tolist() == ids_in(target)


def lanes(size, *writes, count=2):
    sampler = relive.PrioritizedSliceSampler(size, 1, 1, slice_len=2)
    storage = LazyTensorStorage(size, ndim=2, share_next=True)
    buffer = TensorDictReplayBuffer(storage=storage, sampler=sampler)
    for first, length in writes:
        each = [episodes(2 + n, 40, first=first + 100 * n)[:length] for n in range(count)]
        data = torch.stack(each).set("td_error", torch.stack(each)["id"] + 1.0)
        buffer.extend(data.set(("next", "observation"), data["observation"] + 1))
    return buffer


def test_lanes_move_as_whole_rows():
    sources = [lanes(12, (0, 9)), lanes(12, (500, 4))]
    (target,) = dealt(sources, partial(lanes, 20), 1)
    assert target["id"][0].tolist() == [*range(3, 9), *range(500, 504)]
    assert priorities_of(target) == (target["id"].T + 1).flatten().tolist()
    assert_same(target["next", "observation"], target["observation"] + 1)
    assert (target.sample(400)["id"].view(-1, 2).diff() == 1).all()
    (target,) = dealt(sources, partial(lanes, 10), 1, shrink=True)
    assert target["id"][1].tolist() == [106, 107, 108, 602, 603]
    assert sorted(map(len, dealt(sources, partial(lanes, 12), 3))) == [0, 8, 12]
    with pytest.raises(ValueError, match=r"lanes of the shapes \[2\] and \[3\]"):
        dealt([sources[0], lanes(12, (0, 2), count=3)], partial(lanes, 40), 1)


def test_a_share_can_be_sent_to_another_process(tmp_path):
    holding(plain(10), steps(14)).dumps(tmp_path)
    with loading(tmp_path, "buffer", allow_pickle=False) as state:
        sent = pickle.dumps(fitted_state(local_backend_of(target := plain(20)), [state]))
    target.load_state_dict(pickle.loads(sent))
    assert_whole(target[:])
    assert ids_in(target) == [*range(4, 14)]


def test_a_damaged_chunk_is_named_and_changes_nothing(tmp_path):
    holding(plain(500), steps(600)).dumps(tmp_path)
    chunk = max(tmp_path.glob("*.safetensors"), key=lambda path: path.stat().st_size)
    chunk.write_bytes(chunk.read_bytes()[:-1] + b"\xff")
    target = holding(plain(700), steps(3))
    with pytest.raises(CheckpointError, match=chunk.name):
        target.loads(tmp_path)
    assert ids_in(target) == [0, 1, 2]


def test_one_share_of_a_heap_takes_little_more_memory_than_it_holds(tmp_path):
    def make(size):
        return TensorDictReplayBuffer(storage=LazyTensorStorage(size, fields={"x": Images(None)}))

    frames = torch.randint(256, (1024, 128, 128), dtype=torch.uint8)
    holding(make(1024), {"x": frames, "id": torch.arange(1024)}).dumps(tmp_path)
    target = make(64)
    with loading(tmp_path, "buffer", allow_pickle=False) as state:
        tracemalloc.start()
        share = fitted_state(local_backend_of(target), [state], 3, 16)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        target.load_state_dict(share)
    assert peak < frames.nbytes / 4
    assert torch.equal(target["x"], frames[target["id"]]) and len(target) == 64
