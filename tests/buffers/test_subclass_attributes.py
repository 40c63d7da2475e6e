"""What programs and subclasses assign to buffers and their parts."""

import copy
import gc
import itertools
import pickle
import weakref

import pytest
import torch
from helpers import episodes, seeded

import relive
from relive import LazyTensorStorage, TensorDictReplayBuffer


def filled(kind=TensorDictReplayBuffer, **options):
    buffer = kind(storage=LazyTensorStorage(20), batch_size=4, **options)
    buffer.extend(episodes(4, 4, 4))
    return buffer


def ids(buffer):
    return [buffer.sample()["id"].tolist() for _ in range(4)]


@pytest.mark.parametrize(
    "name", ["_storage", "_sampler", "_writer", "_transform", "_collate_fn", "_rng", "_batch_size"]
)
def test_a_private_name_may_be_set_before_the_constructor(name):
    class Early(TensorDictReplayBuffer):
        def __init__(self, **options):
            setattr(self, name, "early")
            assert getattr(self, name) == "early"
            super().__init__(**options)

    buffer = filled(Early)
    assert getattr(buffer, name) != "early" and len(buffer.sample()) == 4


@pytest.mark.parametrize("name", ["_backend", "_preset", "_pipeline", "_store", "_source"])
def test_everyday_names_are_left_to_subclasses(name):
    buffer = filled(type("Own", (TensorDictReplayBuffer,), {}))
    setattr(buffer, name, "mine")
    assert (len(buffer.sample()), buffer.priority_key) == (4, "td_error")


@pytest.mark.parametrize("prefetch", [0, 2])
def test_the_transform_and_collate_fn_are_assigned_under_their_private_names(prefetch):
    buffer = filled(type("Own", (TensorDictReplayBuffer,), {}), prefetch=prefetch)
    twin = copy.copy(buffer)
    buffer.sample()
    buffer._collate_fn = lambda batch: batch["id"]
    buffer._transform = relive.Compose(torch.zeros_like)
    assert buffer.sample().tolist() == [0] * 4
    assert not twin.transform


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"sampler": relive.RandomSampler()},
        lambda: {"sampler": relive.SliceSampler(slice_len=2)},
        lambda: {"sampler": relive.PrioritizedSampler(20, 1, 1)},
    ],
)
def test_a_sampler_draws_from_the_generator_that_it_is_assigned(make):
    buffer = filled(generator=seeded(), **make())
    ids(buffer)
    buffer.sampler._rng = torch.Generator().manual_seed(7)
    assert ids(buffer) == ids(filled(generator=torch.Generator().manual_seed(7), **make()))
    buffer.set_rng(seeded())
    assert ids(buffer) == ids(filled(generator=seeded(), **make()))


def test_a_unit_draws_from_the_generator_that_it_is_assigned():
    buffer = filled(sample_unit=relive.SubgoalTriplet())
    buffer.sample_unit._rng = generator = seeded()
    buffer.sample()
    assert not generator.get_state().equal(seeded().get_state())


def test_a_setting_may_be_a_property_or_a_class_attribute():
    class Growing(relive.SliceSampler):
        steps = 2
        slice_len = property(lambda self: self.steps, lambda self, value: None)

    buffer = filled(sampler=Growing(slice_len=2))
    ids(buffer)
    buffer.sampler.steps = 4
    assert all(batch == [*range(batch[0], batch[0] + 4)] for batch in ids(buffer))

    buffer = filled(sample_unit=type("Own", (relive.NStep,), {"gamma": 0.9})(2, 0.5))
    ids(buffer)
    buffer.sample_unit.gamma = 1.0
    assert buffer.sample()["gamma"].tolist() == [1] * 4


def test_a_buffers_setting_may_be_set_and_read_before_the_constructor():
    class Limited(relive.RateLimitedReplayBuffer):
        def __init__(self):
            self.min_size = 3
            super().__init__(samples_per_insert=1, min_size=self.min_size)

    class Relabelled(relive.HERReplayBuffer):
        def __init__(self):
            self.her_ratio = 0.5
            super().__init__(print, her_ratio=self.her_ratio)

    assert (Limited().min_size, Relabelled().her_ratio) == (3, 0.5)


def test_priority_key_may_be_a_class_attribute():
    own = type("Own", (TensorDictReplayBuffer,), {"priority_key": "td_error"})
    assert "index" in filled(own).sample()


class Logged(TensorDictReplayBuffer):
    def __getstate__(self):
        attributes = super().__getstate__()
        del attributes["log"]
        return attributes

    def __setstate__(self, attributes):
        super().__setstate__(attributes)
        self.log = "reopened"


@pytest.mark.parametrize("twin_of", [copy.copy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_subclass_extends_pickling(twin_of):
    buffer = filled(Logged)
    buffer.log = "open"
    twin = twin_of(buffer)
    assert (buffer.log, twin.log, len(twin.sample())) == ("open", "reopened", 4)


@pytest.mark.parametrize(
    "make",
    [
        dict,
        lambda: {"sampler": relive.PrioritizedSliceSampler(20, 1, 1, slice_len=2)},
        lambda: {"sample_unit": relive.NStep(2, 0.5)},
        lambda: {"writer": relive.TensorDictMaxValueWriter("id")},
        lambda: {"kind": relive.RateLimitedReplayBuffer, "samples_per_insert": 9},
    ],
)
def test_a_dropped_buffer_is_freed_without_the_collector(make):
    gc.disable()
    try:
        buffer = filled(**make())
        ids(buffer)
        storage = weakref.ref(buffer.storage)
        del buffer
        assert storage() is None
    finally:
        gc.enable()


def test_a_buffer_with_loaded_batches_is_freed_without_the_collector():
    saved, buffer = filled(prefetch=2), filled(prefetch=2)
    saved.sample()
    buffer.load_state_dict(saved.state_dict())
    storage = weakref.ref(buffer.storage)
    gc.collect()
    del buffer
    assert storage() is None


def test_public_members_may_be_redefined_over_the_private_names():
    class Own(TensorDictReplayBuffer):
        sampler = property(lambda self: self._sampler)

        def set_sampler(self, sampler):
            self._sampler = sampler

    buffer = filled(Own)
    buffer.set_sampler(sampler := relive.SamplerWithoutReplacement(shuffle=False))
    assert buffer.sampler is sampler and ids(buffer)[0] == [0, 1, 2, 3]


def test_stats_and_shutdown_call_overridden_methods():
    calls = []
    members = {"__len__": lambda self: 7, "synchronize": lambda self: calls.append(1)}
    buffer = filled(type("Own", (TensorDictReplayBuffer,), members))
    buffer.shutdown()
    buffer.shutdown()
    assert (buffer.stats()["size"], calls) == (7, [1])


@pytest.mark.parametrize("after", [1, 5])
def test_setting_ran_out_ends_an_iteration_at_the_next_batch(after):
    buffer = filled()
    for count, _ in enumerate(itertools.islice(buffer, 20), 1):
        buffer.sampler.ran_out = count >= after
    assert count == after + 1


def test_a_shallow_copy_prefetches_for_itself():
    buffer = filled(prefetch=2)
    buffer.sample()
    twin = copy.copy(buffer)
    twin.collate_fn = lambda batch: batch.set("twin", batch["id"])
    assert all("twin" in twin.sample() and "twin" not in buffer.sample() for _ in range(4))
