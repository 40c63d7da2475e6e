"""Random numbers whose whole state is one tensor: SplitMix64 (Steele, Lea and Flood, 2014).

A torch generator cannot be traced, and keeps its state on the host.
"""

from __future__ import annotations

import torch
from torch import Tensor

from relive.device.edits import Counter

# As int64, whose products wrap around as those of uint64 do.
_GAMMA, _FIRST, _SECOND = (
    number - 2**64 for number in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


class RandomState:
    def __init__(self, seed: int, device: torch.device) -> None:
        self.counter = Counter(seed, device)
        # Given a literal, a C++ compiler proves that the loop overflows, and miscompiles it.
        self._gamma = Counter(_GAMMA, device)

    def uniform(self, count: int) -> Tensor:
        """float64 numbers in [0, 1), of 53 bits. One times n rounds to less than n."""
        counter = self.counter.value
        bits = (counter + torch.arange(count, device=counter.device)) * self._gamma.value
        counter.add_(count)
        bits = _xorshift(bits, 30) * _FIRST
        bits = _xorshift(bits, 27) * _SECOND  # the last shift would change only the lowest bits
        return (bits >> 11).double() * 2.0**-53 + 0.5


def _xorshift(bits: Tensor, by: int) -> Tensor:
    return bits ^ ((bits >> by) & ((1 << 64 - by) - 1))  # `>>` repeats the sign
