"""An exception at any line of a remote call, with a stand-in for Ray."""

from functools import partial

import pytest
import torch
from interrupting import sweep
from ray_stand_in import StandIn

import relive


@pytest.fixture(autouse=True)
def ray(monkeypatch):
    return StandIn().install(monkeypatch)


def remote(first=0, **options):
    buffer = relive.RayReplayBuffer(storage=partial(relive.LazyTensorStorage, 9), **options)
    buffer.extend(torch.arange(first, first + 4))
    return buffer


ACTS = {
    "extend": lambda buffer, _: buffer.extend(torch.arange(4, 8)),
    "edit": lambda buffer, _: buffer.__setitem__(slice(None), torch.arange(10, 14)),
    "empty": lambda buffer, _: buffer.empty(),
    "load": lambda buffer, state: buffer.load_state_dict(state),
    "state_dict": lambda buffer, _: buffer.state_dict(),
    "sample": lambda buffer, _: buffer.sample(2, wait=True, timeout=60),
    "wait": lambda buffer, _: buffer.wait_until_sampleable(2, timeout=60),
    "is_alive": lambda buffer, _: buffer.is_alive,
    "set": lambda buffer, _: setattr(buffer, "dim_extend", 0),
}


@pytest.mark.parametrize("name", ACTS)
def test_a_call_reaches_all_shards_or_none(name):
    make = partial(remote, num_shards=2, prefetch=2)
    state, after = make(20).state_dict(), make()
    ACTS[name](after, state)

    def records(buffer):
        return sorted(buffer[:].tolist()) if len(buffer) else []

    def check(buffer):
        buffer.synchronize()
        assert (held := records(buffer)) in ([0, 1, 2, 3], records(after))
        buffer.add(torch.tensor(99))
        assert set(buffer.sample(3).tolist()) <= {*held, 99}

    sweep(make, lambda buffer: ACTS[name](buffer, state), check, sample=8)


@pytest.mark.parametrize("earlier", [0, 1, 2])
def test_an_interrupted_sample_costs_an_epoch_at_most_its_own_batch(earlier):
    def make():
        sampler = partial(relive.SamplerWithoutReplacement, shuffle=False)
        buffer = remote(sampler=sampler, batch_size=1, prefetch=2)
        for _ in range(earlier):
            buffer.sample()
        return buffer

    def check(buffer):
        assert torch.cat(list(buffer)).tolist() in ([*range(earlier, 4)], [*range(earlier + 1, 4)])

    sweep(make, lambda buffer: buffer.sample(), check, sample=8)


@pytest.mark.parametrize("name", ["extend", "flush"])
def test_a_pipelined_write_is_queued_or_not_and_the_writer_goes_on(name):
    def make():
        writer = (buffer := remote(num_shards=2)).pipelined(1)
        writer.extend(torch.tensor([4, 5]))
        return buffer, writer

    def act(made):
        return made[1].extend(torch.tensor([6, 7])) if name == "extend" else made[1].flush()

    def check(made):
        buffer, writer = made
        writer.add(torch.tensor(99))
        writer.flush()
        assert sorted(buffer[:].tolist()) in ([*range(6), 99], [*range(8), 99])

    sweep(make, act, check, sample=8)


def test_an_interrupted_flush_does_not_hide_a_failed_write():
    def make():
        writer = remote().pipelined()
        writer.extend(torch.zeros(2, 3))
        writer._tasks[0].wait_for(60)
        return writer, []

    def act(made):
        try:
            made[0].flush()
        except BaseException as error:
            made[1].append(error)
            if not isinstance(error, ValueError):
                raise

    def check(made):
        if not any(isinstance(error, ValueError) for error in (*made[1], made[1][0].__context__)):
            with pytest.raises(ValueError, match="shape"):
                made[0].flush()

    sweep(make, act, check, sample=24)
