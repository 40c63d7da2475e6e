"""Steps whose next observations mostly repeat the following step's, and storages to keep them."""

import zlib

import torch
from films import picture
from tensordict import TensorDict

from relive.fields import Cast, Codec, Images

# Every eleventh observation starts with one of these, which compare otherwise than their bits.
ODD = torch.tensor([float("nan"), -0.0, 0.0, float("inf"), -float("inf")])


class Zlib(Codec):
    def __init__(self, level=1):
        self.level = level

    def encode(self, image):
        return zlib.compress(image.numpy(), self.level)

    def decode(self, data, shape, dtype):
        return torch.frombuffer(bytearray(zlib.decompress(data)), dtype=dtype).view(shape)


KINDS = {
    "share_next": {"share_next": True},
    "cast": {"fields": {"observation": Cast(torch.bfloat16), "reward": Cast(torch.float16)}},
    "shared cast": {"fields": {"observation": Cast(torch.float16)}, "share_next": True},
    "images": {"fields": {"pixels": Images(), ("arm", "depth"): Images(None, stack_dim=-1)}},
    "all": {
        "fields": {"observation": Cast(torch.bfloat16), "pixels": Images(Zlib(2), stack_dim=0)},
        "share_next": True,
    },
}


def seen(numbers):
    """What is observed at these moments. Any 16-bit float holds the values exactly."""
    observation = torch.stack([numbers // 100**n % 100 for n in (0, 0, 1, 2, 3, 0)], -1).float()
    observation[..., 0] = torch.where(numbers % 11 < 5, ODD[numbers % 11 % 5], 1.0)
    pixels = picture(numbers[..., None] + torch.arange(2), 16)
    depth = pixels.movedim(-3, -1)[..., :3, :4, :].double() / 7
    return {"observation": observation, "pixels": pixels, "arm": {"depth": depth}}


def transitions(ids, length=7):
    """Episodes of `length` steps, each with a final observation that no step starts from."""
    ids = torch.as_tensor(ids)
    done = ids % length == length - 1
    flags = {"done": done[..., None], "terminated": done[..., None]}
    following = seen(torch.where(done, ids + 500_000, ids + 1)) | flags
    following["reward"] = (ids % 50).float()[..., None]
    return TensorDict(seen(ids) | {"id": ids, "next": following}, ids.shape)


def bits(tensor):
    """Those of every NaN alike, since torch's rounding changes them."""
    return torch.where(tensor.isnan(), tensor.new_full((), 99), tensor).numpy().tobytes()


def assert_same_bits(left, right):
    keys = set(right.keys(True, True))
    assert set(left.keys(True, True)) == keys
    for key in keys:
        ours, theirs = left[key], right[key]
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), key
        assert bits(ours) == bits(theirs), key


def assert_transitions(batch):
    expected = transitions(batch["id"])
    assert_same_bits(batch.select(*expected.keys(True, True)), expected)
