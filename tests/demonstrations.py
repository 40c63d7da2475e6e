"""Steps with LeRobot's keys, each of which follows from `id`, and a dataset of them."""

import torch
from tensordict import NonTensorStack, TensorDict

import relive

LENGTHS = (5, 9, 3, 7, 6)
CAMERA = "observation.images.top"


def pictures(ids):
    pixels = torch.arange(3 * 32 * 32).view(3, 32, 32) // 16
    return ((ids[..., None, None, None] + pixels) % 251).to(torch.uint8)


def demonstrations(lengths=LENGTHS, first=0):
    ids = torch.arange(first, first + sum(lengths))
    episodes = torch.arange(len(lengths)).repeat_interleave(torch.tensor(lengths))
    entries = {
        "id": ids,
        "action": ids[:, None] * torch.tensor([1.0, -0.5]),
        CAMERA: pictures(ids),
        "episode_index": episodes,
        "frame_index": torch.cat([torch.arange(length) for length in lengths]),
        "task": NonTensorStack(*(f"task {number // 4}" for number in ids.tolist())),
    }
    return TensorDict(entries, ids.shape)


def assert_intact(batch):
    """Of a batch in which "id" and the camera have the same window, if any."""
    assert torch.equal(batch[CAMERA], pictures(batch["id"]))
    if batch["id"].ndim == 1:
        assert list(batch["task"]) == [f"task {number // 4}" for number in batch["id"].tolist()]


def saved(folder, data, kind=relive.TensorDictReplayBuffer, **storage):
    buffer = kind(storage=relive.LazyTensorStorage(**{"max_size": data.numel()} | storage))
    buffer.extend(data)
    buffer.dumps(folder)
    return folder
