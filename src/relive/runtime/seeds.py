"""One 63-bit seed per batch, drawn from a torch generator; the native core expands it."""

from __future__ import annotations

from typing import Any

import torch
import xxhash

from relive.runtime.devices import CPU, if_present
from relive.runtime.torch_modes import ordinary_tensors


class Seeds:
    """Draws from `generator`, or from torch's global one. Not for two threads at once."""

    def __init__(self, generator: torch.Generator | None = None) -> None:
        if generator is not None and not isinstance(generator, torch.Generator):
            raise TypeError(f"generator must be a torch.Generator; got {type(generator).__name__}")
        self.generator = generator
        with ordinary_tensors():
            device = "cpu" if generator is None else generator.device
            self._cell = torch.zeros(1, dtype=torch.int64, device=device)
        self._value = self._cell.numpy().data if generator is None else None  # quicker than `item`

    def next(self) -> Any:
        if self._value is not None:
            self._cell.random_()
            return self._value[0]
        return self._cell.random_(generator=self.generator).item()

    def continued_from(self, saved: torch.Generator) -> Seeds:
        """Seeds in the state of `saved`, from the generator that the user gave if there is one."""
        if self.generator is None or self.generator.device != saved.device:
            return Seeds(saved)
        self.generator.set_state(saved.get_state())
        return self

    def digest(self) -> int:
        """A seed that depends on all that was drawn so far. It draws nothing."""
        return _digest((self.generator or torch.default_generator).get_state())

    def snapshot(self) -> dict[str, Any] | None:
        if self.generator is None:
            return None
        return {"device": str(self.generator.device), "state": self.generator.get_state()}

    def __reduce__(self) -> tuple[Any, ...]:
        # As bytes: multiprocessing would send a tensor through shared memory that is gone too soon.
        if (saved := self.snapshot()) is None:
            return Seeds, ()
        return _rebuild, (saved["device"], saved["state"].numpy().tobytes())


def generator_from(saved: dict[str, Any]) -> torch.Generator:
    """On a machine without its device, one on the CPU that is seeded by its state."""
    if saved["device"] != "cpu" and if_present(saved["device"]) is CPU:
        return torch.Generator().manual_seed(_digest(saved["state"]))
    return torch.Generator(saved["device"]).set_state(saved["state"])


def _digest(state: torch.Tensor) -> int:
    return xxhash.xxh3_64_intdigest(state.numpy().data) >> 2


def _rebuild(device: str, state: bytes) -> Seeds:
    values = torch.frombuffer(bytearray(state), dtype=torch.uint8)
    return Seeds(generator_from({"device": device, "state": values}))
