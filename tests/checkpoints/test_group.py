import pytest
import torch
from helpers import assert_same, killed_at, steps

import relive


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
        relive.CheckpointGroup({"count": 3})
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
