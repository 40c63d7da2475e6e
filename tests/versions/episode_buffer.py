"""A buffer of whole episodes, used as TD-MPC2 uses TorchRL's."""

import torch
from tensordict import TensorDict

import relive

HORIZON, SLICES = 3, 256


def make_buffer(capacity, **options):
    sampler = relive.SliceSampler(
        num_slices=SLICES, traj_key="episode", end_key=None, truncated_key=None, strict_length=True
    )
    return relive.ReplayBuffer(
        storage=relive.LazyTensorStorage(capacity, device=torch.device("cpu")),
        sampler=sampler,
        pin_memory=False,
        prefetch=1,
        batch_size=SLICES * (HORIZON + 1),
        **options,
    )


def episode(number, length):
    """Steps that are made one by one. The first has no action or reward, as it is the reset."""
    steps = []
    for step in range(length):
        fields = {
            "obs": torch.tensor([[number, step, length]], dtype=torch.float32),
            "action": torch.full((1, 2), step or float("nan"), dtype=torch.float32),
            "reward": torch.tensor([step / 2 or float("nan")]),
        }
        steps.append(TensorDict(fields, batch_size=(1,)))
    data = torch.cat(steps)
    data["episode"] = torch.full_like(data["reward"], number, dtype=torch.int64)
    return data


def sample(buffer):
    """`[time, slices]`."""
    return buffer.sample().view(-1, HORIZON + 1).permute(1, 0)
