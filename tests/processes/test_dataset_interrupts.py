"""An exception at any point of a dataset's iteration reaches the caller, and ends no pass."""

import itertools

import pytest
from helpers import assert_whole, steps
from interrupting import sweep

import relive


def filled(**options):
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(6), **options)
    buffer.extend(steps(6))
    return buffer


@pytest.mark.parametrize("options", [{}, {"wait": True, "timeout": 60}])
def test_a_pass_over_a_buffer(options):
    def make():
        buffer = filled(batch_size=2, sampler=relive.SamplerWithoutReplacement())
        return iter(buffer.as_dataset(**options))

    def check(batches):
        rest = list(itertools.islice(batches, 4))
        ids = [number for batch in rest for number in batch["id"].tolist()]
        assert len(ids) == len(set(ids)) in (4, 6)  # the batch that was being made may be lost
        for batch in rest:
            assert_whole(batch)

    sweep(make, next, check)


def test_making_and_reading_a_dataset_of_a_storage():
    def check(buffer):
        buffer.add(steps(1, 6)[0])
        batch = buffer.storage.as_dataset().__getitems__(range(6))
        assert batch["id"].tolist() == [6, 1, 2, 3, 4, 5]
        assert_whole(batch)

    sweep(filled, lambda buffer: buffer.storage.as_dataset().__getitems__([4, 1]), check)
