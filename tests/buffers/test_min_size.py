"""Any buffer can wait for a minimum size before it samples."""

import copy
import inspect
import pickle
import threading

import pytest
import torch
from helpers import episodes, seeded, start_process
from torch.utils.data import DataLoader

import relive
from relive import LazyMemmapStorage, LazyTensorStorage, ReplayBuffer, TensorDictReplayBuffer


def single(kind, *arguments, **more):
    def make(room=8, **options):
        return kind(*arguments, storage=LazyTensorStorage(room), **more | options)

    return make


def ensemble(room=8, **options):
    members = [ReplayBuffer(LazyTensorStorage(room // 2)) for _ in range(2)]
    return relive.ReplayBufferEnsemble(*members, routing_key="member", **options)


def mix(room=8, **options):
    dataset = ReplayBuffer(LazyTensorStorage(1))
    dataset.extend(steps(1))
    return relive.OfflineToOnlineReplayBuffer(dataset, online_capacity=room - 1, **options)


def steps(count):
    return episodes(count).set("member", torch.arange(count) % 2)


def fill(buffer, size):
    """Until it holds `size` records."""
    buffer.extend(steps(size - buffer.stats()["size"]))
    return buffer


KINDS = {
    "plain": single(ReplayBuffer),
    "prefetching": single(TensorDictReplayBuffer, prefetch=2),
    "prioritized": single(relive.PrioritizedReplayBuffer, 0.6, 0.4),
    "tensordict prioritized": single(relive.TensorDictPrioritizedReplayBuffer, 0.6, 0.4),
    "epochs": single(ReplayBuffer, sampler=relive.SamplerWithoutReplacement),
    "rate limited": single(relive.RateLimitedReplayBuffer, samples_per_insert=100),
    "ensemble": ensemble,
    "prefetching ensemble": lambda **options: ensemble(prefetch=2, **options),
    "mix": mix,
}
each_kind = pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)


def assert_waits(buffer, awaited="hold 6 records; it has 5"):
    assert not buffer.can_sample(2) and not buffer.wait_until_sampleable(2, timeout=0)
    with pytest.raises(RuntimeError, match=f"wait=True.*{awaited}"):
        buffer.sample(2)
    with pytest.raises(TimeoutError, match=awaited):
        buffer.sample(2, wait=True, timeout=0)


@each_kind
def test_nothing_is_served_below_the_minimum(make):
    buffer = fill(make(min_size=6, batch_size=2), 5)
    assert_waits(buffer)
    with pytest.raises(RuntimeError, match="hold 6"):
        next(iter(buffer))
    (cancel := threading.Event()).set()
    with pytest.raises(RuntimeError, match="cancelled"):
        buffer.sample(wait=True, cancel_event=cancel)
    threading.Timer(0.02, fill, (buffer, 6)).start()
    assert buffer.sample(wait=True, timeout=60).numel() == 2
    assert [buffer.sample().numel() for _ in range(5)] == [2] * 5
    buffer.empty()
    assert_waits(fill(buffer, 5))


@each_kind
def test_the_minimum_is_kept_by_copies_and_checkpoints(make, tmp_path):
    buffer = fill(make(min_size=6), 5)
    buffer.dumps(tmp_path)
    for twin in (copy.copy(buffer), pickle.loads(pickle.dumps(buffer)), relive.load(tmp_path)):
        assert twin.min_size == 6
        assert_waits(twin)
    assert relive.load(tmp_path, min_size=5).sample(2).numel() == 2


@each_kind
def test_the_minimum_is_checked_and_can_be_assigned(make):
    for size in (0, 9):
        with pytest.raises(ValueError, match="min_size"):
            make(min_size=size)
    buffer = fill(make(), 5)
    for _ in range(4):
        buffer.sample(2)
    twin, buffer.min_size = copy.copy(buffer), 6
    with pytest.raises(ValueError, match="never be reached"):
        buffer.min_size = 9
    assert_waits(buffer)
    assert twin.can_sample(2)
    buffer.min_size = 5
    assert buffer.sample(2).numel() == 2


@each_kind
def test_a_storage_without_room_for_the_minimum_is_refused(make):
    buffer, small = make(min_size=6), [LazyTensorStorage(2) for _ in range(2)]
    is_ensemble = isinstance(buffer, relive.ReplayBufferEnsemble)
    with pytest.raises(ValueError, match="never be reached"):
        buffer.set_storage(relive.StorageEnsemble(*small) if is_ensemble else small[0])
    assert fill(buffer, 6).can_sample(2)


def test_a_minimum_changes_neither_batches_nor_stats_and_keeps_the_native_draw(monkeypatch):
    make = KINDS["tensordict prioritized"]
    ours, plain = (fill(make(min_size=size, generator=seeded()), 6) for size in (6, None))
    for number in range(6):
        if number == 3:
            monkeypatch.delattr("relive.pipeline.source.StoreSource._draw")
        assert ours.sample(4)["index"].equal(plain.sample(4)["index"])
    assert ours.stats() == plain.stats()


def test_a_buffer_without_a_minimum_stores_none(tmp_path):
    for name in ("plain", "ensemble", "mix"):
        fill(KINDS[name](), 5).dumps(tmp_path / name)
        assert relive.load(tmp_path / name).min_size is None
    assert not any(b"min_size" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_loader_on_an_attached_buffer_waits_for_another_process(tmp_path):
    storage = LazyMemmapStorage(8, scratch_dir=tmp_path)
    made = fill(ReplayBuffer(storage, min_size=7, batch_size=2), 5)
    made.min_size = 6
    assert_waits(attached := relive.attach(tmp_path))
    dataset = attached.as_dataset(num_batches=2, wait=True, timeout=60)
    options = {"batch_size": None, "collate_fn": relive.tensordict_collate}
    batches = iter(DataLoader(dataset, num_workers=1, **options))
    start_process(lambda: fill(made, 6))
    assert [len(batch) for batch in batches] == [2, 2]


@pytest.mark.parametrize("prefetch", [0, 2])
def test_an_ensemble_keeps_to_its_members_minimums(prefetch):
    late, early = (fill(KINDS["plain"](min_size=size), 5) for size in (6, None))
    with pytest.raises(RuntimeError, match="hold 6"):
        relive.ReplayBufferEnsemble(late, early, sample_from_all=True, prefetch=prefetch).sample(2)
    either = relive.ReplayBufferEnsemble(late, early, p="sampleable", prefetch=prefetch)
    assert either.sample(8, return_info=True)[1]["index"]["buffer_ids"].all()


@pytest.mark.parametrize("is_given", [False, True])
def test_a_mix_stays_offline_until_its_online_side_has_its_minimum(is_given, tmp_path):
    dataset = ReplayBuffer(relive.TensorStorage(torch.ones(4)))
    online = {"online_buffer": KINDS["plain"]()} if is_given else {"online_capacity": 8}
    buffer = relive.OfflineToOnlineReplayBuffer(dataset, **online)
    buffer.online_buffer.min_size = 3
    buffer.extend(torch.zeros(2))
    buffer.dumps(tmp_path)
    for each in (buffer, relive.load(tmp_path)):
        assert each.sample(4).sum() == 4
        each.extend(torch.zeros(1))
        assert each.sample(4).sum() == 2


def test_lowering_the_minimum_wakes_a_waiter(monkeypatch):
    monkeypatch.setattr("relive.engine.store._LONGEST_SLEEP", 1000)
    buffer = fill(KINDS["plain"](min_size=6), 5)
    threading.Timer(0.05, setattr, (buffer, "min_size", None)).start()
    assert len(buffer.sample(2, wait=True)) == 2


def test_a_subclass_may_count_for_itself_or_have_its_own_min_size():
    class Doubled(ReplayBuffer):
        def __len__(self):
            return 2 * super().__len__()

    buffer = single(Doubled)(min_size=6)
    buffer.extend(torch.arange(2))
    assert_waits(buffer, "it has 4")
    own = single(Doubled)()
    own.min_size = "mine"
    assert (own.min_size, len(fill(own, 1).sample(2))) == ("mine", 2)


@pytest.mark.parametrize(
    "sampler",
    [
        relive.RandomSampler,
        lambda: relive.PrioritizedSampler(8, 1, 1),
        lambda: relive.SliceSampler(slice_len=2),
    ],
)
def test_a_resident_buffer_reports_an_early_sample_as_it_does_an_empty_one(sampler):
    storage = LazyTensorStorage(8, resident=True)
    buffer = fill(TensorDictReplayBuffer(storage=storage, sampler=sampler, min_size=6), 5)
    assert not buffer.can_sample(2)
    with pytest.raises(TimeoutError, match="hold 6 records; it has 5"):
        buffer.sample(2, wait=True, timeout=0)
    assert (buffer.sample(2)["index"] == -1).all()
    with pytest.raises(RuntimeError, match="fewer records than min_size"):
        buffer.synchronize()
    assert (fill(buffer, 6).sample(2)["index"] >= 0).all()
    with pytest.raises(ValueError, match="never be reached"):
        buffer.min_size = 9


@pytest.mark.parametrize(
    "kind",
    [ReplayBuffer, relive.PrioritizedReplayBuffer, relive.RandomSampler, relive.SliceSampler],
)
def test_a_class_and_its_subclasses_show_their_arguments(kind):
    _, *names = inspect.signature(kind.__init__).parameters
    for each in (kind, type("Own", (kind,), {})):
        assert [*inspect.signature(each).parameters] == names
