from functools import partial

from ray_cluster import on_the_cluster
from transitions import KINDS, assert_same_bits, assert_transitions, transitions

import relive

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
