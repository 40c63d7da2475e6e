"""What a trainer's checkpoint holds besides the parts that it was given."""

import dataclasses
import random
from typing import Any

import numpy as np
import torch


@dataclasses.dataclass
class TrainerProgress:
    """A run's counters, and the latest metrics. Checkpoints store these field names."""

    frames: int = 0
    optim_steps: int = 0
    logged_frames: int = 0
    unlogged: dict[str, float] = dataclasses.field(default_factory=dict)
    on_bar: dict[str, float] = dataclasses.field(default_factory=dict)

    def state_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(dataclasses.asdict(TrainerProgress(**state)))


class GlobalRandomState:
    def state_dict(self) -> dict[str, Any]:
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],  # type: ignore[no-untyped-call]
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])
