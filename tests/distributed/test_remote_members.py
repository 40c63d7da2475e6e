"""A remote buffer as a member of a mixture, and as the source of a DataLoader."""

import copy
import os
import threading
from functools import partial

import pytest
import ray_cluster
import torch
from helpers import (
    assert_distributed,
    assert_whole,
    assert_workers_raise,
    episodes,
    seeded,
    steps,
)
from interrupting import in_another_thread
from ray_stand_in import StandIn
from torch.utils.data import DataLoader

import relive
from relive import (
    LazyTensorStorage,
    OfflineToOnlineReplayBuffer,
    RayReplayBuffer,
    ReplayBufferEnsemble,
    TensorDictReplayBuffer,
)

SIZE = 20
PRIORITIZED = partial(relive.PrioritizedSampler, SIZE, alpha=1.0, beta=1.0, eps=0.0)
TRACKING = partial(relive.TensorDictRoundRobinWriter, track_generations=True)


@pytest.fixture
def ray(monkeypatch):
    return StandIn().install(monkeypatch)


@pytest.fixture(params=[1, 2], ids=["one shard", "two shards"])
def remote(request, ray):
    return partial(on_ray, num_shards=request.param)


def on_ray(data=None, kind=TensorDictReplayBuffer, **options):
    storage = partial(LazyTensorStorage, SIZE)
    buffer = RayReplayBuffer(replay_buffer_cls=kind, **{"storage": storage} | options)
    if data is not None:
        buffer.extend(data)
    return buffer


def local(data=None, **options):
    buffer = TensorDictReplayBuffer(**{"storage": LazyTensorStorage(SIZE)} | options)
    if data is not None:
        buffer.extend(data)
    return buffer


def ids(batches):
    return [number for batch in batches for number in batch["id"].flatten().tolist()]


def to_members(*numbers, first=0):
    return steps(len(numbers), first).set("to", torch.tensor(numbers))


def test_an_ensemble_routes_its_batches_back_to_a_remote_member(remote):
    options = {"sampler": PRIORITIZED, "writer": TRACKING}
    members = local(steps(4), **options), remote(steps(4, 100), **options)
    ensemble = ReplayBufferEnsemble(*members, sample_from_all=True, generator=seeded())
    batch, info = ensemble.sample(400, return_info=True)
    assert_whole(batch)
    assert torch.equal(batch["index", "buffer_ids"], batch["id"] // 100)
    assert torch.equal(ensemble[info["index"]]["id"], batch["id"])

    ensemble.update_tensordict_priority(batch.set("td_error", batch["id"] % 100 + 1.0))
    batch = ensemble.sample(4000)
    for row in batch.unbind(0):
        assert_distributed(row["id"] % 100, [1, 2, 3, 4])
        torch.testing.assert_close(row["priority_weight"], 1 / (row["id"] % 100 + 1.0))
    ensemble.update_priority(batch["index"], (batch["id"] % 100 == 2).float())
    assert set(ids([ensemble.sample(40)])) == {2, 102}

    handles = {"index": batch["index"], "generation": batch["index_generation"]}
    assert ensemble.update_if_present(**handles, patch={"id": batch["id"] + 10}).updated.all()
    assert sorted(ensemble["id"].tolist()) == [*range(10, 14), *range(110, 114)]
    ensemble["id"] += 1
    assert sorted(members[1]["id"].tolist()) == [*range(111, 115)]
    assert (ensemble.stats()["size"], ensemble.write_count) == (8, 8)
    ensemble.empty()
    assert [*map(len, members)] == [0, 0]
    assert not ensemble.update_if_present(**handles, patch={"id": batch["id"]}).updated.any()


def test_a_routed_write_that_either_member_refuses_changes_neither(remote):
    members = local(sampler=PRIORITIZED), remote(sampler=PRIORITIZED)
    ensemble = ReplayBufferEnsemble(*members, routing_key="to")
    written = ensemble.extend(to_members(1, 0, 1, 1).set("td_error", torch.ones(4)))
    assert ensemble[written]["id"].tolist() == [0, 1, 2, 3]
    ensemble.add(to_members(1, first=4)[0].set("td_error", torch.tensor(1.0)).to_dict())
    for priorities in ([1.0, torch.nan], [torch.nan, 1.0]):
        with pytest.raises(ValueError, match="td_error"):
            ensemble.extend(to_members(0, 1).set("td_error", torch.tensor(priorities)))
    assert [*map(len, members)] == [1, 4]


def test_members_are_chosen_by_what_they_can_serve(remote):
    members = local(steps(2)), remote(steps(6, 100)), remote()
    ensemble = ReplayBufferEnsemble(*members, p="sampleable", num_buffer_sampled=150)
    assert_distributed(ensemble.sample(150)["index", "buffer_ids"], [2, 6, 0])


def test_an_ensemble_waits_for_a_remote_member(remote):
    live = remote()
    ensemble = ReplayBufferEnsemble(local(steps(1)), live, sample_from_all=True)
    assert not ensemble.can_sample(2)
    before = len(calls := live._actors[0].calls)
    with pytest.raises(TimeoutError, match="waiting for"):
        ensemble.sample(2, wait=True, timeout=0.2)
    assert "sleep" in [name for name, _ in calls[before:]]
    (cancel := threading.Event()).set()
    assert not ensemble.wait_until_sampleable(2, cancel_event=cancel)
    threading.Timer(0.05, live.client().extend, [steps(1, 7)]).start()
    assert ids([ensemble.sample(2, wait=True, timeout=60)]) == [0, 7]


def test_a_consuming_remote_member_gives_whole_shares(ray):
    members = (
        local(steps(4), consume_after_n_samples=1),
        on_ray(steps(3), consume_after_n_samples=1),
    )
    ensemble = ReplayBufferEnsemble(*members, sample_from_all=True)
    ensemble.sample(4)
    with pytest.raises(RuntimeError, match="member 1 has 1 records"):
        ensemble.sample(4)
    assert [*map(len, members)] == [2, 1]


def test_no_lock_is_held_during_a_remote_call(remote, ray, monkeypatch, tmp_path):
    options = {"sampler": PRIORITIZED, "writer": TRACKING}
    here = local(**options)
    ensemble = ReplayBufferEnsemble(here, remote(**options), routing_key="to", sample_from_all=True)
    get, locked = ray.get, []

    def noting_get(*arguments, **options):
        locked.append(not in_another_thread(partial(here.wait_until_sampleable, 1, 1)))
        return get(*arguments, **options)

    ensemble.extend(to_members(0, 1))
    monkeypatch.setattr(ray, "get", noting_get)
    ensemble.extend(to_members(0, 1))
    ensemble.update_tensordict_priority(batch := ensemble.sample(4))
    ensemble.set_at_("id", batch["id"], batch["index"])
    ensemble["id"] = ensemble["id"]
    assert len(ensemble.query(trajectory_key="id")) >= 2
    ensemble.load_state_dict(ensemble.state_dict())
    ensemble.dumps(tmp_path)
    ensemble.loads(tmp_path)
    assert locked and not any(locked)


def test_what_needs_the_records_here_is_refused(remote):
    members = local(steps(2)), remote(steps(2))
    ensemble = ReplayBufferEnsemble(*members)
    with pytest.raises(TypeError, match="give that prefetch instead"):
        ReplayBufferEnsemble(*members, prefetch=1)
    for refused in (
        ensemble.end_streams,
        partial(ensemble.set_sampler, ensemble.sampler),
        partial(ensemble.export, type("Exporter", (), {"to_external": len})()),
    ):
        with pytest.raises(TypeError, match="needs local members"):
            refused()
    mix = OfflineToOnlineReplayBuffer(members[0], online_buffer=members[1])
    with pytest.raises(TypeError, match="use online_buffer"):
        mix.set_storage(LazyTensorStorage(3))
    with pytest.raises(ValueError, match="dataset's own"):
        OfflineToOnlineReplayBuffer(members[1], online_buffer=members[1])
    with pytest.raises(ValueError, match="exactly one"):
        OfflineToOnlineReplayBuffer(members[0], online_buffer=members[1], online_capacity=3)
    with pytest.raises(TypeError, match="must be a ReplayBuffer"):
        OfflineToOnlineReplayBuffer(members[0], online_buffer=LazyTensorStorage(3))


@pytest.mark.parametrize("prefetch", [0, 2])
def test_actors_fill_the_online_side_through_their_own_handles(remote, prefetch):
    live = remote(sampler=PRIORITIZED, prefetch=prefetch)
    demonstrations = local(steps(4), sampler=PRIORITIZED)
    mix = OfflineToOnlineReplayBuffer(demonstrations, online_buffer=live, offline_fraction=0.25)
    assert max(ids([mix.sample(8)])) < 4
    live.client().extend(steps(3, 100))
    index = mix.extend(steps(1, 103))
    assert (mix[index]["id"].tolist(), len(mix), mix.write_count) == ([103], 8, 4)

    batch, info = mix.sample(400, return_info=True)
    assert (batch["id"] // 100).tolist() == [0] * 100 + [1] * 300
    assert torch.equal(mix[info["index"]]["id"], batch["id"])
    mix.update_tensordict_priority(batch.set("td_error", (batch["id"] % 100 == 1).float()))
    assert ids([mix.sample(4, keys=["id"])]) == [1, 101, 101, 101]
    mix.shutdown()
    assert live.is_alive


@pytest.mark.parametrize("sides", ["offline", "online", "both", "neither"])
@pytest.mark.parametrize("option", [{"num_slices": 4}, {"slice_len": 3}], ids=str)
def test_both_sides_give_whole_slices(remote, sides, option):
    sampler = partial(relive.SliceSampler, **option)
    offline = (remote if sides in ("offline", "both") else local)(episodes(5, 5), sampler=sampler)
    online = (remote if sides in ("online", "both") else local)(episodes(2), sampler=sampler)
    mix = OfflineToOnlineReplayBuffer(offline, online_buffer=online, offline_fraction=0.3)
    assert len(ids([mix.sample(12)])) == 12  # while no online episode is long enough
    online.extend(episodes(6, 6, first=100))
    slices = mix.sample(12)["id"].view(4, 3)
    assert (slices.diff() == 1).all()
    assert (slices[:, 0] // 100).tolist() == [0, 1, 1, 1]


def test_prefetched_batches_of_another_size_do_not_pass_for_readiness(remote):
    sampler = partial(relive.SliceSampler, num_slices=2)
    live = remote(episodes(3, 3, first=100), sampler=sampler, prefetch=2)
    mix = OfflineToOnlineReplayBuffer(local(episodes(9, 9), sampler=sampler), online_buffer=live)
    assert max(ids([mix.sample(4)])) >= 100
    live.synchronize()
    assert max(ids([mix.sample(12)])) < 100  # no online episode has 6 steps


def test_a_mix_waits_for_the_online_budget_once_it_has_begun(remote):
    live = remote(kind=relive.RateLimitedReplayBuffer, samples_per_insert=1, min_size=3)
    mix = OfflineToOnlineReplayBuffer(local(steps(1)), online_buffer=live, batch_size=4)
    live.extend(steps(2, 100))
    assert ids([mix.sample()]) == [0] * 4
    live.extend(steps(1, 102))
    assert min(ids([mix.sample()])[2:]) >= 100
    with pytest.raises(TimeoutError):
        mix.sample(wait=True, timeout=0.05)
    threading.Timer(0.05, live.client().extend, [steps(1, 103)]).start()
    assert min(ids([mix.sample(wait=True, timeout=60)])[2:]) >= 100


def mixtures(here, there):
    return {
        "ensemble": lambda: ReplayBufferEnsemble(here, there, sample_from_all=True),
        "online": lambda: OfflineToOnlineReplayBuffer(here, online_buffer=there),
        "offline": lambda: OfflineToOnlineReplayBuffer(there, online_buffer=here),
    }


@pytest.mark.parametrize("role", ["ensemble", "online", "offline"])
def test_a_checkpoint_has_the_remote_member(remote, role, tmp_path):
    here, there = local(steps(3), sampler=PRIORITIZED), remote(sampler=PRIORITIZED)
    there.update_priority(there.extend(steps(4, 100)), torch.tensor([0.0, 0, 1, 0]))
    whole = mixtures(here, there)[role]()
    whole.set_rng(seeded())
    state = whole.state_dict()
    whole.dumps(tmp_path)
    expected = ids(whole.sample(8) for _ in range(3))
    assert {number for number in expected if number >= 100} == {102}
    for load in (partial(whole.load_state_dict, state), partial(whole.loads, tmp_path)):
        here.empty()
        there.empty()
        load()
        assert ids(whole.sample(8) for _ in range(3)) == expected

    alone = relive.load(tmp_path)
    assert alone.stats()["size"] == 7
    assert set(ids([alone.sample(200)])) == {0, 1, 2, 102}
    if role == "online":
        relive.load(tmp_path, online_buffer=(other := remote(sampler=PRIORITIZED)))
        assert ids([other.sample(2)]) == [102, 102]


@pytest.mark.parametrize("unfit", [0, 1])
def test_a_state_that_either_member_refuses_changes_neither(remote, unfit):
    ensemble = ReplayBufferEnsemble(local(steps(2)), remote(steps(2)))
    state = ensemble.state_dict()
    wide = TensorDictReplayBuffer(storage=LazyTensorStorage(SIZE, ndim=2))
    wide.extend(steps(4).reshape(2, 2))
    state["_members"][unfit] = wide.state_dict()
    for member in ensemble[0], ensemble[1]:
        member.extend(steps(1))
    with pytest.raises(ValueError, match=r"ndim|shards"):
        ensemble.load_state_dict(state)
    assert [len(ensemble[0]), len(ensemble[1])] == [3, 3]


def test_hooks_see_the_remote_members_records(remote, tmp_path):
    ensemble = ReplayBufferEnsemble(local(steps(1)), remote(steps(2, 100)))
    ensemble.register_save_hook(lambda records: records.set("id", records["id"] + 1))
    ensemble.register_load_hook(lambda records: records.set("id", records["id"] * 2))
    ensemble.dumps(tmp_path)
    ensemble.loads(tmp_path)
    assert sorted(ensemble["id"].tolist()) == [2, 202, 204]


@pytest.mark.parametrize("kind", [on_ray, local])
def test_a_routed_index_reads_a_member_with_lanes(ray, kind):
    lanes = kind(steps(6, 100).reshape(2, 3), storage=partial(LazyTensorStorage, SIZE, ndim=2))
    mix = OfflineToOnlineReplayBuffer(local(steps(3)), online_buffer=lanes)
    batch, info = mix.sample(8, return_info=True)
    assert torch.equal(mix[info["index"]]["id"], batch["id"])


# As a DataLoader's source


def loader(dataset, workers=2, method="fork", **options):
    options["multiprocessing_context"] = method if workers else None
    collate = relive.tensordict_collate
    return DataLoader(dataset, None, num_workers=workers, collate_fn=collate, **options)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_sees_later_writes_and_priorities(remote, workers):
    buffer = remote(steps(2), sampler=PRIORITIZED, batch_size=100)
    batches = loader(buffer.as_dataset(num_batches=5), workers, persistent_workers=workers > 0)
    assert len({tuple(ids([batch])) for batch in batches}) == 5
    buffer.extend(steps(2, 2))
    batch = buffer.sample()
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"].float()))
    assert_distributed(ids(batches), [0, 1, 2, 3])


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("count", [3, 19])
def test_workers_serve_exactly_one_epoch_between_them(ray, persistent, count):
    buffer = on_ray(steps(count), sampler=relive.SamplerWithoutReplacement, batch_size=2)
    batches = loader(buffer.as_dataset(), persistent_workers=persistent)
    for _ in range(3):
        assert sorted(ids(batches)) == list(range(count))
    assert sorted(ids(buffer)) == list(range(count))


def test_a_pass_ends_when_the_records_are_used_up(ray):
    buffer = on_ray(steps(6), consume_after_n_samples=1, batch_size=2)
    assert sorted(ids(loader(buffer.as_dataset()))) == list(range(6))


def test_workers_wait_and_time_out(remote):
    buffer = remote(batch_size=2)
    waiting = loader(buffer.as_dataset(num_batches=2, wait=True, timeout=0.05))
    assert_workers_raise(waiting, TimeoutError, r"after 0\.05 s, waiting for a first record")
    batches = iter(loader(buffer.as_dataset(num_batches=2, wait=True)))
    buffer.extend(steps(1, 5))
    assert ids(batches) == [5] * 4


def test_workers_draw_from_a_mix(remote):
    live = remote(steps(3, 100), sampler=PRIORITIZED)
    mix = OfflineToOnlineReplayBuffer(local(steps(3)), online_buffer=live, batch_size=40)
    mix.append_transform(lambda batch: batch.set("process", torch.full([40], os.getpid())))
    batches = list(loader(mix.as_dataset(num_batches=4)))
    assert len({tuple(ids([batch])) for batch in batches}) == 4
    assert len({os.getpid(), *(int(batch["process"][0]) for batch in batches)}) == 3
    mix.update_tensordict_priority(batches[0].set("td_error", (batches[0]["id"] == 101).float()))
    assert ids(loader(mix.as_dataset(num_batches=1)))[20:] == [101] * 20


def test_a_forked_worker_refuses_any_other_call(ray):
    live = on_ray(steps(3))
    ensemble = ReplayBufferEnsemble(live, batch_size=2, transform=lambda _: len(live))
    assert_workers_raise(loader(ensemble.as_dataset(), 1), RuntimeError, '_context="spawn"')


def test_workers_report_a_buffer_that_was_closed(ray):
    buffer = on_ray(steps(3), batch_size=2)
    dataset = buffer.client().as_dataset()
    buffer.close()
    assert_workers_raise(loader(dataset, 1), relive.ShardError, "shard 0 is gone")


class TestOnTheCluster:
    pytestmark = ray_cluster.on_the_cluster

    def test_workers_share_an_epoch_however_they_start(self):
        import ray

        sampler = relive.SamplerWithoutReplacement
        with on_ray(steps(19), sampler=sampler, batch_size=2) as buffer:
            for method, joining in ("fork", 0), ("forkserver", 2):
                drivers = len(ray._private.state.jobs())
                dataset = copy.deepcopy(buffer.as_dataset())
                batches = loader(dataset, 2, method, persistent_workers=True)
                for _ in range(2):
                    assert sorted(ids(batches)) == list(range(19))
                assert len(ray._private.state.jobs()) - drivers == joining
            mix = ReplayBufferEnsemble(local(steps(1, 50)), buffer, sample_from_all=True)
            mix.batch_size = 2
            (batch,) = loader(mix.as_dataset(num_batches=1), 1, "spawn")
            assert batch["id"][0] == 50 > batch["id"][1]
