"""No setting of torch's spoils what is saved or loaded under it."""

import pytest
import torch
from helpers import assert_same, default_dtype, seeded

import relive


def doubles():
    return default_dtype(torch.float64)


@pytest.fixture(params=[torch.inference_mode, doubles, lambda: torch.device("meta")])
def setting(request):
    return request.param


class Average:
    def __init__(self):
        self.value = torch.zeros(2)

    def state_dict(self):
        return {"value": self.value}

    def load_state_dict(self, state):
        self.value = state["value"].clone()


class Learner:
    def __init__(self):
        storage = relive.LazyTensorStorage(9000)
        self.buffer = relive.PrioritizedReplayBuffer(1, 1, storage=storage, generator=seeded())
        self.objects, self.model = relive.ReplayBuffer(), torch.nn.Linear(2, 1)
        self.optimizer, self.average = torch.optim.Adam(self.model.parameters()), Average()

    def step(self):
        odd = {"none": torch.ones(3000, 0), "wide": torch.ones(3000, dtype=torch.complex64)}
        self.buffer.extend({"x": torch.arange(6000.0).view(-1, 2), **odd})
        self.buffer.update_priority([5], [2.0])
        self.objects.add(torch.ones(2))
        self.optimizer.zero_grad()
        self.model(self.buffer.sample(4)["x"]).sum().add(self.model(self.objects[0])).backward()
        self.optimizer.step()
        self.average.value += 1


def test_a_group(setting, tmp_path):
    saved, loaded = Learner(), Learner()
    groups = [relive.CheckpointGroup(vars(learner)) for learner in (saved, loaded)]
    for _ in ("in full", "as patches"):
        saved.step()
        with setting():
            groups[0].dumps(tmp_path)
    with setting():
        groups[1].loads(tmp_path)
    saved.step(), loaded.step()
    assert_same(groups[1].state_dict(), groups[0].state_dict())


def test_a_buffer_that_load_makes(setting, tmp_path):
    (saved := Learner()).step()
    saved.buffer.dumps(tmp_path)
    with setting():
        loaded = relive.load(tmp_path)
    for buffer in (saved.buffer, loaded):
        buffer["x"].add_(1)
    assert_same(loaded.sample(9), saved.buffer.sample(9))


def test_a_model_that_was_made_in_inference_mode(tmp_path):
    relive.CheckpointGroup({"model": (saved := torch.nn.Linear(2, 1))}).dumps(tmp_path)
    with torch.inference_mode():
        relive.CheckpointGroup({"model": (loaded := torch.nn.Linear(2, 1))}).loads(tmp_path)
    assert torch.equal(loaded.weight, saved.weight)
