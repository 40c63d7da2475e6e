"""N-step windows in which some agents are done before the others."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from relive.engine import boundaries
from relive.engine.columns import Columns
from relive.fields.entries import as_tensor, leaves
from relive.records.items import stack
from relive.records.structure import Path, lookup
from relive.records.tensordicts import replace_entry
from relive.runtime.devices import CPU, send


@dataclass
class Group:
    """The agents whose flags lie under `parent`."""

    parent: Path
    steps: Tensor  # how many steps of each window each agent takes, in the shape of a flag
    shape: tuple[int, ...]  # of the agents: a flag's, without trailing ones
    early: tuple[Tensor, ...]  # the window and the agent, wherever one takes fewer than all
    final: dict[Path, Tensor]  # for each of those, the entries of the last step that it takes

    def has_one_each(self, values: Tensor) -> bool:
        return values.shape[1 : 1 + len(self.shape)] == self.shape

    def until_done(self, rewards: Tensor, n: int) -> Tensor:
        """The rewards of windows of `n` steps, with zeros after each agent's last step."""
        spread = [1] * (rewards.ndim - 1 - len(self.shape))
        places = torch.arange(n, device=CPU).view(n, *[1] * (rewards.ndim - 1))
        over = places >= self.steps.view(-1, 1, *self.shape, *spread)
        return rewards.masked_fill(send(over.flatten(0, 1), rewards.device), 0)

    def stop_early(self, data: object) -> None:
        """Give the agents that stop early their own entries of their own last steps."""
        for path, final in self.final.items():
            entry = lookup(data, path)
            if not isinstance(entry, Tensor) or not self.has_one_each(entry):
                continue
            if self.parent == ("next",) and entry.ndim < self.steps.ndim:
                continue  # a shared vector that happens to be as long as the agents are many
            window, *agent = (send(index, entry.device) for index in self.early)
            each = torch.arange(len(window), device=entry.device)
            entry[(window, *agent)] = final[(each, *agent)]
            replace_entry(data, path, entry)  # of a lazy stack, we changed a copy


def groups_in(columns: Columns, flags: list[Path], slots: Tensor, steps: Tensor) -> list[Group]:
    """The groups of agents in the windows `slots[i, : steps[i]]`."""
    stored = {
        path: _as_flags(values, path)
        for path, values in columns.entries(flags, slots.view(-1)).items()
        if boundaries.is_stored(values)
    }
    groups, teams = [], boundaries.teams_of(stored)
    for parent in dict.fromkeys(path[:-1] for path in stored):
        own = [values for path, values in stored.items() if path[:-1] == parent]
        widest = max(own, key=Tensor.numel)
        if widest.numel() > slots.numel() or parent in teams:
            alike = [each.reshape(widest.shape) for each in own if each.numel() == widest.numel()]
            shared = [each for each in own if each.numel() == slots.numel()]
            alike += [each.view(-1, *[1] * (widest.ndim - 1)) for each in shared]
            done = torch.unflatten(functools.reduce(torch.logical_or, alike), 0, slots.shape)
            groups.append(_group(columns, parent, done, slots, steps))
    return groups


def group_of(groups: list[Group], path: Path, rewards: Tensor) -> Group | None:
    """Whose rewards these are, unless all agents share them."""
    fitting = [group for group in groups if group.has_one_each(rewards)]
    if around := [group for group in fitting if path[: len(group.parent)] == group.parent]:
        return max(around, key=lambda group: len(group.parent))
    return fitting[0] if len(groups) == len(fitting) == 1 else None


def _group(columns: Columns, parent: Path, done: Tensor, slots: Tensor, steps: Tensor) -> Group:
    shape = tuple(done.shape[2:])
    while shape[-1:] == (1,):
        shape = shape[:-1]
    most = steps.view(-1, *[1] * (done.ndim - 2))
    taken = torch.minimum((done.cumsum(1) == 0).sum(1) + 1, most)
    early = (taken < most).view(-1, *shape).nonzero(as_tuple=True)
    final = {}
    if len(early[0]):
        last = slots[early[0], taken.view(-1, *shape)[early] - 1]
        last, which = torch.unique(last, return_inverse=True)
        records = columns.read(last)
        found = leaves(lookup(stack(records) if type(records) is list else records, parent), parent)
        final = {
            path: values[send(which, values.device)]
            for path, values in found.items()
            if isinstance(values, Tensor)
        }
    return Group(parent, taken, shape, early, final)


def _as_flags(values: object, path: Path) -> Tensor:
    if isinstance(values, list):  # in which a record may lack the flag
        given = [None if value is None else as_tensor(value, path) for value in values]
        unset = torch.zeros_like(next(value for value in given if value is not None))
        values = [unset if value is None else value for value in given]
    return (as_tensor(values, path) != 0).to(CPU)
