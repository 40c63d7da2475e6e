"""The rows that are stored, and full buffers of them in each library."""

from __future__ import annotations

from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict

OBSERVATION, ACTION, EPISODE = 17, 6, 1000
ALPHA, BETA = 0.6, 0.4


@dataclass(frozen=True)
class Settings:
    rows: int = 1_000_000
    batch: int = 256


def control_rows(count: int) -> TensorDict:
    """Steps of a control task, in episodes of 1,000."""
    done = (torch.arange(count) % EPISODE == EPISODE - 1)[:, None]
    following = {
        "observation": torch.randn(count, OBSERVATION),
        "reward": torch.randn(count, 1),
        "done": done,
        "terminated": done.clone(),
    }
    step = {"observation": torch.randn(count, OBSERVATION), "action": torch.randn(count, ACTION)}
    return TensorDict(step | {"next": following}, [count])


def pixel_rows(count: int = 20_000) -> TensorDict:
    rows = control_rows(count)
    for key in ("observation", ("next", "observation")):
        rows[key] = torch.randint(0, 256, (count, 4, 84, 84), dtype=torch.uint8)
    return rows


def as_arrays(rows: TensorDict) -> dict[str, np.ndarray]:
    return {key: value.numpy() for key, value in rows.flatten_keys("_").items()}


def full_buffer(
    library: ModuleType, rows: TensorDict, *, prioritized: bool = False, **options: Any
) -> Any:
    """The same program for Relive and for `torchrl.data`."""
    options.setdefault("storage", library.LazyTensorStorage(len(rows)))
    if prioritized:
        buffer = library.TensorDictPrioritizedReplayBuffer(alpha=ALPHA, beta=BETA, **options)
    else:
        buffer = library.TensorDictReplayBuffer(**options)
    index = buffer.extend(rows.clone(recurse=False))
    if prioritized:
        buffer.update_priority(index, torch.rand(len(rows)))
    return buffer


def full_cpprb(rows: TensorDict, *, prioritized: bool = False) -> Any:
    import cpprb

    arrays = as_arrays(rows)
    fields = {key: {"shape": a.shape[1:], "dtype": a.dtype} for key, a in arrays.items()}
    if prioritized:
        buffer = cpprb.PrioritizedReplayBuffer(len(rows), fields, alpha=ALPHA)
        buffer.add(**arrays, priorities=np.random.default_rng(0).random(len(rows)))
    else:
        buffer = cpprb.ReplayBuffer(len(rows), fields)
        buffer.add(**arrays)
    return buffer


def full_sb3(rows: TensorDict, kind: str = "ReplayBuffer", **options: Any) -> Any:
    from gymnasium.spaces import Box
    from stable_baselines3.common import buffers

    spaces = Box(-np.inf, np.inf, (OBSERVATION,)), Box(-1, 1, (ACTION,))
    buffer = getattr(buffers, kind)(len(rows), *spaces, device="cpu", **options)
    # It adds only one step at a time, so its arrays are filled directly.
    arrays = as_arrays(rows)
    buffer.observations[:, 0] = arrays["observation"]
    buffer.next_observations[:, 0] = arrays["next_observation"]
    buffer.actions[:, 0] = arrays["action"]
    buffer.rewards[:] = arrays["next_reward"]
    buffer.dones[:] = arrays["next_done"]
    buffer.timeouts[:] = 0
    buffer.full = True
    return buffer


def tianshou_batch(rows: TensorDict) -> Any:
    from tianshou.data import Batch

    arrays = as_arrays(rows)
    return Batch(
        obs=arrays["observation"],
        act=arrays["action"],
        rew=arrays["next_reward"][:, 0],
        terminated=arrays["next_terminated"][:, 0],
        truncated=np.zeros(len(rows), bool),
        done=arrays["next_done"][:, 0],
        obs_next=arrays["next_observation"],
    )


def full_tianshou(rows: TensorDict, *, prioritized: bool = False) -> Any:
    from tianshou.data import PrioritizedReplayBuffer, ReplayBuffer

    full = ReplayBuffer.from_data(**tianshou_batch(rows.clone()))
    if not prioritized:
        return full
    buffer = PrioritizedReplayBuffer(len(rows), alpha=ALPHA, beta=BETA)
    buffer.update_weight(buffer.update(full), np.random.default_rng(0).random(len(rows)))
    return buffer
