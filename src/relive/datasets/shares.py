"""Which of a dataset's episodes are wanted, and each rank's share of them."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from relive.datasets.contents import Dataset
from relive.runtime.numbers import whole_number

Lengths = dict[int, int]  # the steps of each episode, by its number, in the dataset's order


def chosen_episodes(dataset: Dataset, episodes: Iterable[int] | str | None) -> Lengths:
    """With None, all."""
    known = dataset.lengths
    if not sum(known.values()):
        raise ValueError(f"{dataset.path} holds no steps")
    if episodes is None:
        return dict(known)
    listed = _named_subset(dataset, episodes) if isinstance(episodes, str) else episodes
    listed = listed.tolist() if hasattr(listed, "tolist") else listed
    if not isinstance(listed, Iterable):
        raise TypeError(f"episodes must be a list of episode numbers; got {episodes!r}")
    wanted: set[int] = set()
    for given in listed:
        if (number := whole_number("an episode's number", given, 0)) not in known:
            raise ValueError(
                f"{dataset.path} has no episode {number}; it has {len(known):,}, numbered from "
                f"{min(known)} to {max(known)}"
            )
        if number in wanted:
            raise ValueError(f"episodes lists episode {number} twice")
        wanted.add(number)
    if not wanted:
        raise ValueError("episodes must list at least one episode, or be None for all")
    return {number: length for number, length in known.items() if number in wanted}


def _named_subset(dataset: Dataset, name: str) -> list[int]:
    subsets: dict[str, list[int]] = getattr(dataset, "subsets", {})
    if name not in subsets:
        known = f"only {', '.join(map(repr, subsets))}" if subsets else "none; list their numbers"
        raise ValueError(f"{dataset.path} has no subset of episodes {name!r}: it names {known}")
    return subsets[name]


def shares_of(lengths: Lengths, world_size: int) -> list[Lengths]:
    """Whole episodes: the longest first, each to the rank that has the fewest steps so far."""
    if world_size > (count := sum(map(bool, lengths.values()))):
        raise ValueError(f"world_size={world_size} needs an episode for each rank; got {count}")
    loads, owners = [(0, rank) for rank in range(world_size)], {}
    for number in sorted(lengths, key=lambda number: -lengths[number]):
        steps, owners[number] = loads[0]
        heapq.heapreplace(loads, (steps + lengths[number], owners[number]))
    shares: list[Lengths] = [{} for _ in range(world_size)]
    for number, length in lengths.items():
        shares[owners[number]][number] = length
    return shares
