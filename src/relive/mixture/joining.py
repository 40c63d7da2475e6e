"""One batch from its members' parts: stacked, or laid end to end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from tensordict import NonTensorStack, TensorDict, TensorDictBase, is_tensorclass
from tensordict.utils import is_non_tensor
from torch import Tensor

from relive.engine.positions import Info
from relive.mixture.member import Drawn
from relive.mixture.routing import IDS_KEY, Rows, as_one_tensor, routed_index
from relive.records.items import count_records, stack
from relive.records.schema import INDEX_KEY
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
from relive.records.tensordicts import DICT_HOLDER, entries_of_tensordict, new_tensordict, put_entry
from relive.runtime.devices import CPU

ROUTED_KEY = "routed_index"  # of a concatenated batch, whose "index" would name no one buffer

Part = tuple[int, Drawn]  # with its member


def routed_info(member: int, shape: Sequence[int], info: Info) -> Info:
    return info | {INDEX_KEY: routed_index(member, info[INDEX_KEY], torch.Size(shape))}


class Stacking:
    """Stacks the parts, lazily if they are unlike. A TensorDict gets its routed "index"."""

    def data(self, parts: list[Part], collate_fn: Callable[[Any], Any] | None) -> Any:
        if collate_fn is None and (stacked := _stacked_at_once(parts)) is not None:
            return stacked
        rows = [_annotated(p.data, p.shape, routed_info(n, p.shape, p.info)) for n, p in parts]
        return (collate_fn or stack)(rows)

    def info(self, infos: list[Info]) -> Any:
        return stack([TensorDict(info, info[INDEX_KEY].shape) for info in infos])


def _stacked_at_once(parts: list[Part]) -> Any:
    """Parts that are alike are annotated once they are stacked, which is quicker. Else None."""
    first = parts[0][1]
    indices = [as_one_tensor(part.info[INDEX_KEY]) for _, part in parts]
    for (_, part), index in zip(parts, indices, strict=True):
        if index.shape != indices[0].shape or part.info.keys() != first.info.keys():
            return None
    data, shape = stack([part.data for _, part in parts]), torch.Size((len(parts), *first.shape))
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
    put_entry(data, INDEX_KEY, routed, data.ndim)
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

    def join(self, parts: Sequence[Any], path: Path = ()) -> Any:
        first = parts[0]
        if len(parts) == 1:
            return first
        if all(isinstance(part, Tensor) for part in parts):
            return self._ordered(self._tensors(parts, path))
        if all(map(is_non_tensor, parts)):
            return NonTensorStack(*self._ordered([row for p in parts for row in p.unbind(0)]))
        if any(hasattr(part, "tensordicts") for part in parts) and all(map(is_batched, parts)):
            return self._ordered(torch.cat(self._with_same_keys(parts, path)))  # of unlike records
        if all(isinstance(part, Mapping) for part in parts):
            return self._mappings(parts, path)
        self._check_alike(path, [f"is a {type(part).__name__}" for part in parts], TypeError)
        if isinstance(first, tuple):
            columns = enumerate(zip(*parts, strict=True))
            return getattr(first, "_make", tuple)(self.join(c, (*path, n)) for n, c in columns)
        if isinstance(first, list):
            return self._ordered([item for part in parts for item in part])
        if isinstance(first, np.ndarray):
            return self._ordered(np.concatenate(parts))
        if is_tensorclass(first):
            return self._ordered(torch.cat(list(parts)))
        raise TypeError(
            f"cannot join batches in which {describe(path)} is a {type(first).__name__}"
        )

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

    def _mappings(self, parts: Sequence[Any], path: Path) -> Any:
        rows = [*map(_entries, parts)]
        if any(row.keys() != rows[0].keys() for row in rows):
            rows = [*map(_entries, self._with_same_keys(parts, path))]
        entries = {key: self.join([row[key] for row in rows], (*path, key)) for key in rows[0]}
        models = [part for part in reversed(parts) if isinstance(part, TensorDictBase)]
        if not models:
            return entries
        model, alike = models[0], len(models) == len(parts)
        shape = torch.Size((sum(map(len if alike else count_records, parts)), *model.shape[1:]))
        if alike and all(each.shape[1:] == shape[1:] for each in models):
            made = new_tensordict(entries, shape, model.device)
        else:
            made = TensorDict(entries, shape, device=model.device)
        if names := next(filter(None, (names_of(m) for m in models if m.ndim == model.ndim)), None):
            made.names = names
        return made

    def _with_same_keys(self, parts: Sequence[Any], path: Path) -> list[Any]:
        keys = [[*part.keys()] for part in parts]
        odd = {key for own in keys for key in own} - set(keys[0]).intersection(*keys)
        if odd and not self.fills and not path and odd.issuperset(keys[0]):
            found = " and ".join(map("{} ({})".format, self.places, keys))
            raise KeyError(f"no key is both {found}")
        parts = [part.copy() if is_batched(part) else dict(part) for part in parts]
        for key in odd:
            example = next(part.get(key) for part in parts if key in part.keys())  # noqa: SIM118
            for part, own in zip(parts, keys, strict=True):
                if self.fills and key not in own:
                    rows = torch.zeros(count_records(part), dtype=torch.int64, device=CPU)
                    part[key] = map_tensors(take(example, rows), torch.zeros_like)
                elif not self.fills and key in own:
                    del part[key]
        self.dropped += [] if self.fills else [(*path, key) for key in odd]
        return parts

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
        return whole[rows if isinstance(whole, np.ndarray) else torch.from_numpy(rows)]


def _entries(part: Any) -> dict[Any, Any]:
    return entries_of_tensordict(part) if type(part) is DICT_HOLDER else dict(part.items())
