"""Drawing leaves in proportion to their masses.

The tree is wide and has no root, so that it takes few operations: a draw searches the running sum
of the top level, and descends from there. Sums are float64, and are always recomputed from their
children, so they never drift. Ten million leaves have two levels above them.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.functional import pad

from relive.device.edits import new_state, take

FAN = 16
_MOST_AT_TOP = 1 << 16


def widths_for(leaves: int) -> list[int]:
    """Of each level, from the leaves up. Each has `FAN` times the nodes of the next."""
    depth = 1
    while leaves > _MOST_AT_TOP * FAN**depth + FAN**depth:
        depth += 1
    top = -(-leaves // FAN**depth)
    return [top * FAN**level for level in range(depth, -1, -1)]


def levels_over(masses: Tensor, widths: list[int]) -> list[Tensor]:
    """A tree for one draw. Its `masses` may be booleans."""
    levels = [pad(masses, (0, widths[0] - masses.shape[0]))]
    for _ in widths[1:]:
        levels.append(levels[-1].view(-1, FAN).sum(1, dtype=torch.float64))
    return levels


def draw(levels: list[Tensor], uniform: Tensor) -> tuple[Tensor, Tensor]:
    """A leaf for each number in [0, 1), and whether any has mass. If so, all those drawn have."""
    top = levels[-1]
    ends = top.cumsum(0)
    target = uniform * ends[-1]
    nodes = torch.searchsorted(ends, target, right=True).clamp_max(top.shape[0] - 1)
    # Rounding can point at an empty node, more so where the sum is taken in parallel.
    nodes = torch.where(take(top, nodes) > 0, nodes, top.argmax())
    rest = target - take(ends - top, nodes)
    order = torch.arange(FAN, device=top.device, dtype=torch.uint8)
    for level in levels[-2::-1]:
        children = take(level.view(-1, FAN), nodes).double()
        starts = children.cumsum(1) - children
        reached = (children > 0) & (starts <= rest.clamp_min(0).unsqueeze(1))
        child = (reached * order).amax(1, keepdim=True).long()
        rest = rest - starts.gather(1, child).squeeze(1)
        nodes = nodes * FAN + child.squeeze(1)
    return nodes, ends[-1] > 0


class Tree:
    """Keeps the sum under each node, and the least mass there that is not zero."""

    def __init__(self, leaves: int, device: torch.device) -> None:
        widths = widths_for(leaves)
        self.levels = [new_state([width], torch.float64, device) for width in widths]
        self.masses = self.levels[0]
        self._least = [new_state([width], torch.float64, device, torch.inf) for width in widths[1:]]

    def least(self) -> Tensor:
        return self._least[-1].amin()

    def refresh(self, leaves: Tensor | None = None) -> None:
        """Recompute what lies above these `leaves`, or above all."""
        nodes = leaves
        for level, least in enumerate(self._least):
            nodes = None if nodes is None or nodes.shape[0] >= least.shape[0] else nodes // FAN
            sums = _children(self.levels[level], nodes)
            if level:
                candidates = _children(self._least[level - 1], nodes)
            else:
                candidates = torch.where(sums > 0, sums, torch.inf)
            _set(self.levels[level + 1], nodes, sums.sum(1))
            _set(least, nodes, candidates.amin(1))


def _children(level: Tensor, nodes: Tensor | None) -> Tensor:
    return level.view(-1, FAN) if nodes is None else take(level.view(-1, FAN), nodes)


def _set(level: Tensor, nodes: Tensor | None, values: Tensor) -> None:
    if nodes is None:
        level.copy_(values)
    else:
        level.index_put_((nodes,), values)
