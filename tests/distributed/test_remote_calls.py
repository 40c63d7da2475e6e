"""A remote buffer's handle, with a stand-in for Ray."""

import os
import threading
from functools import partial

import pytest
import torch
from helpers import episodes, steps
from ray_stand_in import StandIn
from tensordict import NonTensorStack, TensorDict

import relive
from relive import LazyTensorStorage, RayReplayBuffer
from relive.api.arguments import Argument


@pytest.fixture(autouse=True)
def ray(monkeypatch):
    return StandIn().install(monkeypatch)


IN_ORDER = partial(relive.SamplerWithoutReplacement, shuffle=False)
gate = threading.Event()


def remote(size=20, **options):
    return RayReplayBuffer(**{"storage": partial(LazyTensorStorage, size)} | options)


class Scaling(relive.PrioritizedReplayBuffer):
    def update_priority(self, index, priority, scale=1.0):
        super().update_priority(index, priority * scale)

    def empty(self):
        super().empty()
        return "emptied"


def test_arguments_and_results_are_those_of_the_shards_class():
    buffer = remote(replay_buffer_cls=Scaling, alpha=1.0, beta=1.0)
    buffer.update_priority(buffer.extend(steps(2)), 2.0, scale=3.0)
    assert buffer.sampler.default_priority == pytest.approx(6.0)
    assert buffer.empty() == "emptied"


def test_a_mix_draws_from_a_remote_dataset():
    dataset = remote(sampler=IN_ORDER)
    dataset.extend(steps(3))
    mix = relive.OfflineToOnlineReplayBuffer(
        dataset, online_capacity=5, generator=torch.Generator(), shared=True
    )
    mix.extend(steps(1, 50))
    assert [mix.sample(4)["id"].tolist() for _ in range(2)] == [[0, 1, 50, 50], [2, 0, 50, 50]]
    assert (len(mix), mix.stats()["size"], mix.can_sample(4)) == (4, 4, True)
    assert mix.state_dict().keys() >= {"offline", "online"}


@pytest.mark.parametrize(
    ("given", "environment", "address"),
    [
        *[(given, blank, "local") for given in (None, "", " ", "local") for blank in ("", " ")],
        (None, None, "local"),
        ("auto", "local", "local"),
        ("", " local\n", "local"),
        ("local", "127.0.0.1:1", "local"),
        ("", "127.0.0.1:1", "127.0.0.1:1"),
        ("auto", "", "auto"),
        ("127.0.0.1:2", "local", "127.0.0.1:2"),
    ],
)
def test_a_cluster_is_joined_or_else_starts_on_loopback(
    given, environment, address, monkeypatch, ray
):
    if environment is not None:
        monkeypatch.setenv("RAY_ADDRESS", environment)
    before = dict(os.environ)
    remote(ray_init_config={"address": given, "include_dashboard": None})
    (call,) = ray.inits
    assert call["address"] == address
    assert address != "local" or (call["outward"], call["include_dashboard"]) == (False, False)
    assert dict(os.environ) == before


def test_no_call_starts_a_ray_that_was_shut_down(ray):
    buffer = remote(prefetch=2)
    # Before prefetching starts, as a stand-in's shard would catch this process's warnings.
    with pytest.warns(UserWarning, match="ray_init_config has no effect"):
        remote(ray_init_config={"num_cpus": 1})
    buffer.extend(torch.arange(9))
    buffer.sample(1)
    ray.shutdown()
    for call in (
        len,
        lambda buffer: buffer.sample(1),
        lambda buffer: len(buffer.storage),
    ):
        with pytest.raises(relive.ShardError, match="Ray was shut down"):
            call(buffer)
    assert not buffer.is_alive
    buffer.close()
    assert len(ray.inits) == 1


def failing_at(bad, kind):
    def transform(batch):
        if batch[0].item() in bad:
            raise kind(f"record {batch[0]}")
        return batch

    return transform


@pytest.mark.parametrize("wait", [False, True])
@pytest.mark.parametrize("kind", [RuntimeError, ValueError, TimeoutError])
@pytest.mark.parametrize("bad", [{0}, {6}, {2, 4, 12}, {18}])
def test_a_prefetched_error_comes_once_in_its_batchs_place(bad, kind, wait):
    buffer = remote(sampler=IN_ORDER, transform=failing_at(bad, kind), batch_size=2, prefetch=4)
    buffer.extend(torch.arange(20))
    for first in [*range(0, 20, 2)] * 2:
        if first in bad:
            with pytest.raises(kind, match=f"record {first}"):
                buffer.sample(wait=wait, timeout=60 if wait else None)
        else:
            assert buffer.sample().tolist() == [first, first + 1]


class FailsThirdTime:
    calls = 0

    def __call__(self, batch):
        self.calls += 1
        if self.calls == 3:
            raise RuntimeError("the third")
        return batch


def test_each_shards_prefetched_error_comes_once():
    buffer, errors = remote(transform=FailsThirdTime(), num_shards=2, prefetch=4), 0
    buffer.extend(torch.arange(20))
    for _ in range(40):
        try:
            buffer.sample(1)
        except RuntimeError:
            errors += 1
    assert errors == 2


def test_synchronize_raises_a_prefetched_error():
    buffer = remote(sampler=IN_ORDER, transform=failing_at({2}, KeyError), prefetch=4)
    buffer.extend(torch.arange(4))
    buffer.sample(1)
    with pytest.raises(KeyError, match="record 2"):
        buffer.synchronize()
    assert [buffer.sample(1).item() for _ in range(2)] == [1, 3]


def test_a_buffer_that_was_empty_for_a_while_leaves_no_error_behind():
    buffer = remote(prefetch=1)
    other = buffer.client()
    buffer.add(torch.tensor(1))
    buffer.sample(1)
    other.empty()
    buffer.sample(1)  # which asks for more
    other.add(torch.tensor(2))
    assert buffer.sample(1).item() == 2


def held_up(batch):
    assert gate.wait(60)
    return batch


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_limit_covers_a_busy_shard_and_loses_no_record(prefetch):
    gate.clear()
    buffer = remote(sampler=IN_ORDER, transform=held_up, batch_size=1, prefetch=prefetch)
    buffer.extend(torch.arange(4))
    try:
        with pytest.raises(TimeoutError, match="waiting for a shard's answer"):
            buffer.sample(wait=True, timeout=0.01)
        threading.Timer(0.05, (cancel := threading.Event()).set).start()
        with pytest.raises(RuntimeError, match="cancelled"):
            buffer.sample(cancel_event=cancel)
        assert not buffer.wait_until_sampleable(timeout=0)
    finally:
        gate.set()
    assert torch.cat(list(buffer)).tolist() == [0, 1, 2, 3]


def test_a_write_that_timed_out_did_not_happen():
    buffer = remote(replay_buffer_cls=relive.RateLimitedReplayBuffer, samples_per_insert=1)
    gate.clear()
    buffer._actors[0].thread.submit(gate.wait, 60)
    try:
        with pytest.raises(TimeoutError):
            buffer.extend(torch.arange(4), timeout=0.01)
    finally:
        gate.set()
    buffer.extend(torch.arange(2), cancel_event=threading.Event())
    assert len(buffer) == 2


def test_attributes_are_set_where_they_act():
    limited = remote(replay_buffer_cls=relive.RateLimitedReplayBuffer, samples_per_insert=1)
    limited.extend(torch.arange(2))
    limited.samples_per_insert, limited.label = 4.0, "mine"
    assert (limited.can_sample(8), limited.client().samples_per_insert) == (True, 4)
    assert (limited.label, hasattr(limited, "her_ratio")) == ("mine", False)
    with pytest.raises(AttributeError):
        limited.priority_key = "error"
    with pytest.raises(AttributeError):
        limited.batch_size = 3

    kind = partial(relive.TensorDictPrioritizedReplayBuffer, 1.0, 1.0, eps=0.0)
    buffer = remote(replay_buffer_cls=kind, num_shards=2)
    buffer.priority_key = "error"
    buffer.extend({"error": torch.eye(9)[7]})
    assert buffer.sample(20)["error"].all()


def test_a_setting_keeps_a_prefetched_epoch_whole():
    buffer = remote(sampler=IN_ORDER, batch_size=1, prefetch=9)
    buffer.extend(torch.arange(4))
    buffer.sample(), buffer.sample()
    buffer.sampler.drop_last = True
    assert not buffer.sampler.ran_out
    assert torch.cat(list(buffer)).tolist() == [2, 3]


def test_a_hook_on_the_storage_runs(tmp_path):
    buffer = remote()
    buffer.extend(torch.ones(2))
    buffer.storage.register_save_hook(lambda records: records * 2)
    buffer.dumps(tmp_path)
    buffer.storage.register_load_hook(lambda records: records + 1)
    buffer.loads(tmp_path)
    assert buffer[:].tolist() == [3, 3]


def test_shards_change_no_value_on_the_way():
    buffer = remote(num_shards=2)
    buffer.extend({"x": torch.zeros(2, dtype=torch.float64)})
    assert buffer[buffer.extend({"x": [0.1, 0.2, 0.3]})]["x"].tolist() == [0.1, 0.2, 0.3]

    buffer = remote(num_shards=2)
    for shard, value in zip(
        buffer.shards, (torch.tensor(2**24 + 1), torch.tensor(0.5)), strict=True
    ):
        shard.add(value)
    with pytest.raises(ValueError, match="cannot hold their values"):
        buffer[:]

    buffer = remote(num_shards=2, storage=partial(relive.ListStorage, 20))
    texts = TensorDict(text=NonTensorStack("a", "bb", "c", "dd"), batch_size=[4])
    index = buffer.extend(texts)
    assert list(buffer[index]["text"]) == ["a", "bb", "c", "dd"]
    assert list(buffer[index[:2]]["text"]) == ["a", "bb"]


@pytest.mark.parametrize("shards", [1, 2])
def test_ambient_settings_play_no_part(shards):
    buffer, data = remote(num_shards=shards, prefetch=2), steps(6).exclude("next")
    with torch.inference_mode(), torch.device("meta"):
        buffer.extend(data)
        buffer.sample(2), buffer.sample(2), buffer[[0, -1]]
    observation = buffer.sample(2)["observation"]
    assert observation.is_cpu
    assert not observation.is_inference()


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("names", [["episode", "time"], [None, "time"], ["episode"]])
def test_dimension_names_are_those_of_a_local_buffer(names, shards):
    data = steps(8).reshape(4, 2) if len(names) == 2 else steps(4)
    data = data.exclude(("next", "done")).refine_names(*names)
    seen = []
    for buffer in (relive.ReplayBuffer(LazyTensorStorage(20)), remote(num_shards=shards)):
        buffer.extend(data)
        batches = buffer.sample(30), buffer[:], buffer[0]
        seen.append([(batch.names, batch["next"].names) for batch in batches])
    assert seen[0] == seen[1]


def test_calls_work_inside_compile():
    buffer = remote(prefetch=2)

    @torch.compile(backend="eager")
    def step(values):
        buffer.extend(values * 2)
        return buffer.sample(2) + len(buffer) + buffer.storage.max_size + buffer.write_count

    assert [step(torch.ones(2)).tolist() for _ in range(2)] == [[26, 26], [30, 30]]


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("num_shards", [1, 2])
@pytest.mark.parametrize("kind", [relive.ReplayBuffer, relive.TensorDictReplayBuffer])
def test_windows_and_some_keys(kind, num_shards, prefetch):
    unit = partial(relive.Window, {"id": [0, 1], "observation": [-1, 0]})
    options = {"sample_unit": unit, "num_shards": num_shards, "prefetch": prefetch}
    buffer = remote(replay_buffer_cls=kind, **options)
    buffer.extend(episodes(3, 3, 3, 3))
    for keys in (None, ["id"], ["id"], ["observation"], None):
        batch, info = buffer.sample(200, True, keys=keys)
        assert batch.shape == (200,)
        assert ("next" in batch, "id" in batch) == (keys is None, keys != ["observation"])
        if "id" in batch:
            ids = batch["id"]
            assert torch.equal(ids[:, 0], buffer[info["index"]]["id"])
            assert torch.equal(ids[:, 1], ids[:, 0] + (ids[:, 0] % 3 < 2))
            padded = batch["is_pad", "id"] if "is_pad" in batch else info["is_pad", "id"]
            assert torch.equal(padded[:, 1], ids[:, 0] % 3 == 2)
            assert set(ids[:, 0].tolist()) == set(range(12))
    with pytest.raises(KeyError, match="absent"):
        buffer.sample(2, keys=["absent"])


@pytest.mark.parametrize("name", [name for name in dir(relive.ReplayBuffer) if name[0] != "_"])
def test_no_attribute_of_a_handle_reaches_for_a_local_part(name):
    buffer = remote(batch_size=2)
    assert hasattr(buffer, name) or isinstance(getattr(RayReplayBuffer, name), Argument)
