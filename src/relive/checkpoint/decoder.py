"""The values that `encoder.py` wrote. Decoding runs no code, unless pickles are allowed."""

from __future__ import annotations

import json
import pickle
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from tensordict import LazyStackedTensorDict, NonTensorData, NonTensorStack, TensorDict
from torch import Tensor

from relive.checkpoint import chunks
from relive.checkpoint.encoder import COLLECTIONS, FACTORIES
from relive.checkpoint.folder import CheckpointError, FolderReader
from relive.checkpoint.tables import StoredTable
from relive.records.convert import dtype_named
from relive.records.jagged import Packer
from relive.records.structure import find_class
from relive.runtime.devices import if_present
from relive.runtime.torch_modes import ordinary_tensors


@dataclass(frozen=True)
class StoredState:
    """A state that has yet to be decoded, as any process that reaches its folder can."""

    folder: FolderReader
    page: dict[str, Any]
    allow_pickle: bool
    is_member: bool = False  # then the page's chunk may hold only other members' tensors

    def read(self) -> Any:
        """Its records stay on disk."""
        decoder = Decoder(self.folder, allow_pickle=self.allow_pickle)
        with ordinary_tensors():  # an optimizer, for one, keeps the tensors that it is given
            return decoder.member(self.page) if self.is_member else decoder.page(self.page)

    def members(self) -> dict[object, StoredState]:
        """The entries of a dict, by name. This reads no chunk."""
        match self.page["value"]:
            case {"page": page}:
                return replace(self, page=page).members()
            case {"dict": pairs} | {"ordered_dict": [pairs, _]}:
                return {
                    name: replace(self, page=self.page | {"value": tree}, is_member=True)
                    for name, tree in pairs
                    if isinstance(name, str | int)
                }
        return {}

    def member(self, name: object) -> StoredState:
        if name not in (members := self.members()):
            raise ValueError(f"it has no member {name!r}; it has {listed(members)}")
        return members[name]


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


class StoredShards(Sequence[Any]):
    """The states of a buffer's shards. Each is decoded when it is first asked for."""

    def __init__(self, states: list[StoredState]) -> None:
        self.as_they_are: list[Any] = [*states]

    def __len__(self) -> int:
        return len(self.as_they_are)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in range(len(self))[index]]
        if isinstance(state := self.as_they_are[index], StoredState):
            self.as_they_are[index] = state.read()
        return self.as_they_are[index]


def with_tables_read(state: Any) -> Any:
    """A loaded state that no longer refers to its files, so that it can outlive them or be sent."""
    if type(state) is dict:
        return {key: with_tables_read(item) for key, item in state.items()}
    if type(state) in (list, StoredShards):
        return [with_tables_read(item) for item in state]
    return state.read() if isinstance(state, StoredTable) else state


class Decoder:
    def __init__(self, folder: FolderReader, *, allow_pickle: bool) -> None:
        self._folder, self._allow_pickle = folder, allow_pickle
        self._chunk = ""  # of the page being decoded
        self._small: dict[str, Tensor] | None = None  # that chunk's tensors, once it is read
        self._bundles: dict[str, dict[str, Tensor]] = {}
        self._packer = Packer()

    def page(self, page: dict[str, Any]) -> Any:
        outer = self._chunk, self._small
        self._chunk = page["chunk"]
        self._small = small = chunks.load(self._folder.chunk(self._chunk))
        if "value" in page:
            value = self.decode(page["value"])
        else:
            value = self.decode(json.loads(small[str(len(small) - 1)].numpy().tobytes()))
        self._chunk, self._small = outer
        return value

    def member(self, page: dict[str, Any]) -> Any:
        """A part of a page, whose chunk is read only if the part has a tensor there."""
        self._chunk, self._small = page["chunk"], None
        return self.decode(page["value"])

    def decode(self, node: object) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        if tag in COLLECTIONS:
            return COLLECTIONS[tag](self.decode(content))
        match tag, content:
            case "tensor", description:
                return self._tensor(description)
            case "jagged", [values, offsets]:
                return self._jagged(self.decode(values), self.decode(offsets).tolist())
            case "pages", pages:
                return [item for page in pages for item in self.page(page)]
            case "page", page:
                return self.page(page)
            case "dict", [["_shards", [{"dict": _} | {"page": _}, *_] as trees], ["_rng", rng]]:
                pages = (t.get("page") or {"chunk": self._chunk, "value": t} for t in trees)
                states = [StoredState(self._folder, page, self._allow_pickle) for page in pages]
                return {"_shards": StoredShards(states), "_rng": self.decode(rng)}
            case "dict", pairs:
                return self._dict(pairs)
            case "ordered_dict" | "counter", [pairs, attributes]:
                mapping = (OrderedDict if tag == "ordered_dict" else Counter)(self._dict(pairs))
                vars(mapping).update(self._dict(attributes))
                return mapping
            case "defaultdict", [pairs, factory]:
                return defaultdict(factory and FACTORIES[factory], self._dict(pairs))
            case "deque", [items, most]:
                return deque(self.decode(items), most)
            case "namedtuple", [name, items]:
                return find_class(name)._make(self.decode(items))
            case "float" | "complex", text:
                return float(text) if tag == "float" else complex(text)
            case "bytes", tensor:
                return self.decode(tensor).numpy().tobytes()
            case "dtype", name:
                return dtype_named(name)
            case "device", name:
                return torch.device(name)
            case "table", description:
                return StoredTable(self._folder, description)
            case "numpy", [dtype, shape, data]:
                array = np.frombuffer(self.decode(data), dtype)  # which refuses object dtypes
                return array[0] if shape is None else array.reshape(shape).copy()
            case "non_tensor", [data, batch, *names]:
                return _named(NonTensorData(self.decode(data), batch_size=batch), *names)
            case "lazy_stack" | "non_tensor_stack", [members, dim, *names]:
                kind = LazyStackedTensorDict if tag == "lazy_stack" else NonTensorStack
                return _named(kind(*self.decode(members), stack_dim=dim), *names)
            case "tensordict", {
                "entries": entries,
                "batch": batch,
                "names": names,
                "device": device,
                "class": name,
            }:
                made = TensorDict(
                    self.decode(entries), batch, device=device and if_present(device), names=names
                )
                return made if name is None else find_class(name).from_tensordict(made)
            case "pickle", data:
                if not self._allow_pickle:
                    raise CheckpointError(
                        f"{self._folder.manifest} holds pickled Python objects, and loading those "
                        "can run any code; pass allow_pickle=True if you trust it"
                    )
                return pickle.loads(self.decode(data))
        raise ValueError(f"unknown or malformed tag {tag!r}")

    def _dict(self, pairs: list[Any]) -> dict[Any, Any]:
        return {self.decode(key): self.decode(item) for key, item in pairs}

    def _jagged(self, values: Tensor, starts: list[int]) -> Tensor:
        bounds = [0, *starts, len(values)]
        if not starts or any(type(s) is not int for s in starts) or bounds != sorted(bounds):
            raise ValueError("the offsets of a jagged tensor do not fit its values")
        return self._packer.cut(values, starts)

    def _tensor(self, description: dict[str, Any]) -> Tensor:
        if "table" in description:
            (tensor,) = StoredTable(self._folder, description["table"]).read()
        else:
            dtype = dtype_named(description["dtype"])
            tensor = chunks.unpack(self._stored(description), dtype, description["shape"])
        if "device" in description:
            tensor = tensor.to(if_present(description["device"]))
        if "parameter" in description:
            return torch.nn.Parameter(tensor, "requires_grad" in description)
        return tensor.requires_grad_() if "requires_grad" in description else tensor

    def _stored(self, description: dict[str, Any]) -> Tensor:
        if "in" not in description:
            if self._small is None:
                self._small = chunks.load(self._folder.chunk(self._chunk))
            return self._small[str(description["number"])]
        name, number = description["in"]
        # Each is handed out once: equal bundles are one file, and their tensors must stay apart.
        if str(number) not in self._bundles.get(name, ()):
            self._bundles[name] = chunks.load(self._folder.chunk(name))
        return self._bundles[name].pop(str(number))


def _named(value: Any, names: list[str | None] | None = None) -> Any:
    if names is not None:
        value.names = names
    return value
