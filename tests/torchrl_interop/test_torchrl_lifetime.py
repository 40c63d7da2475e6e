"""Synchronizing, waiting and shutting down, with TorchRL as the reference where it has one."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from tensordict import TensorDict
from torchrl import data

import relive

both = pytest.mark.parametrize("library", [data, relive], ids=["torchrl", "relive"])


def prefetching(library=relive, **options):
    sampler = library.SamplerWithoutReplacement(shuffle=False)
    buffer = library.ReplayBuffer(
        storage=library.LazyTensorStorage(10), sampler=sampler, batch_size=2, prefetch=2, **options
    )
    buffer.extend(torch.arange(8))
    return buffer


def fail_after_first(batch):
    if batch[0]:
        raise ZeroDivisionError
    return batch


@both
def test_a_buffer_runs_until_shutdown_and_then_only_refuses_to_sample(library):
    buffer = prefetching(library)
    assert buffer.start() is buffer.client() is buffer
    assert (buffer.is_alive, buffer.service_backend) == (True, "direct")
    buffer.sample()
    buffer.synchronize()
    assert buffer.stats()["prefetch_queue_size"] == 2
    assert buffer.sample().tolist() == [2, 3]
    buffer.shutdown()
    buffer.shutdown()
    assert not buffer.is_alive
    for refused in (buffer.sample, buffer.start):
        with pytest.raises(RuntimeError, match="shut down"):
            refused()
    assert buffer.add(torch.tensor(8)) == 8


def test_a_background_error_is_raised_and_shutdown_still_ends_the_threads():
    others = set(threading.enumerate())
    buffer = prefetching(transform=fail_after_first)
    buffer.sample()
    assert set(threading.enumerate()) - others
    for call in (buffer.synchronize, buffer.shutdown):
        with pytest.raises(ZeroDivisionError):
            call()
    buffer.shutdown()
    assert not set(threading.enumerate()) - others


def test_shutdown_times_out_and_a_later_checkpoint_keeps_the_prefetched_batches():
    release = threading.Event()
    buffer = prefetching(collate_fn=lambda batch: (batch[0] and release.wait(10), batch)[1])
    buffer.sample()
    with pytest.raises(TimeoutError, match="prefetched batch"):
        buffer.shutdown(timeout=0.01)
    release.set()
    buffer.shutdown()
    fresh = prefetching()
    fresh.load_state_dict(buffer.state_dict())
    assert torch.cat(list(fresh)).tolist() == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("wrap", [lambda buffer: buffer, relive.ReplayBufferEnsemble])
def test_waits_end_with_records_a_timeout_or_a_shutdown(wrap):
    member = relive.ReplayBuffer(storage=relive.LazyTensorStorage(4))
    buffer = wrap(member)
    with pytest.raises(TimeoutError, match="waiting for"):
        buffer.sample(1, wait=True, timeout=0.01)
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(buffer.sample, 1, wait=True, timeout=10)
        member.add(torch.tensor(7))
        assert batch.result().item() == 7
        member.empty()
        batch = pool.submit(buffer.sample, 1, wait=True, timeout=10)
        buffer.shutdown()
        with pytest.raises(RuntimeError, match="shut down"):
            batch.result()
    member.add(torch.tensor(7))
    member.set_sampler(relive.RandomSampler())
    assert not (buffer.is_alive or buffer.can_sample(1) or buffer.wait_until_sampleable(1))
    with pytest.raises(RuntimeError, match="shut down"):
        buffer.sample(1)


@pytest.mark.parametrize("name", ["PrioritizedReplayBuffer", "TensorDictPrioritizedReplayBuffer"])
def test_the_prioritized_sampler_is_the_sampler(name):
    buffer = getattr(relive, name)(alpha=1, beta=1)
    assert buffer.prioritized_sampler is buffer.sampler


@pytest.mark.parametrize("option", [{"eps": 1}, {"dtype": torch.half}])
def test_options_that_a_given_sampler_would_overrule_are_refused(option):
    with pytest.raises(ValueError, match="with a sampler"):
        relive.PrioritizedReplayBuffer(1, 1, sampler=relive.PrioritizedSampler(9, 1, 1), **option)


@pytest.mark.parametrize(
    ("library", "storage"),
    [
        (data, data.LazyTensorStorage),
        (relive, relive.LazyTensorStorage),
        (relive, relive.ListStorage),
    ],
)
def test_end_streams_takes_its_keys(library, storage):
    members = []
    for end, dead in [(False, False), (False, True), (True, False)]:
        member = library.TensorDictReplayBuffer(
            storage=storage(4),
            sampler=library.SliceSampler(slice_len=1, end_key="end"),
            writer=library.TensorDictRoundRobinWriter(track_generations=True),
        )
        flags = {"end": end, "dead": dead, "cut": False}
        member.extend(TensorDict({k: torch.tensor([[v]]) for k, v in flags.items()}, [1]))
        members.append(member)
    ensemble = library.ReplayBufferEnsemble(*members)
    with pytest.raises((KeyError, ValueError, RuntimeError)):
        ensemble.end_streams(end_key="typo")
    ensemble.end_streams(end_key="end", terminated_key="dead", truncated_key="cut")
    assert [member[:]["end"].item() for member in members] == [True, True, True]
    assert [member[:]["cut"].item() for member in members] == [True, False, False]


@pytest.mark.parametrize(("update", "drawn"), [(None, {1}), (False, {0, 1})])
def test_a_routed_write_can_leave_priorities_alone(update, drawn):
    member = relive.TensorDictPrioritizedReplayBuffer(1, 1, storage=relive.LazyTensorStorage(4))
    records = TensorDict({"td_error": torch.tensor([[0.0, 1e6]])}, [1, 2])
    relive.ReplayBufferEnsemble(member, routing_dim=0).extend(records, update_priority=update)
    assert set(member.sample(100)["index"].tolist()) == drawn
