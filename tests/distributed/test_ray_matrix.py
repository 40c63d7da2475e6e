"""On Ray too, every kind of field gives the batches of a plain storage."""

from functools import partial

import pytest
from cells import KINDS, SAMPLERS, SIZE, STORAGES, UNITS, batches, refusal, write
from helpers import assert_same, seeded
from ray_cluster import on_the_cluster

import relive

pytestmark = on_the_cluster

ENCODED = partial(relive.LazyTensorStorage, SIZE, fields=KINDS, share_next=True)
SHARDABLE = ("random", "prioritized", "slices", "prioritized slices")


@pytest.mark.parametrize(("unit", "shards"), [*((unit, 1) for unit in UNITS), ("window", 2)])
def test_every_sampler(unit, shards, subtests):
    with relive.RayReplayBuffer(
        replay_buffer_cls=relive.TensorDictReplayBuffer,
        storage=STORAGES["tensors"],
        sample_unit=UNITS[unit],
        batch_size=4,
        num_shards=shards,
    ) as buffer:
        for sampler in SAMPLERS if shards == 1 else SHARDABLE:
            if refusal(sampler, unit):
                continue
            with subtests.test(sampler=sampler):
                served = []
                for storage in (STORAGES["tensors"], ENCODED):
                    buffer.set_storage(storage)
                    buffer.set_sampler(SAMPLERS[sampler])
                    buffer.set_rng(seeded())
                    write(buffer)
                    served.append(batches(buffer))
                assert_same(*served)
