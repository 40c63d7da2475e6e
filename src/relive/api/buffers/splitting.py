"""Finding the episodes in steps that are not in a buffer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from relive.api.buffers.trajectory import Trajectory
from relive.engine import boundaries
from relive.records.structure import NestedKey, lookup
from relive.runtime.errors import EmptyBatch


def iter_trajectories(data: Any, trajectory_key: NestedKey | None = None) -> Iterator[Trajectory]:
    """Split consecutive steps, such as a collector's batch, into episodes.

    Args:
        data: a TensorDict of consecutive steps, with one batch dimension.
        trajectory_key: an id that changes between episodes. With None, episodes end as they do in
            `ReplayBuffer.query`.

    Returns:
        An iterator of the episodes, which are views of `data`.

    Raises:
        ValueError: if `data` has more or fewer batch dimensions than one.
        KeyError: if it has no key that shows where episodes end.

    Examples:
        >>> from tensordict import TensorDict
        >>> steps = TensorDict(episode=torch.tensor([7, 7, 8]), batch_size=[3])
        >>> [len(episode) for episode in iter_trajectories(steps)]
        [2, 1]
    """
    if len(data.batch_size) != 1:
        raise ValueError(f"the steps need one batch dimension; got {list(data.batch_size)}")
    if not len(data):
        return iter(())
    rule = episode_rule(trajectory_key)
    entries = {path: lookup(data, path) for path in boundaries.candidates(rule)}
    last = last_steps(rule, entries, (len(data),))
    return (Trajectory(data[begin:end]) for begin, end in spans(last))


def filter_trajectories(
    data: Any,
    predicate: Callable[[Trajectory], bool] | None = None,
    *,
    trajectory_key: NestedKey | None = None,
) -> list[Trajectory]:
    """Find the episodes in consecutive steps that meet a condition.

    Args:
        data: a TensorDict of consecutive steps, with one batch dimension.
        predicate: a function of a `Trajectory`, or an expression of `traj`. None accepts all.
        trajectory_key: an id that changes between episodes. With None, episodes end as they do in
            `ReplayBuffer.query`.

    Returns:
        The accepted episodes in order, which are views of `data`.

    Raises:
        ValueError: if `data` has more or fewer batch dimensions than one.
        KeyError: if it has no key that shows where episodes end.
    """
    episodes = iter_trajectories(data, trajectory_key)
    return [episode for episode in episodes if predicate is None or predicate(episode)]


def find_start_stop_traj(
    *,
    trajectory: Tensor | None = None,
    end: Tensor | None = None,
    at_capacity: bool,
    cursor: int | Tensor | range | None = None,
    device: torch.device | str | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Find where each episode starts and stops, from its ids or its end flags.

    Args:
        trajectory: each step's episode id, `[steps, *envs]`.
        end: in place of `trajectory`, flags of that shape that are set at last steps.
        at_capacity: whether the steps fill a ring, so that an episode may wrap around.
        cursor: in a full ring, the newest row or the rows of the latest write, where an episode
            is cut. None cuts none.
        device: where to compute. None means on the input's device, where the results always are.

    Returns:
        Each episode's first step, its last step, and its length. The first two are
        `[episodes, 1 + env dims]`: the step, and then the environment.

    Raises:
        TypeError: unless exactly one of `trajectory` and `end` is given.
        ValueError: if there are no steps.

    Examples:
        >>> find_start_stop_traj(trajectory=torch.tensor([1, 2, 2, 1]), at_capacity=True)
        (tensor([[3],
                [1]]), tensor([[0],
                [2]]), tensor([2, 2]))
    """
    given = end if trajectory is None else trajectory
    if given is None or (trajectory is not None and end is not None):
        raise TypeError("give exactly one of trajectory and end")
    if not (steps := len(given)):
        raise EmptyBatch("there are no steps to find episodes in")
    values = given.to(device)
    last = values != (0 if trajectory is None else values.roll(-1, 0))
    if not at_capacity:
        last[-1] = True
    elif cursor is not None:
        last[int(torch.as_tensor(cursor).reshape(-1)[-1])] = True
    last[-1] |= ~last.any(0)
    stop = last.movedim(0, -1).nonzero().roll(1, 1)
    # An episode starts after the previous stop of its lane, whose first follows its last.
    opens_lane = (stop[:, 1:] != stop[:, 1:].roll(1, 0)).any(1)
    opens_lane[0] = True
    start = stop.roll(1, 0)
    start[opens_lane] = stop[opens_lane.roll(-1)]
    start[:, 0] = (start[:, 0] + 1) % steps
    lengths = (stop[:, 0] - start[:, 0]) % steps + 1
    return start.to(given.device), stop.to(given.device), lengths.to(given.device)


def episode_rule(id_key: NestedKey | None) -> dict[str, Any]:
    if id_key is not None:
        return boundaries.rule([id_key], [], ids_suffice=True, hint="check trajectory_key")
    first, *others = boundaries.USUAL_IDS
    ends, hint = boundaries.unit_rule(boundaries.DONE)["ends"], "store one, or set trajectory_key"
    return boundaries.rule([first, "traj_ids", *others], ends, ids_suffice=True, hint=hint)


def last_steps(rule: dict[str, Any], entries: dict[Any, Any], shape: tuple[int, ...]) -> Tensor:
    """Flags of `shape`, whose last dimension is time, where `entries` show an episode's end."""
    ids, ends, known = boundaries.signs(rule, entries, torch.Size(shape).numel())
    if not known and boundaries.candidates(rule):
        raise boundaries.missing(rule)
    ids = ids.view(shape)
    return ends.view(shape) | (ids != ids.roll(-1, -1))


def spans(last: Tensor) -> Iterator[tuple[int, int]]:
    """The begin and end of each episode, from one lane's `last_steps`."""
    return pairwise([0, *(last[:-1].nonzero()[:, 0] + 1).tolist(), len(last)])
