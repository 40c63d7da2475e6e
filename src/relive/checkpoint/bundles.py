"""Small tensors share chunks, so that a state of many does not take a file for each."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from relive.checkpoint import chunks


class Bundle:
    """The small tensors that are not in a chunk yet. `store` writes one, and returns its name."""

    def __init__(self, store: Callable[[bytes], str]) -> None:
        self.nbytes = 0
        self.is_sealed = False  # whether the next tensor is to start another chunk
        self._store = store
        self._tensors: list[Tensor] = []
        self._descriptions: list[dict[str, Any]] = []
        self._copied = 0

    def add(self, tensor: Tensor) -> dict[str, Any]:
        """Its description, which is complete after `spill` or `close`."""
        description = chunks.describe_tensor(tensor) | {"number": len(self._tensors)}
        self._tensors.append(tensor)
        self._descriptions.append(description)
        self.nbytes += tensor.nbytes
        return description

    def copy(self) -> None:
        """From now on, the tensors that were added may change."""
        self._tensors[self._copied :] = [t.detach().clone() for t in self._tensors[self._copied :]]
        self._copied = len(self._tensors)

    def spill(self) -> bool:
        """Put any tensors in a chunk that their descriptions name, and say if there were some."""
        self.is_sealed = False
        if not self._tensors:
            return False
        name = self.close()
        for description in self._descriptions:
            description["in"] = [name, description.pop("number")]
        self._tensors, self._descriptions, self._copied, self.nbytes = [], [], 0, 0
        return True

    def close(self, *last: Tensor) -> str:
        """Put the tensors in the chunk of their page, and return its name."""
        return self._store(chunks.pack([*self._tensors, *last]))
