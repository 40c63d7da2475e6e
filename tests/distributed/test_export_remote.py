"""Exporting a buffer whose records are on Ray."""

from functools import partial

from helpers import assert_same, episodes
from ray_stand_in import StandIn

import relive


def test_a_remote_buffer_is_exported(tmp_path, monkeypatch):
    StandIn().install(monkeypatch)
    kind, storage = relive.TensorDictReplayBuffer, partial(relive.LazyTensorStorage, 20)
    with relive.RayReplayBuffer(replay_buffer_cls=kind, storage=storage) as buffer:
        buffer.extend(steps := episodes(3, 4))
        assert relive.export_dataset(buffer, tmp_path, "relive") == 7
    assert_same(relive.load(tmp_path)[:].select(*steps.keys()), steps)
