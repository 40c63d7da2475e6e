"""The files that TorchRL's `dumps` writes: JSON, and raw arrays. Its pickles are never opened."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from relive.checkpoint.descriptors import opened
from relive.checkpoint.folder import MAX_MANIFEST_BYTES, read_file
from relive.records.convert import dtype_named
from relive.records.schema import MAX_FIELD_DIMS
from relive.records.structure import MAX_DEPTH, Branch, Key, as_names
from relive.records.variable import JSON, objects_of
from relive.runtime.devices import CPU
from relive.runtime.refusals import is_refusal

_PIECE_BYTES = 8 << 20
_SINGLE_TENSOR = "_-single-tensor-_"


@dataclass(frozen=True)
class ArrayFile:
    path: Path
    dtype: torch.dtype
    shape: tuple[int, ...]

    def copy_into(self, target: Tensor) -> None:
        """Fill `target` with the first rows, a piece at a time."""
        if not target.numel():
            return
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with opened(self.path, os.O_RDONLY) as fd, open(fd, "rb", closefd=False) as file:
            for piece in torch.split(target, max(_PIECE_BYTES // row_bytes, 1)):
                raw = torch.empty(len(piece) * row_bytes, dtype=torch.uint8, device=CPU)
                if file.readinto(raw.numpy().data) != len(raw):
                    raise ValueError(f"{self.path} was cut short while it was read")
                values = raw != 0 if self.dtype is torch.bool else raw.view(self.dtype)
                piece.copy_(values.view(piece.shape))

    def read(self, rows: int) -> Tensor:
        if rows > self.shape[0]:
            raise ValueError(f"{self.path} has {self.shape[0]} rows, and {rows} are stored")
        values = torch.empty(rows, *self.shape[1:], dtype=self.dtype, device=CPU)
        self.copy_into(values)
        return values


@dataclass(frozen=True)
class NonTensors:
    """Text or JSON, with a value in each place of `array`."""

    array: NDArray[np.object_]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


@dataclass(frozen=True)
class StoredRows:
    """The filled rows of each field, as a table that `copy_fields` streams."""

    files: list[ArrayFile | Tensor]  # a tensor holds only the filled rows
    rows: int

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[Tensor]:
        for file in self.files:
            yield torch.empty(self.rows, *file.shape[1:], dtype=file.dtype, device="meta")

    def copy_into(self, targets: list[Tensor]) -> None:
        for file, target in zip(self.files, targets, strict=True):
            target.copy_(file) if isinstance(file, Tensor) else file.copy_into(target)

    def read(self) -> list[Tensor]:
        return [file if isinstance(file, Tensor) else file.read(self.rows) for file in self.files]


class Folder:
    """Names are looked up among its entries and links are refused, so none leads out of it."""

    def __init__(self, path: Path, depth: int = 0) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"the records are nested more than {MAX_DEPTH} deep")
        self.path, self._depth = path, depth
        entries = list(path.iterdir())
        self._entries = {e.name: e for e in entries} | {unquote(e.name): e for e in entries}

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def folder(self, name: str) -> Folder:
        return Folder(self._entry(name, "folder"), self._depth + 1)

    def json(self, name: str, *, holds_records: bool = False) -> dict[str, Any]:
        size = (path := self._entry(name, "file")).stat().st_size
        if size > MAX_MANIFEST_BYTES and not holds_records:
            raise ValueError(f"{path} is larger than {MAX_MANIFEST_BYTES >> 20} MB")
        text = read_file(path, max(size, MAX_MANIFEST_BYTES))
        try:
            body = json.loads(text)
        except (ValueError, RecursionError) as error:
            if not is_refusal(error):
                raise
            raise ValueError(f"{path} is not valid JSON: {error}") from None
        if not isinstance(body, dict):
            raise ValueError(f"{path} does not hold a JSON object")
        return body

    def array(self, name: str, dtype: str, shape: object) -> ArrayFile:
        sizes = shape if isinstance(shape, list) else []
        if not 0 < len(sizes) <= 2 * MAX_FIELD_DIMS or any(
            type(size) is not int or size < 0 for size in sizes
        ):
            raise ValueError(f"{name!r} in {self.path} has the invalid shape {shape!r:.80}")
        kind = dtype_named(dtype.removeprefix("torch."))
        needed = math.prod(sizes) * kind.itemsize
        if not needed:  # an empty array has no file
            return ArrayFile(self.path, kind, tuple(sizes))
        path = self._entry(f"{name}.memmap", "file")
        if (found := path.stat().st_size) != needed:
            raise ValueError(f"{path} has {found} bytes, but {dtype} {shape} needs {needed}")
        return ArrayFile(path, kind, tuple(sizes))

    def tensordict(self) -> Branch:
        """The TensorDict that was saved here, or that of a tensorclass, as a tree of files."""
        meta = self.json("meta.json")
        if "shape" not in meta and "_tensordict" in self:
            return self.folder("_tensordict").tensordict()
        if not isinstance(meta.get("shape"), list):
            raise ValueError(f"{self.path} holds a {meta.get('_type')}, which is not plain tensors")
        children: dict[Key, Any] = {}
        for key, entry in meta.items():
            if not isinstance(entry, dict):
                continue
            if entry.get("type") in ("NonTensorData", "NonTensorStack"):
                children[key] = self.folder(key).non_tensors(entry["type"], meta["shape"])
            elif "type" in entry:
                children[key] = self.folder(key).tensordict()
            elif entry.get("is_nested"):
                raise ValueError(f"{key!r} in {self.path} is a nested tensor")
            else:
                children[key] = self.array(key, entry["dtype"], entry["shape"])
        return Branch(
            "tensordict", children, tuple(meta["shape"]), names=as_names(meta.get("_names") or ())
        )

    def non_tensors(self, kind: str, shape: list[int]) -> NonTensors:
        """The non-tensor entry that was saved here, of a TensorDict with this batch size."""
        meta, is_stack = self.json("meta.json", holds_records=True), kind == "NonTensorStack"
        if "data" not in meta or (is_stack and not isinstance(meta["data"], list)):
            raise ValueError(
                f"the values in {self.path} are neither text nor JSON, so only a pickle has them, "
                "and Relive opens none; load it with TorchRL, and extend a Relive buffer from that"
            )
        values = objects_of(JSON, meta["data"], len(shape) * is_stack, (self.path.name,)).array
        if is_stack and values.shape != tuple(shape):
            raise ValueError(f"{self.path} has values of shape {[*values.shape]}, not {shape}")
        return NonTensors(np.broadcast_to(values, shape))

    def pytree(self, described: dict[str, Any]) -> Any:
        """A tree of files, from arrays whose names are paths joined with dots."""
        if list(described) == [_SINGLE_TENSOR]:
            entry = described[_SINGLE_TENSOR]
            return self.array(_SINGLE_TENSOR, entry["dtype"], entry["shape"])
        children: dict[Key, Any] = {}
        groups: dict[str, dict[str, Any]] = {}
        for name, entry in described.items():
            heads = (name[:at] for at, letter in enumerate(name[:256]) if letter == ".")
            head = next(filter(self.__contains__, heads), None)
            if head is None or f"{name}.memmap" in self:  # a key may itself have dots
                children[name] = self.array(name, entry["dtype"], entry["shape"])
            else:
                children.setdefault(head, None)  # which keeps the order of the keys
                groups.setdefault(head, {})[name[len(head) + 1 :]] = entry
        for head, group in groups.items():
            children[head] = self.folder(head).pytree(group)
        if list(children) == [str(number) for number in range(len(children))]:
            return Branch("tuple", dict(enumerate(children.values())))
        return Branch("dict", children)

    def _entry(self, name: str, kind: str) -> Path:
        if (path := self._entries.get(name)) is None:
            raise ValueError(f"{self.path} has no {kind} named {name!r:.80}")
        if path.is_symlink():
            raise ValueError(f"{path} is a link, which may lead out of the checkpoint")
        if not (path.is_dir() if kind == "folder" else path.is_file()):
            raise ValueError(f"{path} is not a {kind}")
        return path
