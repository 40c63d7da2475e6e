"""Footage with a sensor's noise, in which each frame follows from its number."""

import functools

import torch
from tensordict import TensorDict


@functools.cache
def scene():
    coarse = torch.rand(1, 3, 40, 40, generator=torch.Generator().manual_seed(0))
    grey = coarse.mean(1, keepdim=True)
    return torch.nn.functional.interpolate(grey * 0.8 + coarse * 0.2, 640, mode="bicubic")[0] * 255


def footage(numbers, size=(48, 64)):
    """Uint8 `[..., 3, H, W]`. The camera pans by a pixel a frame, and jumps at each hundredth."""
    numbers, frames = torch.as_tensor(numbers), []
    for number in numbers.flatten().tolist():
        top, left = number // 100 * 37 % 400, number % 100
        noise = torch.randn(3, *size, generator=torch.Generator().manual_seed(number))
        frames.append(scene()[:, top : top + size[0], left : left + size[1]] + 2 * noise)
    return torch.stack(frames).round().clamp(0, 255).byte().view(*numbers.shape, 3, *size)


def episode(number, length=20, size=(48, 64)):
    """Its steps' ids are those of their frames, from 100 times its `number`."""
    ids = 100 * number + torch.arange(length)
    following = {"pixels": footage(ids + 1, size), "done": (ids == ids[-1])[:, None]}
    return TensorDict(id=ids, pixels=footage(ids, size), next=following, batch_size=[length])


def psnr(found, expected):
    return float(10 * torch.log10(255**2 / (found.float() - expected.float()).square().mean()))


def assert_footage(batch):
    """Every frame is nearer to its own than the following one is."""
    size = batch["pixels"].shape[-2:]
    for key, ids in (("pixels", batch["id"]), (("next", "pixels"), batch["id"] + 1)):
        errors = (batch[key].float() - footage(ids, size)).square().mean((-3, -2, -1))
        assert errors.max() < 14
