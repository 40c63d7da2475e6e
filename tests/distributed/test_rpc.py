"""This process calls a buffer that another one owns."""

import inspect
import multiprocessing
import pickle

import pytest
import torch
from tensordict import TensorDict
from torch.distributed import rpc

import relive
from relive import RemoteTensorDictReplayBuffer as Remote

pytestmark = pytest.mark.xdist_group("rpc")


def join(name, rank, rendezvous):
    # Few threads, so that each serves many calls in a row.
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{rendezvous}", num_worker_threads=3
    )
    rpc.init_rpc(name, rank=rank, world_size=2, rpc_backend_options=options)


def own(rendezvous):
    join("owner", 1, rendezvous)
    rpc.shutdown()


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    rendezvous = tmp_path_factory.mktemp("rpc") / "rendezvous"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        patch.setenv("TP_SOCKET_IFNAME", "lo")
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=own, args=(rendezvous,), daemon=True)
        process.start()
        join("caller", 0, rendezvous)
    yield "owner"
    rpc.shutdown()
    process.join(30)
    assert process.exitcode == 0


def by_proxy(rref, name, *args, **kwargs):
    return getattr(rref.rpc_sync(), name)(*args, **kwargs)


def by_function(rref, name, *args, **kwargs):
    return rpc.rpc_sync(rref.owner(), getattr(Remote, name), args=(rref, *args), kwargs=kwargs)


@pytest.fixture(params=[by_proxy, by_function])
def call(request):
    return request.param


def make(**options):
    # A chained call in a function that RPC runs gets the buffer itself, not a reference.
    return Remote(storage=relive.LazyTensorStorage(100), **options).append_transform(mark)


def mark(batch):
    return batch.set("marked", torch.ones(batch.shape))


def steps(start, stop):
    done = torch.zeros(stop - start, 1, dtype=torch.bool)
    fields = {"step": torch.arange(start, stop), "next": {"reward": (~done).float(), "done": done}}
    return TensorDict(fields, [stop - start])


def episode_options():
    sampler = relive.SamplerWithoutReplacement(shuffle=False)
    return {"sampler": sampler, "sample_unit": relive.NStep(50, gamma=1.0)}


def make_with_episodes():
    return make(**episode_options())


def test_every_public_method_takes_a_reference_and_pickles_as_itself():
    names = [n for n, _ in inspect.getmembers(relive.TensorDictReplayBuffer, inspect.isfunction)]
    for name in [name for name in names if name[0] != "_"] + ["__len__", "__getitem__"]:
        method = getattr(Remote, name)
        assert pickle.loads(pickle.dumps(method)) is method
        with pytest.raises(TypeError, match="or an RRef to one; got int"):
            method(3)


def test_locally_it_is_an_ordinary_buffer(tmp_path):
    buffer = Remote(storage=relive.LazyTensorStorage(100), **episode_options())
    assert buffer.share() is buffer
    buffer.extend(steps(0, 2))
    buffer.add(steps(2, 3)[0])
    with pytest.raises(TypeError, match="caller must be a string"):
        buffer.extend(steps(3, 4), caller=1)
    buffer.dumps(tmp_path / "saved")
    assert buffer.sample(3)["steps_to_next_obs"].tolist() == [3, 2, 1]
    assert relive.load(tmp_path / "saved")[:]["step"].tolist() == [0, 1, 2]
    buffer.empty()
    buffer.loads(tmp_path / "saved")
    assert len(buffer) == 3


def test_records_and_priorities_cross_both_ways(owner, call):
    parts = {
        "storage": relive.LazyTensorStorage(100),
        "sampler": relive.PrioritizedSampler(100, alpha=1.0, beta=1.0),
        "writer": relive.TensorDictRoundRobinWriter(track_generations=True),
    }
    rref = rpc.remote(owner, Remote, kwargs=parts)
    assert call(rref, "extend", steps(0, 9)).tolist() == list(range(9))
    assert call(rref, "add", steps(9, 10)[0]) == 9
    call(rref, "__setitem__", 4, steps(40, 41)[0])
    assert call(rref, "__len__") == 10
    assert call(rref, "__getitem__", slice(3, 6))["step"].tolist() == [3, 40, 5]
    batch = call(rref, "sample", 500)
    call(rref, "update_tensordict_priority", batch.set("td_error", (batch["step"] == 7) * 1e6))
    assert call(rref, "sample", batch_size=3)["step"].tolist() == [7, 7, 7]
    patch = {"step": torch.full((500,), -1)}
    where = {"index": batch["index"], "generation": batch["index_generation"]}
    done = call(rref, "submit_update_if_present", **where, patch=patch)
    assert isinstance(done, relive.ConditionalUpdateResult)
    assert call(rref, "sample", 1)["step"].tolist() == [-1]


def test_the_buffer_and_its_parts_come_back_as_references(owner, call):
    rref = rpc.remote(owner, make)
    same = call(rref, "append_transform", mark)
    same.rpc_sync().extend(steps(0, 5))
    assert call(rref, "sample", 2)["marked"].tolist() == [1, 1]
    previous = call(rref, "set_storage", relive.LazyTensorStorage(7))
    assert previous.owner_name() == owner
    assert (previous.rpc_sync().__len__(), call(rref, "__len__")) == (5, 0)


def test_errors_keep_their_type_as_far_as_rpc_lets_them(owner, call):
    rref = rpc.remote(owner, make)
    call(rref, "extend", steps(0, 5))
    with pytest.raises(ValueError, match="batch_size"):
        call(rref, "sample", -1)
    with pytest.raises(TypeError, match="caller must be a string"):
        call(rref, "extend", steps(0, 5), caller=1)
    with pytest.raises((IndexError, RuntimeError), match=r"IndexError.*index 50 is outside"):
        call(rref, "__getitem__", 50)
    with pytest.raises(IndexError, match="index 50 is outside"):
        rref.remote().__getitem__(50).to_here()
    assert call(rref, "__len__") == 5


def test_only_the_consecutive_writes_of_one_named_caller_join(owner, call):
    rref = rpc.remote(owner, make_with_episodes)
    callers = ["a"] * 8 + ["b"] * 2 + ["a"] + [None] * 12
    for step, caller in enumerate(callers):
        if step % 2:
            call(rref, "add", steps(step, step + 1)[0], caller=caller)
        else:
            call(rref, "extend", steps(step, step + 1), caller=caller)
    to_the_end = call(rref, "sample", len(callers))["steps_to_next_obs"]
    assert to_the_end.tolist() == [8, 7, 6, 5, 4, 3, 2, 1, 2, 1, 1] + [1] * 12
