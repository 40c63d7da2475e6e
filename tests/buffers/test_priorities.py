import numpy as np
import pytest
import torch
from helpers import assert_distributed, assert_same, priorities_of, seeded, steps

from relive import (
    LambdaScheduler,
    LazyTensorStorage,
    LinearScheduler,
    ListStorage,
    PrioritizedReplayBuffer,
    PrioritizedSampler,
    ReplayBuffer,
    SchedulerList,
    StepScheduler,
    TensorDictPrioritizedReplayBuffer,
    TensorDictReplayBuffer,
)


def with_priorities(values, capacity=None, alpha=1.0, beta=1.0, **options):
    capacity = capacity or len(values)
    sampler = PrioritizedSampler(capacity, alpha, beta, **options)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(capacity), sampler=sampler)
    buffer.update_priority(buffer.extend(steps(len(values))), values)
    return buffer


@pytest.mark.parametrize("count", [2, 8, 9, 64, 65, 700])
@pytest.mark.parametrize(("alpha", "beta"), [(0.0, 1.0), (0.6, 0.4), (2.0, 1.0)])
def test_draws_follow_the_masses_and_weights_undo_them(count, alpha, beta):
    priorities = 0.5 + 2 * torch.rand(count, dtype=torch.float64)
    buffer = with_priorities(priorities, count + 5, alpha, beta, eps=0.1)
    masses = (priorities + 0.1) ** alpha
    index, info = buffer.sampler.sample(buffer.storage, 100_000)
    assert_distributed(index, masses)
    expected = (masses[index] / masses.min()) ** -beta
    torch.testing.assert_close(info["priority_weight"], expected.float())


def test_short_and_long_batches_descend_the_tree_alike():
    buffer = with_priorities(10 ** np.random.default_rng(0).uniform(-6, 6, 5000))
    for seed in range(200):
        buffer.set_rng(seeded(seed))
        short = buffer.sample(7)["index"]
        buffer.set_rng(seeded(seed))
        assert torch.equal(short, buffer.sample(64)["index"][:7])


def test_draws_within_a_batch_are_independent():
    buffer = with_priorities([1.0, 3.0])
    pairs = [buffer.sample(2)["index"] @ torch.tensor([2, 1]) for _ in range(3000)]
    assert_distributed(pairs, [1, 3, 3, 9])


def test_ten_million_updates_over_twelve_decades_leave_no_drift():
    buffer = with_priorities(np.ones(1000), 1500, eps=0.0, dtype=torch.float64)
    random = np.random.default_rng(0)
    for _ in range(20_000):
        buffer.update_priority(random.integers(0, 1000, 500), 10 ** random.uniform(-6, 6, 500))
    final = np.zeros(1000)
    final[[0, 511, 999]] = [1e-6, 2e-6, 5e-6]
    for slots in np.array_split(np.arange(1000), 100):
        buffer.update_priority(slots, final[slots])
    index, info = buffer.sampler.sample(buffer.storage, 100_000)
    assert_distributed(index, final)
    np.testing.assert_allclose(info["priority_weight"], 1e-6 / final[index], rtol=1e-14)


def test_the_least_mass_follows_single_updates():
    buffer = with_priorities(np.full(600, 4.0), eps=0.0)
    for slot, priority, weight in [
        (77, 1.0, 0.25),
        (500, 2.0, 0.25),
        (77, 4.0, 0.5),
        (500, 0.0, 1.0),
    ]:
        buffer.update_priority(slot, priority)
        assert buffer.sample(50)["priority_weight"].median() == weight


def test_only_zero_priorities_cannot_be_sampled():
    with pytest.raises(RuntimeError, match="zero priority"):
        with_priorities([0.0, 0.0], eps=0.0).sample(1)


@pytest.mark.parametrize(
    ("index", "priority", "error", "message"),
    [
        ([0, 1], [5, torch.nan], ValueError, "finite.*nan"),
        ([0, 1], [5, torch.inf], ValueError, "finite.*inf"),
        ([0, 1], [5, -1], ValueError, "negative.*-1"),
        ([0, 1], [5, 1e200], ValueError, "overflows"),
        ([0, 3], [5, 5], IndexError, "index 3 .* 3 stored"),
        ([0, 1], [5, 5, 5], ValueError, r"\[2\] records"),
        ([0.5], [5], TypeError, "integers"),
    ],
)
def test_a_refused_update_changes_nothing(index, priority, error, message):
    buffer = with_priorities([1.0, 2.0, 3.0], 10, alpha=2.0)
    before = buffer.state_dict()
    with pytest.raises(error, match=message):
        buffer.update_priority(index, priority)
    assert_same(buffer.state_dict(), before)


def test_scalars_broadcast_minus_one_is_skipped_and_the_last_duplicate_wins():
    buffer = with_priorities([1.0, 1.0, 1.0])
    buffer.update_priority([0, 1], 2)
    buffer.update_priority([1, -1, 1], torch.tensor([[7.0], [9.0], [3.0]], requires_grad=True))
    assert priorities_of(buffer) == [2, 3, 1]


@pytest.mark.parametrize(("within", "expected"), [(False, [9, 2, 3, 9]), (True, [4, 2, 3, 4])])
def test_the_priority_of_new_records(within, expected):
    buffer = with_priorities([9.0, 2.0, 3.0], 4, max_priority_within_buffer=within)
    buffer.update_priority(0, 4.0)
    buffer.add(steps(1)[0])
    buffer.update_priority(0, 8.0)
    buffer.add(steps(1)[0])
    assert priorities_of(buffer) == expected
    buffer.mark_update(1)
    assert priorities_of(buffer)[1] == expected[0]
    buffer.empty()
    buffer.extend(steps(2))
    assert priorities_of(buffer) == [1, 1]


@pytest.mark.parametrize(
    ("reduction", "expected"), [("max", 6), ("min", 1), ("mean", 3), ("median", 2), ("sum", 9)]
)
def test_written_and_updated_errors_are_reduced(any_storage, reduction, expected):
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=any_storage(5), reduction=reduction)
    errors = torch.tensor([1.0, 2.0, 6.0]).expand(2, 3)
    buffer.extend(steps(2).set("td_error", errors))
    buffer.add(steps(2).set("td_error", errors * 2)[0])
    assert priorities_of(buffer) == [expected, expected, 2 * expected]
    buffer.update_tensordict_priority(buffer[[2, 0]].set("td_error", errors * 3))
    assert priorities_of(buffer) == [3 * expected, expected, 3 * expected]


def test_a_bad_written_priority_refuses_the_whole_write():
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(5))
    data = steps(2).set("td_error", torch.tensor([1.0, torch.nan]))
    with pytest.raises(ValueError, match=r"td_error.*nan"):
        buffer.extend(data)
    assert len(buffer) == 0
    buffer.extend(data, update_priority=False)
    assert priorities_of(buffer) == [1, 1]


def test_a_late_priority_skips_the_record_that_took_the_slot():
    buffer = with_priorities([1.0, 1.0])
    batch = buffer.sample(50).set("td_error", torch.full((50,), 0.5))
    buffer.add(steps(1)[0])
    buffer.update_tensordict_priority(batch)
    assert priorities_of(buffer) == [1, 0.5]
    buffer.update_tensordict_priority(batch.exclude("td_error"))
    assert priorities_of(buffer) == [1, 1]


def test_records_that_are_whole_trajectories():
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=LazyTensorStorage(5), reduction="sum")
    buffer.extend(steps(6).reshape(2, 3))
    batch = buffer.sample(30)
    assert batch["index"].shape == batch["priority_weight"].shape == (30, 3)
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"].float()))
    assert priorities_of(buffer) == [3, 12]


def test_alpha_and_beta_apply_to_stored_records():
    buffer = with_priorities([1.0, 4.0], eps=0.0)
    buffer.sampler.alpha, buffer.sampler.beta = 0.5, 2.0
    batch = buffer.sample(5000)
    assert_distributed(batch["index"], [1, 2])
    assert set(batch["priority_weight"].tolist()) == {1, 0.25}
    for name in ("alpha", "beta"):
        with pytest.raises(ValueError, match=name):
            setattr(buffer.sampler, name, -1)


def test_a_second_buffer_on_the_storage_keeps_its_own_priorities():
    first = with_priorities([1.0, 5.0], 4)
    second = TensorDictPrioritizedReplayBuffer(1, 1, storage=first.storage)
    second.add(steps(1)[0])
    assert (priorities_of(first), priorities_of(second)) == ([1, 5, 5], [1, 1, 1])


def test_priorities_set_before_there_is_a_storage_apply():
    sampler, storage = PrioritizedSampler(10, 1, 1, eps=0.0), LazyTensorStorage(10)
    sampler.update_priority([0, 1], [0.0, 3.0])
    with pytest.raises(IndexError, match="max_capacity"):
        sampler.update_priority(10, 1.0)
    storage.set(range(3), torch.arange(3))
    assert_distributed(sampler.sample(storage, 2000)[0], [0, 1, 1])


def test_priorities_grow_with_an_unbounded_list():
    buffer = PrioritizedReplayBuffer(1, 1, 0.0, storage=ListStorage())
    buffer.update_priority(buffer.extend([0, 1]), [0.0, 1.0])
    buffer.update_priority(buffer.extend(list(range(2, 5000)))[:-1], 0.0)
    assert set(buffer.sample(100).tolist()) == {1, 4999}


def test_one_sampler_cannot_serve_two_storages():
    first = with_priorities([1.0])
    ReplayBuffer(sampler=first.sampler)
    with pytest.raises(RuntimeError, match="another storage"):
        first.sample(1)
    with pytest.raises(RuntimeError, match="another storage"):
        first.update_priority(0, 1.0)


def test_a_sampler_without_priorities_warns():
    with pytest.warns(UserWarning, match="no priorities"):
        ReplayBuffer().update_priority(0, 1.0)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda b: LinearScheduler(b, "beta", 0.0, 2), [0.5, 0, 0, 0]),
        (lambda b: LambdaScheduler(b, "beta", lambda n: 1 / n, min_value=0.4), [1, 0.5, 0.4, 0.4]),
        (lambda b: StepScheduler(b.sampler, "beta", 0.5, 2), [1, 0.5, 0.5, 0.25]),
        (lambda b: StepScheduler(b, "beta", 1, mode="additive", max_value=3), [2, 3, 3, 3]),
    ],
)
def test_schedulers_and_their_saved_state(make, expected):
    buffer, seen = with_priorities([1.0]), []
    scheduler = SchedulerList([make(buffer)])
    for _ in expected:
        scheduler.step()
        seen.append(buffer.sampler.beta)
        saved, scheduler = scheduler.state_dict(), SchedulerList([make(buffer)])
        scheduler.load_state_dict(saved)
    assert seen == expected


def test_a_scheduler_needs_the_attribute():
    with pytest.raises(ValueError, match=r"RandomSampler.*beta"):
        LinearScheduler(ReplayBuffer(), "beta", 1.0, 10)


def test_records_that_are_trajectories_of_different_lengths():
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, storage=ListStorage(5), reduction="sum")
    buffer.extend([steps(2), steps(4)])
    batch = buffer.sample(30)
    for record in batch.tensordicts:
        assert record["index"].tolist() == [len(record) // 4] * len(record)
        record["td_error"] = record["id"].float()
    buffer.update_tensordict_priority(batch)
    assert priorities_of(buffer) == [1, 6]
