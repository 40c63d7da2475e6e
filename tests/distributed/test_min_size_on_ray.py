"""`min_size` counts the records of all shards, and costs nothing once it is reached."""

from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import pytest
import torch
from on_shards import calls_since, ray, rows, sharded, until, waiters  # noqa: F401

import relive

PRIORITIZED = {"kind": relive.TensorDictPrioritizedReplayBuffer, "alpha": 0.6, "beta": 0.4}
each_count = pytest.mark.parametrize("shards", [1, 3])
each_kind = pytest.mark.parametrize("options", [{}, PRIORITIZED, PRIORITIZED | {"prefetch": 2}])


@each_count
@each_kind
def test_a_learner_sleeps_until_the_shards_together_hold_enough(shards, options):
    buffer = sharded(shards, batch_size=4, min_size=12, **options)
    buffer.extend(rows(11))
    assert all(len(shard) for shard in buffer.shards)
    assert not buffer.can_sample() and not buffer.wait_until_sampleable(timeout=0)
    with pytest.raises(RuntimeError, match=r"wait=True .* hold 12 records; it has 11"):
        buffer.sample()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(buffer.client().sample, wait=True, timeout=60)
        until(lambda: all(waiters(buffer)))
        assert not wait([waiting], 0.05).done
        buffer.extend(rows(1, 11))
        assert len(waiting.result(5)) == 4
    assert buffer.can_sample() and len(buffer.sample()) == 4
    buffer.empty()
    buffer.extend(rows(5))
    with pytest.raises(TimeoutError, match="hold 12 records; it has 5"):
        buffer.sample(wait=True, timeout=0.05)


def test_a_learner_notices_that_another_handle_emptied_the_buffer():
    buffer = sharded(3, batch_size=4, min_size=12)
    buffer.extend(rows(12))
    (learner := buffer.client()).sample()
    buffer.empty()
    buffer.extend(rows(9))
    served = buffer.stats()["samples_returned"]
    with pytest.raises(RuntimeError, match="it has 9"):
        learner.sample()
    assert buffer.stats()["samples_returned"] == served


def test_past_the_minimum_a_sample_is_one_request_to_each_shard():
    buffer = sharded(3, batch_size=4, min_size=12, eps=0.0, **PRIORITIZED)
    index = buffer.extend(rows(12))
    buffer.sample()
    calls_since(buffer)
    buffer.sample()
    assert calls_since(buffer) == [["draw"]] * 3
    assert "sample_budget" not in buffer.stats()
    buffer.update_priority(index, 0.0)
    with pytest.raises(RuntimeError, match="no shard has"):  # so the minimum is not blamed
        buffer.sample()


@each_count
def test_assigning_it_reaches_every_handle(shards):
    buffer = sharded(shards, batch_size=4)
    other = buffer.client()
    buffer.extend(rows(6))
    assert other.min_size is None and other.can_sample()
    buffer.min_size = 7
    assert other.min_size == 7 and not other.can_sample()
    with pytest.raises(ValueError, match="min_size=65"):
        buffer.min_size = 65
    assert [shard.min_size for shard in buffer.shards] == [7] * shards
    buffer.min_size = None
    assert len(other.sample()) == 4


def test_it_outlasts_a_restart(tmp_path):
    storage = partial(relive.LazyMemmapStorage, 64, scratch_dir=tmp_path)
    buffer = sharded(2, storage=storage, batch_size=4, min_size=8)
    buffer.extend(rows(7))
    for actor in buffer._actors:
        actor.restart()
    assert not buffer.can_sample()
    buffer.extend(rows(1, 7))
    assert torch.is_tensor(buffer.sample()["index"])


def test_a_learner_goes_on_when_another_handle_removes_it():
    buffer = sharded(2, batch_size=4, min_size=8)
    buffer.extend(rows(8))
    (learner := buffer.client()).sample()
    buffer.min_size = None
    assert len(learner.storage) == 8  # whose replies bring statuses from under the new setting
    assert len(learner.sample()) == 4
