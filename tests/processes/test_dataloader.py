import os
import pickle

import pytest
import torch
from helpers import (
    assert_distributed,
    assert_same,
    assert_whole,
    assert_workers_raise,
    seeded,
    steps,
)
from tensordict import LazyStackedTensorDict, TensorDict
from torch.utils.data import ConcatDataset, DataLoader

from relive import (
    LazyTensorStorage,
    ListStorage,
    RateLimitedReplayBuffer,
    ReplayBuffer,
    Sampler,
    SamplerWithoutReplacement,
    StorageDataset,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
    TensorStorage,
    tensordict_collate,
)


def loader(dataset, batch_size=None, workers=2, **options):
    if workers:
        options.setdefault("multiprocessing_context", "fork")
    return DataLoader(
        dataset, batch_size, num_workers=workers, collate_fn=tensordict_collate, **options
    )


def filled(count, storage=None, **options):
    storage = LazyTensorStorage(100) if storage is None else storage
    buffer = TensorDictReplayBuffer(storage=storage, **options)
    buffer.extend(steps(count))
    return buffer


def ids(batches):
    return [number for batch in batches for number in batch["id"].tolist()]


def note_process(batch):
    return batch.set("process", torch.full(batch.shape, os.getpid()))


def test_a_storage_dataset_reads_a_batch_at_once(any_storage):
    class Counting(any_storage):
        reads = 0

        def get(self, index):
            self.reads += 1
            return super().get(index)

    storage = filled(10, Counting(20)).storage
    batches = list(loader(storage.as_dataset(), 4, workers=0))
    assert (ids(batches), storage.reads) == (list(range(10)), 3)
    assert_whole(batches[0])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_persistent_workers_see_later_writes_and_priorities(method):
    buffer = TensorDictPrioritizedReplayBuffer(
        1,
        1,
        eps=0.0,
        storage=LazyTensorStorage(6),
        batch_size=500,
        transform=note_process,
        prefetch=2,
    )
    options = {"persistent_workers": True, "multiprocessing_context": method, "workers": 1}
    records, batches = (
        loader(buffer.storage.as_dataset(), 4, **options),
        loader(buffer.as_dataset(num_batches=2), **options),
    )
    buffer.extend(steps(3))
    buffer.sample()
    assert ids(records) == [0, 1, 2]
    assert_distributed(ids(batches), [1, 1, 1])
    buffer.extend(steps(4, 3))
    buffer.update_priority(torch.arange(6), [0.0, 1, 0, 2, 0, 5])
    assert ids(records) == [6, 1, 2, 3, 4, 5]
    served = list(batches)
    assert_distributed(ids(served), [0, 1, 0, 2, 0, 5])
    assert os.getpid() not in served[0]["process"]


def test_only_the_storage_travels():
    buffer = filled(3, transform=lambda batch: batch)
    assert len(pickle.loads(pickle.dumps(buffer.storage.as_dataset()))) == 3


def test_several_dimensions_are_read_through_flatten():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(12, ndim=2))
    buffer.extend(steps(4).reshape(2, 2))
    with pytest.raises(ValueError, match=r"storage\.flatten\(\)"):
        buffer.storage.as_dataset()
    records = loader(
        buffer.storage.flatten().as_dataset(),
        3,
        persistent_workers=True,
        multiprocessing_context="forkserver",
    )
    assert ids(records) == [0, 2, 1, 3]
    buffer.add(steps(2, 4))
    assert ids(records) == [0, 2, 1, 3, 4, 5]


@pytest.mark.parametrize("generator", [None, seeded])
@pytest.mark.parametrize("persistent", [False, True])
def test_each_worker_has_its_own_stream_decided_by_the_loaders_seed(generator, persistent):
    dataset = filled(100, batch_size=8, generator=generator and generator()).as_dataset(
        num_batches=5
    )

    def two_passes(seed):
        batches = loader(dataset, generator=seeded(seed), persistent_workers=persistent)
        return [tuple(ids([batch])) for _ in range(2) for batch in batches]

    served = two_passes(1)
    assert len(set(served)) == 10
    assert served == two_passes(1) != two_passes(2)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("count", [3, 50])
def test_workers_serve_exactly_one_epoch_between_them(persistent, count):
    dataset = filled(count, sampler=SamplerWithoutReplacement(), batch_size=4).as_dataset()
    batches = loader(dataset, persistent_workers=persistent)
    for _ in range(5):
        torch.manual_seed(0)
        assert sorted(ids(batches)) == list(range(count))


def test_workers_share_a_rate_budget():
    buffer = RateLimitedReplayBuffer(
        samples_per_insert=2, storage=LazyTensorStorage(9), batch_size=4
    )
    buffer.extend(torch.arange(10))
    assert len(list(loader(buffer.as_dataset(num_batches=5)))) == 5
    waiting = loader(buffer.as_dataset(num_batches=1, wait=True, timeout=0.05))
    assert_workers_raise(waiting, TimeoutError, "budget")


class Own(Sampler):
    def sample(self, storage, batch_size):
        return torch.zeros(batch_size, dtype=torch.int64), {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": Own}, "state of Own"),
        ({"storage": ListStorage(9), "sampler": SamplerWithoutReplacement}, "num_workers=0"),
    ],
)
def test_state_that_workers_cannot_share_is_refused(options, message):
    dataset = filled(4, batch_size=2, **options).as_dataset(num_batches=2)
    assert len(list(loader(dataset, workers=0))) == 2
    assert_workers_raise(loader(dataset), RuntimeError, message)


@pytest.mark.filterwarnings("error:workers read a copy")
def test_workers_warn_that_they_read_a_copy():
    unshared = StorageDataset(filled(4).storage, share_memory=False)
    for dataset in (unshared, filled(4, ListStorage(9)).storage.as_dataset()):
        assert_workers_raise(loader(dataset, 2), UserWarning, "miss later writes")


def test_a_buffer_dataset_needs_a_batch_size():
    with pytest.raises(RuntimeError, match="batch_size"):
        ReplayBuffer().as_dataset()


def test_collate():
    ready, one = steps(2), torch.ones(1)
    assert tensordict_collate(ready) is ready
    assert_same(tensordict_collate(list(ready.unbind(0))), ready)
    assert_same(
        tensordict_collate([(one, {"a": one})] * 2), (torch.ones(2, 1), {"a": torch.ones(2, 1)})
    )
    ragged = tensordict_collate([TensorDict(a=torch.ones(n)) for n in (1, 2)])
    assert isinstance(ragged, LazyStackedTensorDict)
    assert ragged[1]["a"].shape == (2,)


def test_records_that_are_lists_keep_their_structure():
    buffer = ReplayBuffer(LazyTensorStorage(9))
    for number in range(2):
        buffer.add([torch.tensor(number), torch.ones(3)])
    (batch,) = loader(buffer.storage.as_dataset(), 2)
    assert_same(list(batch), [torch.arange(2), torch.ones(2, 3)])


def test_concatenated_datasets():
    both = ConcatDataset([filled(count).storage.as_dataset() for count in (2, 3)])
    assert ids(loader(both, 4)) == [0, 1, 0, 1, 2]


def test_a_pass_after_an_early_break_is_a_whole_epoch():
    batches = loader(filled(40, sampler=SamplerWithoutReplacement(), batch_size=2).as_dataset())
    next(iter(batches))
    assert sorted(ids(batches)) == list(range(40))


def test_wrapped_files_reach_workers_without_a_copy(tmp_path):
    data = steps(4).memmap_(tmp_path)
    records = loader(
        TensorStorage(data[1:]).as_dataset(),
        2,
        1,
        multiprocessing_context="forkserver",
        persistent_workers=True,
    )
    assert ids(records) == [1, 2, 3]
    data["id"][1] = 9
    assert ids(records) == [9, 2, 3]


def test_a_pass_goes_on_after_a_timeout():
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(9), batch_size=2)
    batches = iter(loader(buffer.as_dataset(num_batches=3, wait=True, timeout=0), workers=0))
    with pytest.raises(TimeoutError):
        next(batches)
    buffer.extend(steps(1))
    assert ids(batches) == [0] * 6


def test_settings_apply_from_the_next_pass_and_are_checked():
    dataset = TensorDictReplayBuffer(storage=LazyTensorStorage(9), batch_size=2).as_dataset()
    dataset.wait, dataset.timeout = True, 0
    with pytest.raises(TimeoutError):
        next(iter(dataset))
    dataset.num_batches = -1
    with pytest.raises(ValueError, match="num_batches"):
        iter(dataset)
    with pytest.raises(ValueError, match="timeout"):
        dataset.replay_buffer.as_dataset(timeout=-1)


def test_an_index_is_not_rounded_nor_put_on_the_default_device():
    dataset = filled(4).storage.as_dataset()
    with pytest.raises(ValueError, match=r"1\.5"):
        list(loader(dataset, 2, workers=0, sampler=[0, 1.5]))
    indices = [torch.tensor(3), 1]
    with torch.device("meta"):
        assert ids([dataset.__getitems__(indices)]) == [3, 1]


@pytest.mark.parametrize("workers", [0, 1])
def test_dimension_names_reach_the_loop(workers):
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(9), batch_size=2)
    buffer.extend(steps(6).reshape(2, 3).refine_names(None, "time"))
    records = buffer.storage.as_dataset()
    for dataset, size in (
        (buffer.as_dataset(num_batches=1), None),
        (records, 2),
        (ConcatDataset([records]), 2),
    ):
        (batch,) = loader(dataset, size, workers)
        assert batch.names == batch["next"].names == [None, "time"]
