import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import assert_same, killed_at, steps

import relive

RUNS = Path(__file__).parent.parent / "fixtures" / "format-1" / "runs"


def learner(count, width=2, capacity=50):
    buffer = relive.TensorDictPrioritizedReplayBuffer(
        1, 1, storage=relive.LazyTensorStorage(capacity)
    )
    buffer.extend(steps(count))
    model = torch.nn.Linear(5, width)
    optimizer = torch.optim.Adam(model.parameters())
    model(buffer["observation"]).sum().backward()
    optimizer.step()
    ensemble = relive.ReplayBufferEnsemble(relive.ReplayBuffer())
    ensemble[0].add(count)
    members = {"ensemble": ensemble, "buffer": buffer, "model": model, "optimizer": optimizer}
    return relive.CheckpointGroup(members)


def test_every_member_is_restored(tmp_path):
    saved, from_disk, from_state = learner(30), learner(3), learner(4)
    saved.dumps(tmp_path, allow_pickle=False)
    from_disk.loads(tmp_path)
    from_state.load_state_dict(saved.state_dict())
    assert_same(from_disk.state_dict(), saved.state_dict())
    assert_same(from_state.state_dict(), saved.state_dict())


@pytest.mark.parametrize("options", [{"width": 3}, {"capacity": 20}])
def test_if_one_member_does_not_fit_none_changes(options, tmp_path):
    learner(30).dumps(tmp_path)
    other = learner(3, **options)
    before = other.state_dict()
    with pytest.raises(relive.CheckpointError):
        other.loads(tmp_path)
    assert_same(other.state_dict(), before)


def test_members_must_have_a_state_and_match_by_name(tmp_path):
    with pytest.raises(TypeError, match="'count' needs state_dict"):
        relive.CheckpointGroup({"count": {"of": torch.nn.Linear(1, 1)}})
    learner(3).dumps(tmp_path)
    with pytest.raises(relive.CheckpointError, match="only the saved state has a member 'buffer'"):
        relive.CheckpointGroup({}).loads(tmp_path)


def test_a_kill_during_a_save_leaves_no_mix(tmp_path):
    old, new, loaded = learner(10), learner(20), learner(1)
    old.dumps(tmp_path)
    line = 0
    while killed_at(line, lambda: new.dumps(tmp_path), "api/group.py"):
        loaded.loads(tmp_path)
        assert_same(loaded.state_dict(), old.state_dict())
        line += 2
    assert line > 4
    loaded.loads(tmp_path)
    assert_same(loaded.state_dict(), new.state_dict())


def test_a_group_lets_its_buffers_shrink(tmp_path):
    def made(size):
        buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(size))
        inner = relive.CheckpointGroup({"buffer": buffer, "model": torch.nn.Linear(2, 1)})
        return buffer, relive.CheckpointGroup({"inner": inner})

    (buffer, group), (smaller, other) = made(10), made(4)
    buffer.extend({"id": torch.arange(10)})
    group.dumps(tmp_path)
    with pytest.raises(relive.CheckpointError, match="shrink=True"):
        other.loads(tmp_path)
    other.loads(tmp_path, shrink=True)
    assert smaller["id"].tolist() == [6, 7, 8, 9]
    assert_same(other.state_dict()["inner"]["model"], group.state_dict()["inner"]["model"])


def test_a_buffer_loads_alone(tmp_path):
    saved = learner(30)
    saved.dumps(tmp_path)
    existing = learner(3)["buffer"]
    existing.loads(tmp_path, member="buffer")
    for buffer in (existing, relive.load(tmp_path, member="buffer")):
        assert type(buffer) is relive.TensorDictPrioritizedReplayBuffer
        assert_same(buffer.state_dict(), saved["buffer"].state_dict())
    assert relive.load(tmp_path, member="ensemble")[0][0] == 30
    small = relive.LazyTensorStorage(10)
    assert 0 < len(relive.load(tmp_path, member="buffer", storage=small, shrink=True)) <= 10


def test_a_queue_and_a_storage_load_alone(tmp_path):
    queue, storage = relive.RolloutQueue(4), relive.LazyTensorStorage(10_000)
    queue.put([{"id": 1, "group": 1, "tokens": torch.arange(3)}])
    storage.set(torch.arange(10_000), torch.arange(10_000))
    relive.CheckpointGroup({"queue": queue, "storage": storage}).dumps(tmp_path)
    existing = relive.RolloutQueue(4)
    existing.loads(tmp_path, member="queue")
    assert len(existing) == len(relive.load(tmp_path, member="queue")) == 1
    with pytest.raises(relive.CheckpointError, match="'queue' is not a buffer"):
        relive.ReplayBuffer().loads(tmp_path, member="queue")

    state = relive.load(tmp_path, member="storage")
    for chunk in tmp_path.glob("*.safetensors"):
        chunk.unlink()  # the state no longer needs them
    other = relive.LazyTensorStorage(10_000)
    other.load_state_dict(state)
    assert torch.equal(other[:], torch.arange(10_000))


def test_a_model_loads_alone_wholly_or_not_at_all(tmp_path):
    saved = learner(30)
    saved.dumps(tmp_path)
    assert_same(relive.load(tmp_path, member="model"), saved["model"].state_dict())
    model = torch.nn.Linear(5, 2)
    relive.CheckpointGroup({"model": model}).loads(tmp_path, partial=True)
    assert_same(model.state_dict(), saved["model"].state_dict())

    unfit = relive.CheckpointGroup({"model": torch.nn.Linear(4, 2)})  # whose bias does fit
    before = unfit.state_dict()
    with pytest.raises(relive.CheckpointError, match="size mismatch"):
        unfit.loads(tmp_path, partial=True)
    assert_same(unfit.state_dict(), before)


def test_a_member_within_a_member_loads_alone(tmp_path):
    saved, loaded = learner(30), learner(3)
    relive.CheckpointGroup({"inner": saved, "counts": {"step": 4}}).dumps(tmp_path)
    assert len(relive.load(tmp_path, member=("inner", "buffer"))) == 30
    assert relive.load(tmp_path, member=("counts", "step")) == 4
    loaded.loads(tmp_path, member="inner")
    assert_same(loaded.state_dict(), saved.state_dict())


@pytest.mark.parametrize("name", ["buffer", "model"])
def test_the_other_members_files_are_not_read(name, tmp_path):
    buffer = relive.ReplayBuffer(storage=relive.LazyTensorStorage(100))
    buffer.extend(torch.randn(100, 500))
    group = relive.CheckpointGroup({"buffer": buffer, "model": torch.nn.Linear(300, 300)})
    group.dumps(tmp_path)
    state = json.loads((tmp_path / "manifest.json").read_text())["body"]["state"]
    own = json.dumps(dict(state["value"]["dict"])[name]) + state["chunk"] * (name == "model")
    others = [chunk for chunk in tmp_path.glob("*.safetensors") if chunk.name not in own]
    assert sum(chunk.stat().st_size for chunk in others) > 200_000
    for chunk in others:
        chunk.unlink()
    loaded = relive.load(tmp_path, member=name)
    assert_same(loaded if name == "model" else loaded.state_dict(), group[name].state_dict())
    relive.CheckpointGroup({name: group[name]}).loads(tmp_path, partial=True)
    with pytest.raises(relive.CheckpointError, match="is missing"):
        relive.load(tmp_path, member="model" if name == "buffer" else "buffer")


def test_another_members_pickles_are_not_in_the_way(tmp_path):
    objects = relive.ReplayBuffer()
    objects.add(range(3))
    relive.CheckpointGroup({"objects": objects, "step": 1}).dumps(tmp_path, allow_pickle=True)
    assert relive.load(tmp_path, member="step") == 1
    with pytest.raises(relive.CheckpointError, match="allow_pickle=True"):
        relive.load(tmp_path, member="objects")


def test_a_wrong_member_is_refused_with_the_right_ones(tmp_path):
    saved = learner(3)
    saved.dumps(tmp_path / "group")
    saved["buffer"].dumps(tmp_path / "buffer")
    path, names = tmp_path / "group", "'ensemble', 'buffer', 'model', 'optimizer'"
    actor = relive.CheckpointGroup({"actor": saved["model"]})
    for load, message in [
        (lambda: relive.load(path), f"pass member= one of {names}"),
        (lambda: relive.load(path, member="bufer"), f"no member 'bufer'; it has {names}"),
        (lambda: saved["buffer"].loads(path, member="bufer"), names),
        (lambda: actor.loads(path, partial=True), f"no member 'actor'; it has {names}"),
        (lambda: relive.CheckpointGroup({"model": saved["model"]}).loads(path), "partial=True"),
        (lambda: saved["buffer"].loads(path, member="model"), "'model' is not a buffer"),
        (lambda: relive.load(path, member="model", batch_size=2), "takes no batch_size="),
        (lambda: relive.load(tmp_path / "buffer", member="buffer"), "only a group has members"),
    ]:
        with pytest.raises(relive.CheckpointError, match=message):
            load()


@pytest.mark.parametrize("algorithm", ["dqn", "ddpg", "td3", "sac", "ppo"])
def test_the_members_of_a_release_1_run_load_alone(algorithm, tmp_path):
    zipfile.ZipFile(RUNS / f"{algorithm}.zip").extractall(tmp_path)
    path = tmp_path / "checkpoint"
    weights = relive.load(path, member="loss_module")
    assert any(name.endswith("layers.0.weight") for name in weights)
    assert relive.load(path, member="progress")["frames"] == 64
    if algorithm != "ppo":
        buffer = relive.load(path, member="replay_buffer")
        assert len(buffer) == 48 and buffer.sample()["next", "reward"].shape == (8, 1)
        buffer.empty()
        buffer.loads(path, member="replay_buffer")
        assert len(buffer) == 48


def test_counters_are_saved_restored_and_assigned(tmp_path):
    def made():
        seen = Counter()
        return seen, relive.CheckpointGroup({"step": 0, "best": -np.inf, "seen": seen})

    (seen, group), (other_seen, other) = made(), made()
    group["step"] += 2**70
    group["best"] = np.float32(1.5)
    seen["wins"] += 3
    other_seen["losses"] += 1
    before = group.state_dict()
    group.dumps(tmp_path, allow_pickle=False)
    other.loads(tmp_path)
    assert [other[name] for name in other] == [2**70, 1.5, {"wins": 3}]
    assert other["seen"] is other_seen
    seen["wins"] += 1
    group.load_state_dict(before)
    assert seen["wins"] == 3


def test_counters_go_back_if_the_load_fails(tmp_path):
    relive.CheckpointGroup({"step": 5, "counts": {"a": 1}, "last": 2}).dumps(tmp_path)
    group = relive.CheckpointGroup({"step": 0, "counts": {"b": 2}, "last": {}})
    with pytest.raises(relive.CheckpointError, match="the counter 'last' is of type dict"):
        group.loads(tmp_path)
    assert group.state_dict() == {"step": 0, "counts": {"b": 2}, "last": {}}


def test_a_trainer_takes_counters_only_in_a_dict():
    parts = {"collector": [], "loss_module": None, "optimizer": None}
    trainer = relive.training.Trainer(total_frames=1, optim_steps_per_batch=1, **parts)
    with pytest.raises(TypeError, match="put it in a dict"):
        trainer.register_module("wins", 0)
    trainer.register_module("counts", counts := {"wins": 1})
    saved = trainer.state_dict()
    counts["wins"] += 1
    trainer.load_state_dict(saved)
    assert counts == {"wins": 1}


def test_only_a_counter_is_assigned_and_only_numbers():
    group = relive.CheckpointGroup({"step": 0, "model": torch.nn.Linear(1, 1)})
    with pytest.raises(KeyError, match="no member 'steps'; it has 'step', 'model'"):
        group["steps"] = 1
    with pytest.raises(TypeError, match="only a counter"):
        group["model"] = 1
    with pytest.raises(TypeError, match="takes a number"):
        group["step"] = torch.tensor(1)
    assert group["step"] == 0
