"""One shard: the same buffer, elsewhere."""

import collections
import pickle
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import pytest
import ray
import torch
from helpers import assert_same, assert_whole, episodes, seeded, steps
from ray_cluster import on_the_cluster
from tensordict import LazyStackedTensorDict, MemoryMappedTensor, TensorDict, tensorclass

import relive
from relive import RayReplayBuffer

pytestmark = on_the_cluster

Pair = collections.namedtuple("Pair", "left right")


@tensorclass
class Step:
    value: torch.Tensor


def parts():
    return {
        "storage": partial(relive.LazyTensorStorage, 40),
        "sampler": partial(relive.PrioritizedSampler, 40, 0.5, 0.5),
        "writer": partial(relive.TensorDictRoundRobinWriter, track_generations=True),
    }


@pytest.fixture(scope="module")
def running(cluster):
    with relive.TensorDictReplayBuffer(batch_size=4, service_backend="ray", **parts()) as buffer:
        yield buffer


@pytest.fixture
def remote(running):
    """An actor takes seconds to start, so the tests share one and give it new parts."""
    running.set_writer(parts()["writer"])
    running.set_sampler(relive.RandomSampler)
    running.set_storage(parts()["storage"])
    running.set_sampler(parts()["sampler"])
    running.empty()
    return running.client()


def test_it_has_the_whole_surface_of_a_buffer():
    inherited = {name for name in dir(relive.ReplayBuffer) if not name.startswith("_")}
    assert inherited - vars(RayReplayBuffer).keys() == {  # which are made of the others
        *("dump", "dumps", "load", "loads", "save", "next", "set_", "submit_update_if_present"),
        *("read_all_in_order", "write_all", "as_remote", "as_dataset"),
        *("requires_shared_state", "start"),
    } | {  # or only call the backend
        *("batch_size", "prefetch", "dim_extend", "write_count", "can_sample"),
        *("query", "export", "share", "shared", "is_alive", "synchronize"),
        *("state_dict", "load_state_dict", "register_save_hook", "register_load_hook"),
    }


def local_stats(buffer):
    return {k: v for k, v in buffer.stats().items() if k not in ("shards", "writers", "readers")}


def program(buffer):
    buffer.set_rng(seeded())
    seen = [buffer.add(steps(1)[0]), buffer.extend(steps(9, 1)), len(buffer), buffer.batch_size]
    batch, info = buffer.sample(return_info=True)
    buffer.update_tensordict_priority(batch.set("td_error", batch["id"] / 2))
    buffer.update_priority([0, 1], [5.0, 6.0])
    buffer.mark_update(2)
    buffer.sampler.beta = 1.0
    handles = {"index": info["index"], "generation": info["index_generation"]}
    result = buffer.submit_update_if_present(**handles, patch={"id": batch["id"] + 50}).result()
    buffer[3] = steps(1, 77)[0]
    assert buffer.set_at_("id", torch.tensor([1, 2]), [4, 5]) is buffer
    assert (
        buffer.set_("observation", torch.ones(10, 5)).update_({"pixels": steps(10, 5)["pixels"]})
        is buffer
    )
    buffer.write_all(steps(2, 30))
    seen += [
        batch,
        info,
        result.updated,
        buffer.next(),
        next(iter(buffer)),
        buffer[2],
        buffer["id"].clone(),
    ]
    seen += [
        buffer.read_all_in_order().clone(),
        local_stats(buffer),
        buffer.write_count,
        buffer.dim_extend,
    ]
    seen += [buffer.sampler.beta, len(buffer.storage), buffer.writer.generations_of([0, 20])]
    buffer.empty()
    return [*seen, buffer.can_sample(), local_stats(buffer)]


def test_a_program_gives_what_it_gives_locally(remote):
    assert isinstance(remote, relive.ReplayBuffer)
    assert_same(program(remote), program(relive.TensorDictReplayBuffer(batch_size=4, **parts())))


def test_checkpoints_pass_between_local_and_remote(remote, tmp_path):
    remote.set_rng(seeded())
    remote.extend(steps(50))
    remote.save(tmp_path / "remote")
    local = relive.load(tmp_path / "remote")
    assert_same(local.sample(), remote.sample())
    local.extend(steps(3, 90))
    local.dumps(tmp_path / "local")
    remote.load(tmp_path / "local")
    assert_same(local.sample(), remote.sample())

    remote.register_save_hook(lambda records: records.set("id", -records["id"]))
    remote.register_load_hook(lambda records: records.set("id", 1 - records["id"]))
    remote.dumps(tmp_path / "hooked")
    remote.loads(tmp_path / "hooked")
    assert torch.equal(remote["id"], local["id"] + 1)


def test_errors_keep_their_type_and_warnings_arrive(remote):
    with pytest.raises(RuntimeError, match="empty"):
        remote.sample()
    remote.extend(steps(2))
    with pytest.raises(ValueError, match="lacks key 'pixels'") as caught:
        remote.extend(steps(2).exclude("pixels"))
    assert type(caught.value) is ValueError
    with pytest.raises(IndexError):
        remote[7]
    assert remote.set_sampler(relive.RandomSampler).alpha == 0.5
    with pytest.warns(UserWarning, match="no priorities"):
        remote.update_priority(0, 1.0)


def test_waiting(remote):
    with pytest.raises(TimeoutError, match=r"after 0\.05 s, waiting for a first record"):
        remote.sample(wait=True, timeout=0.05)
    assert not remote.wait_until_sampleable(timeout=0)
    (cancel := threading.Event()).set()
    with pytest.raises(RuntimeError, match="cancelled"):
        remote.sample(wait=True, cancel_event=cancel)
    threading.Timer(0.1, remote.extend, [steps(3)]).start()
    assert_whole(remote.sample(wait=True, timeout=60))


def test_a_handlers_exception_gets_out_of_a_wait_for_a_busy_shard(remote):
    """Ray's own waits lose it."""
    error = TimeoutError("the watchdog's")

    def handler(*_):
        raise error

    former = signal.signal(signal.SIGUSR1, handler)
    try:
        remote._actors[0].__ray_call__.remote(lambda _: time.sleep(1))
        with pytest.raises(TimeoutError) as caught:
            threading.Timer(0.1, signal.raise_signal, [signal.SIGUSR1]).start()
            remote.sample(wait=True)
    finally:
        signal.signal(signal.SIGUSR1, former)
    assert caught.value is error
    remote.extend(steps(2))
    assert_whole(remote.sample())


def test_a_relative_path_starts_from_the_callers_folder(remote, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    remote.set_storage(partial(relive.LazyMemmapStorage, 40, scratch_dir="replay"))
    remote.extend(steps(3))
    assert len(relive.attach(tmp_path / "replay" / "shard-0")) == 3


def test_handles_reach_tasks_whose_steps_are_never_joined(remote):
    @ray.remote(num_cpus=0)
    def write(buffer):
        buffer.extend(episodes(9)[:2].set("id", torch.tensor([100, 101])))
        buffer.close()  # which ends only this handle

    remote.set_sampler(partial(relive.SliceSampler, slice_len=2))
    remote.extend(episodes(9)[:1])
    remote.extend(episodes(9)[1:2])
    ray.get(write.remote(remote))
    assert set(remote.sample(400)["id"][::2].tolist()) == {0, 100}


def test_no_kind_of_input_is_lost_on_the_way():
    ragged = LazyStackedTensorDict(TensorDict(a=torch.ones(1)), TensorDict(a=torch.ones(2)))
    values = [
        torch.tensor(1.5, dtype=torch.bfloat16),
        torch.arange(300_000).view(3, -1).T,
        torch.zeros(0, 3),
        torch.tensor([1 + 2j]).conj(),
        TensorDict({"a": {"b": torch.eye(2)}}, [2], names=["time"], device="cpu"),
        Step(torch.ones(2), batch_size=[2]),
        Pair(np.arange(100_000), {"text": "hello", 3: None}),
    ]
    with RayReplayBuffer(storage=relive.ListStorage, transform_factory=relive.Compose) as buffer:
        buffer.extend([*values, ragged, TensorDict(text="words"), torch.eye(2).to_sparse()])
        buffer.extend([torch.ones(2, requires_grad=True) * 2, MemoryMappedTensor.ones(2)])
        for number, value in enumerate(values):
            assert_same(buffer[number], value)
        assert (buffer[4].names, buffer[4].device) == (["time"], torch.device("cpu"))
        assert [len(record["a"]) for record in buffer[7]] == [1, 2]
        assert (buffer[8]["text"], buffer[9].is_sparse) == ("words", True)
        assert_same([buffer[10], buffer[11]], [torch.full((2,), 2.0), torch.ones(2)])
        buffer[1].add_(1)  # it owns its memory

        buffer.empty()
        buffer.set_storage(relive.LazyTensorStorage(20))
        assert (
            buffer.append_transform(lambda x: x + 1).insert_transform(0, lambda x: x * 2) is buffer
        )
        buffer.dim_extend = 1
        buffer.extend(torch.ones(2, 3))
        assert (len(buffer), buffer.dim_extend, buffer.sample(1).tolist()) == (3, 1, [[3, 3]])
        copy = pickle.loads(pickle.dumps(buffer))
    buffer.close()
    with pytest.raises(RuntimeError, match="was closed"):
        len(buffer)
    with pytest.raises(relive.ShardError, match="is gone"):
        for _ in range(1000):
            len(copy)


def test_prefetch_serves_each_epoch_whole_and_no_cleared_record():
    make = relive.ReplayBuffer.as_remote({"num_cpus": 0}).remote
    with make(sampler=relive.SamplerWithoutReplacement, batch_size=3, prefetch=2) as buffer:
        buffer.extend(range(16))
        for _ in range(2):
            assert sorted(torch.cat(list(buffer)).tolist()) == list(range(16))
        buffer.sample(), buffer.sample()
        assert buffer.stats()["prefetch_queue_size"] == 1
        buffer.empty()
        buffer.add(99)
        assert buffer.sample().tolist() == [99]


def test_a_rate_limit_holds_and_a_silent_shard_is_reported():
    limits = {"samples_per_insert": 1, "max_budget": 4, "batch_size": 4}
    with RayReplayBuffer(replay_buffer_cls=relive.RateLimitedReplayBuffer, **limits) as buffer:
        buffer.extend(range(4))
        with pytest.raises(TimeoutError, match="samples that bring"):
            buffer.add(4, timeout=0.01)
        threading.Timer(0.05, buffer.sample).start()
        assert buffer.add(4, timeout=60) == 4
    with pytest.raises(relive.ShardError, match="lack the resources"):
        RayReplayBuffer(remote_config={"resources": {"unobtainable": 1}}, call_timeout=0.3)


@pytest.mark.parametrize(
    "options",
    [
        {"num_shards": 0},
        {"transport": "distributed"},
        {"remote_config": [{}, {}]},
        {"call_timeout": 0},
    ],
)
def test_bad_options_are_refused_before_an_actor_starts(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RayReplayBuffer(**options)


def test_without_ray_the_error_says_what_to_install():
    code = "import sys, relive; sys.modules['ray'] = None; relive.RayReplayBuffer()"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'relive[ray]'" in result.stderr.splitlines()[-1]
