from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from cameras import episode
from ray_cluster import on_the_cluster
from transitions import KINDS, assert_same_bits, assert_transitions, transitions

import relive
from relive.fields import Images

pytestmark = on_the_cluster


def test_a_remote_storage_keeps_its_kinds(tmp_path):
    storage = relive.LazyMemmapStorage(20, scratch_dir=tmp_path / "live", **KINDS["all"])
    options = {"batch_size": 8, "service_backend": "ray"}
    with relive.TensorDictReplayBuffer(storage=storage, **options) as remote:
        for data in transitions(range(30)).split(6):
            remote.extend(data)
        assert_transitions(remote.sample())
        assert "saving" in remote.stats()
        remote.dumps(tmp_path / "saved")
        local = relive.load(tmp_path / "saved")
        assert_same_bits(local[:], remote[:])

        local.extend(transitions(range(30, 35)))
        local.dumps(tmp_path / "saved")
        remote.set_storage(partial(relive.LazyTensorStorage, 20, **KINDS["all"]))
        remote.loads(tmp_path / "saved")
        assert_same_bits(local[:], remote[:])


def test_a_shard_keeps_each_callers_video_apart():
    pytest.importorskip("av")

    def camera(**options):
        storage = relive.LazyTensorStorage(20, fields={"pixels": Images("h264")})
        return relive.TensorDictReplayBuffer(storage=storage, **options)

    steps = [episode(number, 6).select("pixels") for number in range(2)]
    (alone := camera()).extend(steps[1])
    with camera(service_backend="ray") as remote, ThreadPoolExecutor(1) as other:
        for first, second in zip(*steps, strict=True):
            remote.add(first)
            other.submit(remote.add, second).result()
        assert torch.equal(remote[1::2]["pixels"], alone["pixels"])
        batch = remote.sample(8)
        assert torch.equal(batch["pixels"], remote[batch["index"]]["pixels"])


def test_a_resident_storage_is_refused():
    with pytest.raises(TypeError, match="resident"):
        relive.RayReplayBuffer(storage=lambda: relive.LazyTensorStorage(4, resident=True))
