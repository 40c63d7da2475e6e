"""Reads the attributes of any collector, TorchRL's too. Sizes are in steps, without frame skip."""

import math
from functools import partial
from types import SimpleNamespace
from typing import Any

from torch import nn


def total_steps_of(collector: object) -> int | None:
    return _size(collector, "total_frames")


def batch_steps_of(collector: object) -> int | None:
    # TorchRL's `frames_per_batch` is that of one environment.
    return _size(collector, "requested_frames_per_batch") or _size(collector, "frames_per_batch")


def random_steps_of(collector: object) -> int:
    return _size(collector, "init_random_frames") or 0


def buffer_of(collector: object) -> Any:
    """The buffer that the collector writes to, if any."""
    return getattr(collector, "replay_buffer", None)


def yields_rewards(collector: object) -> bool:
    """TorchRL's collectors yield nothing of the steps that they write to a buffer."""
    return not _is_torchrls(collector) or buffer_of(collector) is None


def takes_weights(collector: object) -> bool:
    """TorchRL's collectors refuse an update if they act at random or by a plain function."""
    policy = getattr(collector, "policy", None)
    if _is_torchrls(collector) and policy is not None and not isinstance(policy, nn.Module):
        return False
    return hasattr(collector, "update_policy_weights_")


def checkpoint_member_of(collector: Any) -> object:
    """TorchRL's collectors without weights load their own state only with ``strict=False``."""
    if not _is_torchrls(collector) or takes_weights(collector):
        return collector
    load = partial(collector.load_state_dict, strict=False)
    return SimpleNamespace(state_dict=collector.state_dict, load_state_dict=load)


def _is_torchrls(collector: object) -> bool:
    return any(kind.__module__.startswith("torchrl.") for kind in type(collector).__mro__)


def _size(collector: object, name: str) -> int | None:
    size = getattr(collector, name, None)
    return int(size) if isinstance(size, int | float) and 0 < size < math.inf else None
