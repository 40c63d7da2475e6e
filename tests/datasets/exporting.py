"""Steps to export."""

import torch
from tensordict import TensorDict

import relive


def pictures(count, height=64, width=96, first=0):
    """`[count, H, W, 3]`: smooth, with unlike channels, and each far from its neighbours."""
    rows, columns = torch.linspace(0, 40, height)[:, None], torch.linspace(0, 40, width)
    ramps = torch.stack([rows + columns, 80 - rows - columns, rows - columns + 40], -1)
    levels = (first + torch.arange(count)) * 37 % 170
    return (ramps + levels[:, None, None, None]).to(torch.uint8)


def episode(number, length, end="terminated", pixels=None):
    """In the collector's layout. The observation is the episode's number and the step's."""
    seen = torch.stack([torch.full([length + 1], number), torch.arange(length + 1)], 1).float()
    last = (torch.arange(length) == length - 1)[:, None]
    flags = {name: last & (end == name) for name in ("terminated", "truncated")}
    following = {"observation": seen[1:], "reward": seen[1:, 1:] / 4, "done": last & bool(end)}
    steps = TensorDict(
        observation=seen[:-1],
        action=torch.linspace(-1, 1, length * 3).view(length, 3),
        next=following | flags,
        collector={"traj_ids": torch.full([length], 100 + number)},
        batch_size=[length],
    )
    if pixels is not None:
        frames = pictures(length + 1, *pixels, first=number * 7)
        steps["pixels"], steps["next", "pixels"] = frames[:-1], frames[1:]
    return steps


def three_episodes(pixels=None):
    ends = "terminated", "truncated", "terminated"
    return torch.cat([episode(n, 4 + n, end, pixels) for n, end in enumerate(ends)])


def holding(steps, size=None, **options):
    storage = relive.LazyTensorStorage(size or steps.numel(), **options)
    buffer = relive.TensorDictReplayBuffer(storage=storage)
    buffer.extend(steps)
    return buffer


def error_of(images, others):
    assert images.shape == others.shape
    return (images.float() - others.float()).abs().flatten(1).mean(1).max().item()
