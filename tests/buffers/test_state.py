"""state_dict, pickle and deepcopy."""

import copy
import io
import pickle

import pytest
import torch
from helpers import assert_same, priorities_of, seeded, steps

import relive
from relive import (
    LazyTensorStorage,
    ListStorage,
    PrioritizedSampler,
    RandomSampler,
    ReplayBuffer,
    SamplerWithoutReplacement,
    TensorDictReplayBuffer,
    TensorStorage,
)


def prioritized():
    return PrioritizedSampler(10, 0.7, 0.5)


def run(buffer, turns, first):
    batches = []
    for turn in range(first, first + turns):
        buffer.extend(steps(3, 3 * turn))
        batches.append(batch := buffer.sample())
        buffer.update_tensordict_priority(batch.copy().set("td_error", batch["id"] / 7))
    return batches


@pytest.mark.parametrize("sampler", [RandomSampler, SamplerWithoutReplacement, prioritized])
@pytest.mark.parametrize("prefetch", [None, 2])
@pytest.mark.parametrize("way", ["state_dict", "pickle", "deepcopy"])
def test_a_copy_continues_exactly_and_independently(any_storage, sampler, prefetch, way):
    def make(generator):
        return TensorDictReplayBuffer(
            storage=any_storage(10),
            sampler=sampler,
            batch_size=3,
            prefetch=prefetch,
            generator=generator,
        )

    original = make(seeded())
    run(original, 5, 0)
    if way == "state_dict":
        saved = original.state_dict()
    else:
        resumed = (
            copy.deepcopy(original) if way == "deepcopy" else pickle.loads(pickle.dumps(original))
        )
    expected = run(original, 8, 5)
    if way == "state_dict":
        resumed = make(None)
        resumed.load_state_dict(saved)
    assert_same(run(resumed, 8, 5), expected)
    assert resumed.stats() == original.stats()


def filled(storage, sampler=prioritized, data=None, **options):
    buffer = ReplayBuffer(storage=storage, sampler=sampler, **options)
    buffer.extend(steps(4) if data is None else data)
    return buffer


def test_a_state_holds_only_filled_rows_and_loads_without_pickle():
    file = io.BytesIO()
    torch.save(filled(LazyTensorStorage(100_000), generator=seeded()).state_dict(), file)
    assert file.tell() < 30_000
    file.seek(0)
    buffer = ReplayBuffer(storage=LazyTensorStorage(100_000), sampler=prioritized)
    buffer.load_state_dict(torch.load(file, weights_only=True))
    assert_same(buffer[:], steps(4))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: filled(LazyTensorStorage(11)), "max_size=11"),
        (lambda: filled(ListStorage(10)), "Python objects"),
        (lambda: filled(LazyTensorStorage(10), RandomSampler), "priorities"),
        (lambda: filled(LazyTensorStorage(10), data=steps(2).exclude("id")), "'id'"),
        (lambda: filled(LazyTensorStorage(10), transform=torch.nn.Linear(1, 1)), "transform"),
        (lambda: torch.nn.Linear(1, 1), "not the state"),
    ],
)
@pytest.mark.parametrize(
    "storage", [lambda: LazyTensorStorage(10), lambda: TensorStorage(steps(10))]
)
def test_a_state_that_does_not_fit_changes_nothing(storage, other, message):
    buffer = filled(storage(), data=steps(7, 50))
    before = buffer.state_dict()
    with pytest.raises(ValueError, match=message):
        buffer.load_state_dict(other().state_dict())
    assert_same(buffer.state_dict(), before)


def test_damaged_priorities_change_nothing_even_in_wrapped_tensors():
    data = steps(10, 50)
    buffer, saved = (
        ReplayBuffer(TensorStorage(data), prioritized),
        filled(LazyTensorStorage(10)).state_dict(),
    )
    saved["_sampler"]["arrays"]["priorities"][0] = torch.nan
    with pytest.raises(ValueError, match="nan"):
        buffer.load_state_dict(saved)
    assert data["id"][0] == 50
    saved["_sampler"]["arrays"]["priorities"][0] = 1
    buffer.load_state_dict(saved)
    assert (len(buffer), data["id"][0]) == (4, 0)


@pytest.mark.parametrize("order", [("storage", "sampler"), ("sampler", "storage")])
def test_parts_load_alone_in_either_order(order):
    source = filled(LazyTensorStorage(10), generator=seeded())
    source.update_priority([0, 1, 2], [0.0, 9.0, 0.5])
    source.sampler.beta = 0.9
    target = ReplayBuffer(LazyTensorStorage(10), prioritized, generator=seeded())
    for part in order:
        getattr(target, part).load_state_dict(getattr(source, part).state_dict())
    assert_same(target.sample(20, True), source.sample(20, True))


def test_the_weights_of_transforms_are_saved():
    source, target = (
        filled(LazyTensorStorage(10), data=torch.ones(2, 3), transform=torch.nn.Linear(3, 1))
        for _ in range(2)
    )
    target.load_state_dict(source.state_dict())
    assert torch.equal(target[0], source[0])


def test_a_state_is_independent_of_the_records_in_a_list():
    buffer = filled(ListStorage(10), data=[{"items": torch.ones(2)}])
    saved = buffer.state_dict()
    for _ in range(2):
        buffer[0]["items"].zero_()
        buffer.load_state_dict(saved)
        assert_same(buffer[0], {"items": torch.ones(2)})


def test_a_sampler_can_be_loaded_before_it_has_a_storage():
    source, sampler = filled(LazyTensorStorage(10)), prioritized()
    source.update_priority([0, 1, 2, 3], [1.0, 2.0, 3.0, 4.0])
    sampler.load_state_dict(source.sampler.state_dict())
    assert priorities_of(ReplayBuffer(source.storage, sampler)) == [1, 2, 3, 4]


def test_arguments_that_are_assigned_later_work_or_raise():
    buffer = relive.PrioritizedReplayBuffer(1, 1, storage=relive.LazyTensorStorage(4))
    buffer.extend(torch.arange(4))
    buffer.beta, buffer.collate_fn = 0.25, lambda batch: batch + 10
    assert buffer.sampler.beta == 0.25
    draws = []
    for _ in range(2):
        buffer.generator = torch.Generator().manual_seed(3)
        draws.append(buffer.sample(20).tolist())
    assert draws[0] == draws[1]
    assert min(draws[0]) >= 10
    for name in ("pin_memory", "output_device", "consume_after_n_samples", "batch_size"):
        with pytest.raises(AttributeError, match=name):
            setattr(buffer, name, 1)


def test_a_subclass_may_use_the_names_of_arguments():
    class Mine(relive.PrioritizedReplayBuffer):
        def __init__(self):
            self.beta = self.pin_memory = "mine"
            super().__init__(1, 1)

    buffer = Mine()
    assert (buffer.beta, buffer.pin_memory, buffer.sampler.beta) == ("mine", "mine", 1)


def test_an_ensemble_follows_its_members_and_keeps_its_sampler_over_a_load():
    members = [relive.ReplayBuffer(relive.TensorStorage(torch.tensor([n]))) for n in (3, 7)]
    ensemble = relive.ReplayBufferEnsemble(*members, generator=(generator := torch.Generator()))
    sampler = ensemble.sampler
    ensemble.load_state_dict(ensemble.state_dict())
    sampler.p = [0, 1]
    before = generator.get_state()
    assert ensemble.sample(4).unique().tolist() == [7]
    assert not torch.equal(generator.get_state(), before)
    ensemble.p = [1, 0]
    assert ensemble.sample(4).unique().tolist() == [3]
    members[0].set_storage(storage := relive.TensorStorage(torch.tensor([5])))
    assert ensemble.storage[0] is storage
