"""Batches of whole groups of records, and the index that finds records by a key."""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import is_non_tensor
from torch import Tensor

from relive.engine.boundaries import MissingKey, as_ids
from relive.engine.convert import to_scores
from relive.engine.state import State
from relive.engine.structure import NestedKey, Path, as_path, describe
from relive.parts import whole_number
from relive.positions import Info, slots_of
from relive.samplers.base import BuiltinSampler
from relive.storages.base import Storage

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
Packed = NDArray[np.bytes_]

_STRATEGIES = ("random", "recency", "reward", "variance")
_BLOCK = 1024
_LOWEST = np.iinfo(np.int64).min
UNREADABLE = _LOWEST  # the key of a record whose entries are missing or invalid


def pack(*columns: Integers | int) -> Packed:
    """Rows of integers as byte strings that sort as the rows do."""
    words = np.empty((np.size(columns[0]), len(columns)), ">i8")
    for place, column in enumerate(columns):
        words[:, place] = column ^ _LOWEST
    return words.view(f"S{8 * len(columns)}")[:, 0]


def unpack(rows: Packed) -> Integers:
    """The columns that `pack` was given."""
    words: Integers = rows.view(">i8").reshape(-1, rows.itemsize // 8) ^ _LOWEST
    return words.T


def to_sortable(numbers: Floats) -> Integers:
    """Integers that sort as the numbers do."""
    bits = np.abs(numbers).view(np.int64)
    return np.where(numbers < 0, -bits, bits)


def from_sortable(keys: Integers) -> Floats:
    numbers: Floats = np.copysign(np.abs(keys).view(np.float64), keys)
    return numbers


def one_number_each(values: Any, count: int, path: Path, reduce: Callable[..., Any]) -> Floats:
    """`reduce` of each record's values along axis 1, or NaN where they are not numbers."""
    if isinstance(values, list):
        unwrapped = (value.data if is_non_tensor(value) else value for value in values)
        return np.concatenate([_numbers(value, 1, path, reduce) for value in unwrapped])
    return _numbers(values, count, path, reduce)


def _numbers(values: Any, count: int, path: Path, reduce: Callable[..., Any]) -> Floats:
    try:
        table = to_scores(values, path).numpy().reshape(count, -1).astype(np.float64)
    except (TypeError, ValueError):
        return np.full(count, math.nan)
    with np.errstate(all="ignore"):
        return reduce(table, axis=1) if table.size else np.full(count, math.nan)


class SortedRows:
    """A set of packed rows in derived arrays: sorted blocks under one directory.

    It is read only by rank, so that no answer depends on how the blocks came to be split.
    """

    def __init__(self, state: State, name: str, columns: int) -> None:
        # Two neighbours always hold at least half a block.
        blocks, dtype = 4 * state.ring.capacity // _BLOCK + 4, f"S{8 * columns}"
        rows = state.derived(f"{name}/rows", np.int64, blocks * _BLOCK * columns)
        self._rows = rows.view(dtype).reshape(blocks, _BLOCK)
        self._used = state.derived(f"{name}/used", np.int64, 1)
        # The directory, by place in the order. The blocks named past the used places are free.
        self._blocks = state.derived(f"{name}/blocks", np.int64, blocks)
        self._sizes = state.derived(f"{name}/sizes", np.int64, blocks)
        self._floors = state.derived(f"{name}/floors", np.int64, blocks * columns).view(dtype)

    def clear(self) -> None:
        self._blocks[:] = np.arange(len(self._blocks))
        self._used[0], self._sizes[0] = 1, 0

    def __len__(self) -> int:
        return int(self._sizes[: self._used[0]].sum())

    def at(self, ranks: Integers) -> Integers:
        """The columns of the rows at these ranks."""
        ends = self._sizes[: self._used[0]].cumsum()
        places = ends.searchsorted(ranks, "right")
        return unpack(self._rows[self._blocks[places], ranks - ends[places] + self._sizes[places]])

    def ranks(self, rows: Packed) -> Integers:
        """How many rows of the set come before each of these."""
        sizes, places = self._sizes[: self._used[0]], self._places(rows)
        ranks: Integers = sizes.cumsum()[places] - sizes[places]
        for place, part in _runs(places):
            ranks[part] += self._held(place).searchsorted(rows[part])
        return ranks

    def add(self, rows: Packed) -> None:
        """`rows` are sorted, and not in the set."""
        for place, part in _runs(self._places(rows)):
            held, new = self._held(place), rows[part]
            before = held.searchsorted(new)
            if before[0] == before[-1]:
                self._put(place, np.concatenate([held[: before[0]], new, held[before[0] :]]))
            else:
                self._put(place, np.insert(held, before, new))

    def remove(self, rows: Packed) -> None:
        """`rows` are sorted, and in the set."""
        for place, part in _runs(self._places(rows)):
            held = self._held(place)
            found = held.searchsorted(rows[part])
            if found[-1] - found[0] < len(found):
                self._put(place, np.concatenate([held[: found[0]], held[found[-1] + 1 :]]))
            else:
                self._put(place, np.delete(held, found))
        sizes = self._sizes[: self._used[0]]
        for place in np.flatnonzero(sizes[:-1] + sizes[1:] < _BLOCK // 2)[::-1].tolist():
            if sizes[place] + sizes[place + 1] < _BLOCK // 2:
                self._put(place, np.concatenate([self._held(place), self._held(place + 1)]))
                self._shift(place + 1, -1)

    def _places(self, rows: Packed) -> Integers:
        return self._floors[1 : self._used[0]].searchsorted(rows, "right")

    def _held(self, place: int) -> Packed:
        return self._rows[self._blocks[place], : self._sizes[place]]

    def _put(self, place: int, rows: Packed) -> None:
        if len(rows) <= _BLOCK:
            self._rows[self._blocks[place], : len(rows)] = rows
            self._sizes[place] = len(rows)
            return
        pieces = np.array_split(rows, -(-len(rows) // _BLOCK))
        self._shift(place + 1, len(pieces) - 1)
        self._floors[place + 1 : place + len(pieces)] = [piece[0] for piece in pieces[1:]]
        for offset, piece in enumerate(pieces):
            self._put(place + offset, piece)

    def _shift(self, place: int, count: int) -> None:
        """Open `count` places in the directory, or if it is negative, free them."""
        end = self._used[0] + max(count, 0)
        for array in (self._blocks, self._sizes, self._floors):
            array[place:end] = np.roll(array[place:end], count)
        self._used[0] += count


def _runs(places: Integers) -> Iterator[tuple[int, slice]]:
    """Each run of equal places, last first so that splitting a block moves none still to come."""
    end = len(places)
    for begin in [*(np.flatnonzero(places[1:] != places[:-1])[::-1] + 1).tolist(), 0]:
        if begin < end:
            yield int(places[begin]), slice(begin, end)
        end = begin


class Grouped(State, ABC):
    """The stored records in order of (key, score, slot), and each key with its count."""

    kind = "grouped"

    def declare(self) -> None:
        self.records = SortedRows(self, "records", 3)
        self.groups = SortedRows(self, "groups", 2)
        self._row_of = self.derived("row_of", np.int64, 3 * self.ring.capacity).view("S24")
        self._is_indexed = self.derived("is_indexed", np.uint8, self.ring.capacity).view(bool)

    def appended(self, row: int, rows: int) -> None:
        kept = min(rows, self.ring.period)
        self.replaced(self.ring.slots_from((row + rows - kept) % self.ring.period, kept))

    def replaced(self, slots: Tensor) -> None:
        self.patched(slots)

    def patched(self, slots: Tensor) -> None:
        if not slots.numel():
            return
        places = np.unique(slots.numpy())
        try:
            keys, scores = self._read(torch.from_numpy(places))
        except Exception:  # a hook must not raise; `require_readable` does, at the next draw
            keys, scores = np.full(len(places), UNREADABLE), 0
        rows, was_indexed = pack(keys, scores, places), self._is_indexed[places]
        old_rows = self._row_of[places]
        changed = ~was_indexed | (rows != old_rows)
        gone = np.sort(old_rows[changed & was_indexed], kind="stable")
        self.records.remove(gone)
        self.records.add(np.sort(rows[changed], kind="stable"))
        self._row_of[places], self._is_indexed[places] = rows, True
        self._recount(unpack(gone)[0], keys[changed])

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        self.records.clear()
        self.groups.clear()
        self._is_indexed[: self.ring.touched_slots] = False
        if self.columns.readable:
            self.patched(torch.arange(self.ring.stored()))

    def require_readable(self) -> None:
        """Raise, naming the cause, if a stored record could not be indexed."""
        (key,), _, slot = self.records.at(np.zeros(1, np.int64))
        if key != UNREADABLE:
            return
        slots = torch.tensor(slot)
        if self._read(slots)[0][0] != UNREADABLE:  # a later write added the field, as zeros
            self.update(self.rebuild)
            self.require_readable()
            return
        for path, values in self.columns.entries(self.watched, slots).items():
            if values is None or values[0] is None:
                raise MissingKey(f"record {slot[0]} lacks {describe(path)}, which sampling needs")
        raise ValueError(
            f"{describe(path)} must hold finite numbers; record {slot[0]} has {values[0]!r}"
        )

    @abstractmethod
    def _read(self, slots: Tensor) -> tuple[Integers, Integers | int]:
        """The records' keys and scores. Only the last of `watched` may have to be numbers."""

    def _recount(self, gone: Integers, come: Integers) -> None:
        keys, which = np.unique(np.concatenate([gone, come]), return_inverse=True)
        growth = np.bincount(which[len(gone) :], minlength=len(keys))
        growth -= np.bincount(which[: len(gone)], minlength=len(keys))
        keys, growth = keys[growth != 0], growth[growth != 0]
        if not len(keys):
            return
        sizes = np.zeros_like(keys)
        if count := len(self.groups):
            nearest, size = self.groups.at(np.minimum(self.groups.ranks(pack(keys, 0)), count - 1))
            sizes = np.where(nearest == keys, size, 0)
        self.groups.remove(pack(keys, sizes)[sizes > 0])
        self.groups.add(pack(keys, sizes + growth)[sizes + growth > 0])


class PromptGroups(Grouped):
    """Within a group, the newest or the best rewarded record comes first."""

    kind = "prompt_groups"

    def declare(self) -> None:
        super().declare()
        self.watched = [tuple(path) for path in self.config["keys"]]
        self._by_recency: bool = self.config["by_recency"]
        if self._by_recency:
            self._clock = self.array("clock", np.int64, [0])
            self._arrivals = self.per_slot("arrivals", np.int64)

    def replaced(self, slots: Tensor) -> None:
        if self._by_recency:
            self._stamp(slots.numpy())
        self.patched(slots)

    def rebuild(self, new_slots: Tensor | None = None) -> None:
        if self._by_recency:
            ring = self.ring
            oldest_first = np.roll(np.arange(ring.stored()), -ring.cursor * ring.lanes)
            self._stamp(oldest_first[self._arrivals[oldest_first] == 0])  # older than this state
            if new_slots is not None:
                self._stamp(new_slots.numpy())
        super().rebuild()

    def _stamp(self, slots: Integers) -> None:
        self._clock[0] += len(slots)
        self._arrivals[slots] = self._clock[0] - np.arange(len(slots))[::-1]

    def _read(self, slots: Tensor) -> tuple[Integers, Integers | int]:
        entries = self.columns.entries(self.watched, slots)
        prompts = entries[self.watched[0]]
        if prompts is None:
            return np.full(len(slots), UNREADABLE), 0
        keys = np.maximum(as_ids(prompts).numpy(), UNREADABLE + 1)
        if isinstance(prompts, list):
            keys[[prompt is None for prompt in prompts]] = UNREADABLE
        if len(self.watched) == 1:
            return keys, -self._arrivals[slots.numpy()] if self._by_recency else 0
        path = self.watched[1]
        rewards = one_number_each(entries[path], len(slots), path, np.mean)
        return np.where(np.isfinite(rewards), keys, UNREADABLE), to_sortable(-rewards)


class PromptGroupSampler(BuiltinSampler):
    """Draws distinct groups uniformly, and equally many records of each, one group after another.

    A group is the records with one value at `group_key`: an integer, a text or a row of tokens.
    Give `num_groups` or `samples_per_group`; the batch size settles the other. Within a group,
    `strategy` takes records at "random", the newest ("recency"), those of highest mean `reward_key`
    ("reward"), or those whose rewards have the greatest "variance". Where there are too few groups
    or records, some are repeated, with one warning.

    Writes and edits through the buffer are always seen. `cache_groups=False` rereads every record
    for each batch, which is needed only if stored Python objects are changed in place.

    >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
    >>> sampler = PromptGroupSampler(num_groups=1, strategy="reward", reward_key="score")
    >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler)
    >>> _ = buffer.extend({"query": torch.tensor([7, 7, 7]), "score": torch.tensor([2, 1, 3])})
    >>> buffer.sample(2)["score"]
    tensor([3, 2])
    """

    _state_type = PromptGroups
    _has_warned = False

    def __init__(
        self,
        *,
        num_groups: int | None = None,
        samples_per_group: int | None = None,
        group_key: NestedKey = "query",
        strategy: str = "random",
        reward_key: NestedKey = ("next", "reward"),
        cache_groups: bool = True,
    ) -> None:
        if (num_groups is None) == (samples_per_group is None):
            raise TypeError("give exactly one of num_groups and samples_per_group")
        if strategy not in _STRATEGIES:
            raise ValueError(f"strategy must be one of {', '.join(_STRATEGIES)}; got {strategy!r}")
        self.num_groups = self.samples_per_group = None
        if num_groups is None:
            self.samples_per_group = whole_number("samples_per_group", samples_per_group)
        else:
            self.num_groups = whole_number("num_groups", num_groups)
        self.group_key, self.reward_key = group_key, reward_key
        self.strategy = strategy
        self.cache_groups = bool(cache_groups)
        keys = [group_key, reward_key] if strategy in ("reward", "variance") else [group_key]
        self._paths = [as_path(key) for key in keys]

    def _state_config(self) -> dict[str, Any]:
        return {"keys": list(map(list, self._paths)), "by_recency": self.strategy == "recency"}

    def mark_update(self, index: Any, *, storage: Storage | None = None) -> None:
        """Count the records at `index` as the newest. Negative indices are skipped."""
        if storage is not None:
            self._bind(storage._engine)
        binding = self._bound()
        if binding.idle:
            return
        with binding.store.lock:
            ring = binding.store.ring
            slots = slots_of(index, ring).reshape(-1)
            if (slots >= ring.stored()).any():
                raise IndexError(
                    f"index {int(slots.max())} is outside the {ring.stored()} stored records"
                )
            state: PromptGroups = self._state_in(binding.store)
            state.update(state.replaced, slots[slots >= 0])

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        wanted, each = self._layout(batch_size)
        state: PromptGroups = self._state_in(storage._engine)
        if not self.cache_groups:
            state.update(state.rebuild)
        state.require_readable()
        if not batch_size:
            return torch.zeros(0, dtype=torch.int64), {}
        rng, count = np.random.default_rng(self._seeds.next()), len(state.groups)
        chosen = rng.choice(count, min(wanted, count), replace=False)
        keys, sizes = state.groups.at(self._fill(chosen, wanted, "groups in the buffer", rng))
        starts = state.records.ranks(pack(keys, _LOWEST, 0))
        ranks = np.empty((wanted, each), np.int64)
        for group, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True)):
            taken = self._take(state, start, size, min(each, size), rng)
            ranks[group] = self._fill(taken, each, "records in a group", rng)
        return torch.from_numpy(state.records.at(ranks.ravel())[2].copy()), {}

    def _layout(self, batch_size: int) -> tuple[int, int]:
        """The number of groups, and of records from each."""
        name = "samples_per_group" if self.num_groups is None else "num_groups"
        given: int = getattr(self, name)
        other, rest = divmod(batch_size, given)
        if rest:
            raise ValueError(f"the batch size {batch_size} is not divisible by {name}={given}")
        return (other, given) if self.num_groups is None else (given, other)

    def _take(
        self, state: PromptGroups, start: int, size: int, count: int, rng: np.random.Generator
    ) -> Integers:
        """The ranks of `count` records, of the group that has `size` from rank `start` on."""
        if self.strategy == "random":
            return start + rng.choice(size, count, replace=False)
        first = np.arange(start, start + count)
        if self.strategy == "reward":
            return first
        if self.strategy == "recency" or count == size:
            return first[::-1]
        # The subset of greatest variance is some of the highest rewards, and the rest the lowest.
        ends = np.concatenate([first, first + size - count])
        highest = _split_of_greatest_variance(-from_sortable(state.records.at(ends)[1]))
        return np.concatenate([ends[:highest], ends[count + highest :]])[::-1]

    def _fill(self, taken: Integers, wanted: int, what: str, rng: np.random.Generator) -> Integers:
        if len(taken) == wanted:
            return taken
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the batch needs {wanted} {what} and there are {len(taken)}, "
                "so the rest are drawn with replacement",
                stacklevel=2,
            )
        return np.concatenate([taken, rng.choice(taken, wanted - len(taken))])


def _split_of_greatest_variance(rewards: Floats) -> int:
    """How many of the highest to take, given the k highest and then the k lowest, descending."""
    spread = rewards - rewards[0]
    high, low = (spread / (-spread[-1] or 1.0)).reshape(2, -1)
    sums, squares = np.zeros((2, len(high) + 1))
    sums[1:], squares[1:] = (high - low).cumsum(), (high**2 - low**2).cumsum()
    variances = (squares + low @ low) / len(high) - ((sums + low.sum()) / len(high)) ** 2
    # Of equal variances, the last has the greatest total reward.
    return int(np.flatnonzero(variances >= variances.max() - 1e-12)[-1])
