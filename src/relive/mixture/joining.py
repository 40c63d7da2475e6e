"""One batch from its members' parts: stacked, or laid end to end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from tensordict import (
    LazyStackedTensorDict,
    NonTensorData,
    NonTensorStack,
    TensorDict,
    TensorDictBase,
)
from tensordict.utils import is_non_tensor
from torch import Tensor

from relive.engine.positions import Info
from relive.mixture.member import Drawn
from relive.mixture.routing import IDS_KEY, Rows, as_one_tensor, routed_index
from relive.records.convert import indexed
from relive.records.items import count_records, stack
from relive.records.jagged import Packer, is_packed, offsets_of
from relive.records.rows import at_rows, stacked_batches
from relive.records.schema import INDEX_KEY
from relive.records.selecting import only, with_entry
from relive.records.structure import (
    Path,
    as_path,
    describe,
    is_batched,
    lookup,
    map_tensors,
    names_of,
    take,
)
from relive.records.tensordicts import (
    DICT_HOLDER,
    entries_of_tensordict,
    flatten_tensordict,
    names_of_tensordict,
    new_tensordict,
    non_tensor,
    put_entries,
    put_entry,
    unflatten_tensordict,
)
from relive.records.trees import BATCHES
from relive.runtime.devices import CPU

ROUTED_KEY = "routed_index"  # of a concatenated batch, whose "index" would name no one buffer

Part = tuple[int, Drawn]  # with its member
Origin = tuple[int, Sequence[int], Info]  # a part's member, shape and info


def origins_of(parts: list[Part]) -> list[Origin]:
    return [(number, [*part.shape], part.info) for number, part in parts]


def _routed_info(member: int, shape: Sequence[int], info: Info) -> Info:
    return info | {INDEX_KEY: routed_index(member, info[INDEX_KEY], torch.Size(shape))}


class Stacking:
    """Stacks the parts, lazily if they are unlike. A TensorDict gets its routed "index"."""

    def data(self, parts: list[Part], collate_fn: Callable[[Any], Any] | None) -> Any:
        if collate_fn is None and (stacked := _stacked_at_once(parts)) is not None:
            return stacked
        rows = [_annotated(p.data, p.shape, _routed_info(n, p.shape, p.info)) for n, p in parts]
        return (collate_fn or stacked_batches)(rows)

    def info(self, origins: list[Origin]) -> Any:
        infos = [_routed_info(*origin) for origin in origins]
        return stack([TensorDict(info, info[INDEX_KEY].shape) for info in infos])


def _stacked_at_once(parts: list[Part]) -> Any:
    """Parts that are alike are annotated once they are stacked, which is quicker. Else None."""
    first = parts[0][1]
    indices = [as_one_tensor(part.info[INDEX_KEY]) for _, part in parts]
    for (_, part), index in zip(parts, indices, strict=True):
        if index.shape != indices[0].shape or part.info.keys() != first.info.keys():
            return None
    data = stacked_batches([part.data for _, part in parts])
    shape = torch.Size((len(parts), *first.shape))
    if type(data) is not TensorDict:
        return None if isinstance(data, TensorDictBase) else data
    ids = np.array([number for number, _ in parts]).repeat(first.shape.numel()).reshape(shape)
    routed = {IDS_KEY: torch.from_numpy(ids), INDEX_KEY: torch.stack(indices)}
    info = {
        key: torch.stack([part.info[key] for _, part in parts])
        for key, value in first.info.items()
        if key != INDEX_KEY and isinstance(value, Tensor) and lookup(data, as_path(key)) is None
    }
    return _annotated(data, shape, info | {INDEX_KEY: new_tensordict(routed, shape, None)})


def _annotated(data: Any, shape: torch.Size, info: Info) -> Any:
    if not isinstance(data, TensorDictBase) or data.batch_size[: len(shape)] != shape:
        return data
    for key, value in info.items():
        if key != INDEX_KEY and isinstance(value, Tensor) and data.get(key, None) is None:
            put_entry(data, key, value, len(shape))
    routed = info[INDEX_KEY]
    if data.ndim > len(shape):  # records with batch dimensions of their own
        routed = routed.view(*shape, *[1] * (data.ndim - len(shape))).expand(data.shape)
    if data.device is CPU and type(routed) is DICT_HOLDER:  # quicker than the `to` that `set` calls
        routed = new_tensordict(dict(entries_of_tensordict(routed)), routed.batch_size, CPU)
    put_entries(data, {INDEX_KEY: routed}, data.ndim)
    return data


@dataclass
class Concatenation:
    """Lays batches end to end, on the device of the last.

    Attributes:
        places: where each part is from, as in "offline" or "in shard 2", for errors.
        order: the result is cut into this many equal groups, which are then taken in this order.
        fills: whether a key that only some parts have is zero in the others, or else left out.
        dropped: the keys that were left out.
    """

    places: Sequence[str]
    order: Rows | None = None
    fills: bool = False
    dropped: list[Path] = field(default_factory=list)
    _packer: Packer = field(default_factory=Packer, init=False)

    def join(self, parts: Sequence[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        if LazyStackedTensorDict in map(type, parts):
            return self._column(tuple(parts), ())
        flat = [BATCHES.flatten(part) for part in parts]
        paths, columns = [spec.paths() for _, spec in flat], [leaves for leaves, _ in flat]
        holders = [n for n, part in enumerate(parts) if type(part) is DICT_HOLDER]
        model = holders[-1] if holders else 0  # the part whose containers the result gets
        size, spec = sum(map(_count, parts, columns)), flat[model][1]
        if paths.count(paths[0]) < len(paths):
            keyed = [dict(zip(*pair, strict=True)) for pair in zip(paths, columns, strict=True)]
            if (wanted := self._reconciled(parts, keyed)).keys() != set(paths[model]):
                spec = BATCHES.flatten(_with_entries(parts[model], wanted))[1]
            paths[model] = spec.paths()
            columns = [[own[path] for path in paths[model]] for own in keyed]
        leaves = map(self._column, zip(*columns, strict=True), paths[model])
        whole = spec.traverse([*leaves], partial(_resized, size))
        for number in holders:
            names = names_of_tensordict(parts[number])
            if names and any(names) and parts[number].ndim == whole.ndim and not names_of(whole):
                whole.names = names
        return whole

    def _reconciled(self, parts: Sequence[Any], columns: list[dict[Path, Any]]) -> dict[Path, Any]:
        """Fill or drop the columns that only some parts have. Returns one of each that is left."""
        every = {path: column for own in columns for path, column in own.items()}
        odd = [path for path in every if not all(path in own for own in columns)]
        for path in odd:
            if any(other != path and other[: len(path)] == path for other in odd):
                kinds = [f"is a {type(lookup(part, path)).__name__}" for part in parts]
                self._check_alike(path, kinds, TypeError)
        if self.fills:
            for part, own in zip(parts, columns, strict=True):
                count = _count(part, own.values())
                own |= {path: _zeros(every[path], count) for path in odd if path not in own}
            return every
        if len(odd) == len(every):
            keys = ([*dict.fromkeys(path[0] for path in own)] for own in columns)
            raise KeyError(
                f"no key is both {' and '.join(map('{} ({})'.format, self.places, keys))}"
            )
        self.dropped += odd
        return {path: column for path, column in every.items() if path not in odd}

    def _column(self, parts: tuple[Any, ...], path: Path) -> Any:
        if _are_alike(parts):
            return self._ordered(torch.cat(parts))
        first = parts[0]
        if all(isinstance(part, Tensor) for part in parts):
            if any(map(is_packed, parts)):
                return self._ordered(self._ragged(parts, path))
            return self._ordered(self._tensors(parts, path))
        if (model := next(filter(is_non_tensor, parts), None)) is not None:
            inner = model.batch_size[1:]  # a batch that is a dict has its text in lists
            parts = tuple(non_tensor(p, (len(p), *inner)) if type(p) is list else p for p in parts)
        if all(map(is_non_tensor, parts)):
            return NonTensorStack(*self._ordered([row for p in parts for row in p.unbind(0)]))
        if all(map(is_batched, parts)):  # tensorclasses, or lazy stacks of unlike records
            device = next((p.device for p in reversed(parts) if p.device is not None), None)
            parts = parts if device is None else tuple(_moved(part, device) for part in parts)
            return self._ordered(torch.cat(self._with_same_keys(parts, path)))
        self._check_alike(path, [f"is a {type(part).__name__}" for part in parts], TypeError)
        if isinstance(first, list):
            return self._ordered([item for part in parts for item in part])
        if isinstance(first, np.ndarray):
            return self._ordered(np.concatenate(parts))
        if first is None:
            return None
        raise TypeError(
            f"cannot join batches in which {describe(path)} is a {type(first).__name__}"
        )

    def _ragged(self, parts: Sequence[Tensor], path: Path) -> Tensor:
        """A dense part counts as rows of one length."""
        kinds = ["is ragged" if part.ndim > 1 else "is one number" for part in parts]
        self._check_alike(path, kinds, ValueError)
        values, lengths = [], [0]
        for part in parts:
            if is_packed(part):
                starts = offsets_of(part).tolist()
                values.append(part.values()[starts[0] : starts[-1]])
                lengths += np.diff(starts).tolist()
            else:
                values.append(part.flatten(0, 1))
                lengths += [part.shape[1]] * len(part)
        return self._packer.cut(self._tensors(values, path), [*accumulate(lengths)])

    def _tensors(self, parts: Sequence[Tensor], path: Path) -> Tensor:
        """`torch.cat`, unless the dtype that it promotes to would change a value."""
        last = parts[-1]
        if any(part.shape[1:] != last.shape[1:] for part in parts):
            self._check_alike(path, [f"has shape {[*p.shape[1:]]}" for p in parts], ValueError)
        whole = torch.cat([p if p.device == last.device else p.to(last.device) for p in parts])
        for part in parts:
            if part.dtype == whole.dtype or part.is_floating_point() or part.is_complex():
                continue
            promoted = part.to(whole.dtype)
            if not torch.equal(promoted.real.to(part.dtype), part):
                raise ValueError(
                    f"{describe(path)} is {part.dtype} in some records and {whole.dtype} in "
                    "others, which cannot hold their values; write it in one dtype"
                )
        return whole

    def _with_same_keys(self, parts: Sequence[Any], path: Path) -> list[Any]:
        keys = [set(part.keys()) for part in parts]
        odd = set.union(*keys) - set.intersection(*keys)
        if not self.fills:
            self.dropped += [(*path, key) for key in odd]
            return [part.exclude(*odd) if odd else part for part in parts]
        for key in odd:
            model = next(part.get(key) for part, own in zip(parts, keys, strict=True) if key in own)
            pairs = zip(parts, keys, strict=True)
            parts = [
                p if key in own else with_entry(p, (key,), _zeros(model, len(p)))
                for p, own in pairs
            ]
        return list(parts)

    def _check_alike(self, path: Path, facts: list[str], error: type[Exception]) -> None:
        for fact, place in zip(facts, self.places, strict=True):
            if fact != facts[0]:
                other = fact.removeprefix("is ").removeprefix("has shape ")
                raise error(f"{describe(path)} {facts[0]} {self.places[0]}, but {other} {place}")

    def _ordered(self, whole: Any) -> Any:
        if self.order is None:
            return whole
        width, rest = divmod(len(whole), len(self.order))
        if rest:
            raise ValueError("with shards, a transform or collate_fn must keep the first dimension")
        rows = (
            self.order if width == 1 else (self.order[:, None] * width + np.arange(width)).ravel()
        )
        if isinstance(whole, list):
            return [whole[row] for row in rows]
        if is_packed(whole):
            return at_rows(whole, torch.from_numpy(rows), self._packer)
        if isinstance(whole, Tensor):
            return indexed(whole, torch.from_numpy(rows))
        return whole[rows if isinstance(whole, np.ndarray) else torch.from_numpy(rows)]


def _moved(part: Any, device: torch.device) -> Any:
    if type(part) is DICT_HOLDER:  # whose text has no device, which tensordict 0.8 cannot join
        part = part.copy().clear_device_()
    return part if part.device == device else part.to(device)


def _are_alike(columns: Sequence[Any]) -> bool:
    """Whether all are CPU tensors that differ only in length."""
    first = columns[0]
    for other in columns:
        if type(other) is not Tensor or other.dtype is not first.dtype or not other.is_cpu:
            return False
        if other is not first and other.shape[1:] != first.shape[1:]:
            return False
    return True


def _with_entries(batch: Any, entries: dict[Path, Any]) -> Any:
    """`batch` with just the keys of `entries`; those that it lacks are zero."""
    for path, column in entries.items():
        if lookup(batch, path) is None:
            batch = with_entry(batch, path, _zeros(column, count_records(batch)))
    return only(batch, tuple(entries))


def _zeros(model: Any, count: int) -> Any:
    """What records that lack a key have there: of text None, and of a ragged key no values."""
    if is_packed(model):
        return Packer().cut(model.values()[:0], [0] * (count + 1))
    if is_non_tensor(model):
        return NonTensorData(None, batch_size=(count, *model.batch_size[1:]))
    if isinstance(model, list):
        return [None] * count
    rows = torch.zeros(count, dtype=torch.int64, device=CPU)
    return map_tensors(take(model, rows), torch.zeros_like)


def _count(part: Any, columns: Iterable[Any]) -> int:
    if type(part) is DICT_HOLDER and (shape := part.batch_size):
        return int(shape[0])
    return len(next((column for column in columns if column is not None), ()))


def _resized(size: int, node: Any) -> Any:
    """A container whose entries were joined, with their batch size if it is a TensorDict."""
    if type(node) is not DICT_HOLDER or not node.batch_size:
        return node
    entries, (keys, shape, device, names), _ = flatten_tensordict(node)
    return unflatten_tensordict((keys, torch.Size((size, *shape[1:])), device, names), entries)
