import collections

import pytest
import torch
from helpers import assert_distributed, start_process
from hypothesis import given
from hypothesis import strategies as st

from relive import (
    ConsumingSampler,
    LazyTensorStorage,
    ListStorage,
    ReplayBuffer,
    RoundRobinWriter,
    SamplerWithoutReplacement,
    Sequence,
)


@given(
    st.sampled_from([LazyTensorStorage, ListStorage]),
    st.integers(1, 12),
    st.integers(1, 3),
    st.lists(
        st.tuples(
            st.sampled_from(["add", "extend", "sample", "sample", "reload"]), st.integers(1, 15)
        ),
        max_size=25,
    ),
)
def test_against_a_model(kind, capacity, most, operations):
    buffer, slots, made = ReplayBuffer(kind(capacity), consume_after_n_samples=most), {}, 0
    uses = collections.Counter()
    for operation, count in operations:
        left = {record for record in slots.values() if uses[record] < most}
        assert (len(buffer), buffer.can_sample(1)) == (len(left), bool(left))
        if operation == "sample" and left:
            served = buffer.sample(count).tolist()
            assert len(set(served) & left) == len(served) == min(count, len(left))
            uses.update(served)
        elif operation == "reload":
            buffer.load_state_dict(buffer.state_dict())
        elif operation != "sample":
            records = list(range(made, made + (1 if operation == "add" else count)))
            free = sorted(slot for slot, record in slots.items() if record not in left)
            index = (
                [buffer.add(records[0])] if operation == "add" else buffer.extend(records).tolist()
            )
            oldest = sorted((slot for slot in slots if slots[slot] in left), key=slots.get)
            order = [*free, *range(len(slots), capacity), *oldest]
            assert index == (order * len(index))[: len(index)]
            assert len(set(index)) == min(len(index), capacity)
            slots.update(zip(index, records, strict=True))
            made += len(records)
            assert (buffer[:].tolist(), buffer.write_count) == (
                [r for _, r in sorted(slots.items())],
                made,
            )


def test_every_write_to_a_slot_is_a_generation():
    writer = RoundRobinWriter(track_generations=True)
    buffer = ReplayBuffer(LazyTensorStorage(3), writer=writer, consume_after_n_samples=1)
    assert buffer.extend(torch.arange(4)).tolist() == [0, 1, 2, 0]
    assert writer.generations_of(torch.arange(3)).tolist() == [1, 0, 0]


def test_each_record_that_is_left_is_equally_likely():
    buffer = ReplayBuffer(LazyTensorStorage(5), ConsumingSampler(10**6))
    buffer.extend(torch.arange(5))
    assert_distributed(torch.cat([buffer.sample(3) for _ in range(2000)]), [1] * 5)


def test_processes_consume_each_record_once():
    buffer = ReplayBuffer(LazyTensorStorage(400), consume_after_n_samples=1, shared=True)
    served = ReplayBuffer(LazyTensorStorage(1000), shared=True)

    def consume():
        while True:
            served.extend(buffer.sample(7, wait=True)[:, 0])

    consumers = [start_process(consume) for _ in range(2)]
    try:
        for first in range(0, 400, 20):
            buffer.extend(torch.arange(first, first + 20)[:, None].expand(20, 30_000))
        while served.write_count < 400:
            assert all(consumer.is_alive() for consumer in consumers)
    finally:
        for consumer in consumers:
            consumer.kill()
    assert sorted(served[:].tolist()) == list(range(400))


@pytest.mark.parametrize(
    "options",
    [
        {"prefetch": 1},
        {"sample_unit": Sequence(2)},
        {"storage": LazyTensorStorage(4, ndim=2)},
        {"sampler": SamplerWithoutReplacement},
    ],
)
def test_what_cannot_consume_is_refused(options):
    with pytest.raises(ValueError, match="consum"):
        ReplayBuffer(consume_after_n_samples=1, **options)
