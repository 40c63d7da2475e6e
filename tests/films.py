"""Stacked frames that follow from their step's number."""

import functools

import torch
from helpers import seeded
from tensordict import TensorDict


@functools.cache
def backgrounds(side):
    plain = torch.full((35, side, side), 87, dtype=torch.uint8)
    plain[::5] = torch.randint(256, (7, side, side), generator=seeded())
    return plain


def picture(numbers, side=24):
    """Frames that follow from their numbers: blank up to 0, noise for every fifth, else plain."""
    frames = backgrounds(side)[numbers % 35]
    frames[..., 0, :8] = numbers.contiguous()[..., None].view(torch.uint8)
    frames[numbers <= 0] = 0
    return frames


def film(ids, side=24):
    """Steps of one long episode, whose first stack is padded with zeros."""
    ids = torch.as_tensor(ids)
    numbers = ids[..., None] + torch.arange(-2, 3)
    following = {
        "observation": picture(numbers[..., 1:], side),
        "reward": ids[..., None].float(),
        "done": (ids % 17 == 16)[..., None],
        "terminated": (ids % 17 == 16)[..., None],
    }
    return TensorDict(
        id=ids, observation=picture(numbers[..., :4], side), next=following, batch_size=ids.shape
    )


def assert_films(batch, side=24):
    for key in ("observation", ("next", "observation")):
        assert torch.equal(batch[key], film(batch["id"], side)[key])
