"""A storage's choice of kinds, and the fields that it gives for a schema."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from relive.fields.base import Field, Kind
from relive.fields.cast import Cast, cast_fields
from relive.fields.images import Images, images_fields
from relive.fields.shared_next import SharedNext
from relive.fields.variable import FORM_OF_KIND, PREFIX, Json, Ragged, VariableField
from relive.heap.codec import Codec, NamedCodec, recipe_of_codec
from relive.records.convert import dtype_name, dtype_named
from relive.records.schema import Leaf, Schema
from relive.records.structure import NestedKey, Path, as_path, describe, leaves, map_tree
from relive.runtime.numbers import whole_number

# What makes the fields for those of a key and its twin that a schema has, or raises ValueError. It
# also gets the kind's place among the storage's, which can name its arrays.
FieldMaker = Callable[[Any, Schema, tuple[Path, ...], int], list[Field]]
KINDS: dict[type[Kind], FieldMaker | None] = {
    Cast: cast_fields,
    Images: images_fields,
    Json: None,  # all variable keys are one field
    Ragged: None,
}
HEAP_PREFIXES = ("frames/", "next/", PREFIX)  # of the arrays that fields keep outside their columns
_IMAGE_INTEGERS = (torch.uint8, torch.uint16)


@dataclass(frozen=True)
class Kinds:
    """The default keeps every key dense."""

    by_path: dict[Path, Kind] = field(default_factory=dict)
    share_next: bool = False
    max_bytes: int | None = None  # of all heaps together
    is_preset: bool = False  # whether it is a FrameStorage's, which format 1 can describe
    come_later: bool = False  # whether the first write may lack a key that has a kind
    declared: tuple[Path, ...] = field(default=(), compare=False)  # in the user's order

    @classmethod
    def given(
        cls, fields: Mapping[NestedKey, Kind] | None, share_next: bool, max_bytes: int | None
    ) -> Kinds:
        """From a storage's arguments."""
        if not isinstance(fields, Mapping | None):
            raise TypeError(f"fields must be a dict from keys to kinds; got {fields!r}")
        if not isinstance(share_next, bool):
            raise TypeError(f"share_next must be True or False; got {share_next!r}")
        by_path: dict[Path, Kind] = {}
        for key, kind in (fields or {}).items():
            if type(kind) not in KINDS:
                raise TypeError(
                    f"fields[{key!r}] must be a kind from relive.fields, such as "
                    f"Cast(torch.bfloat16) or Images(); got {kind!r}"
                )
            if by_path.setdefault(path := as_path(key), kind) != kind:
                raise ValueError(f"fields gives {describe(path)} two kinds")
        for path in sorted(by_path, key=len):
            if path in by_path and by_path.pop(("next", *path), by_path[path]) != by_path[path]:
                raise ValueError(
                    f"fields gives {describe(('next', *path))} another kind than its twin"
                )
        limit = None if max_bytes is None else whole_number("max_bytes", max_bytes)
        return cls(dict(sorted(by_path.items())), share_next, limit, declared=tuple(by_path))

    @classmethod
    def described_in(cls, stored: Mapping[str, Any]) -> Kinds:
        """Those of a manifest, or of a snapshot."""
        if (frames := stored.get("frames")) is not None:
            kind = Images(frames["codec"], stack_dim=frames["stack_dim"])
            cameras: dict[Path, Kind] = {tuple(key): kind for key in frames["keys"]}
            return cls(cameras, False, frames.get("max_bytes"), is_preset=True)
        if (kinds := stored.get("kinds")) is None:
            return cls()
        by_path = fields_from_json(kinds["fields"])
        later = tuple(map(tuple, kinds.get("come_later", ())))
        options = bool(kinds["share_next"]), kinds.get("max_bytes"), False
        return cls(by_path, *options, "come_later" in kinds, later)

    def arguments(self) -> dict[str, Any]:
        """Those of `given` that are not the default."""
        given = {"fields": self.by_path, "share_next": self.share_next, "max_bytes": self.max_bytes}
        return {name: value for name, value in given.items() if value}

    def description(self, *, with_limit: bool) -> dict[str, Any]:
        """The entries that a manifest gets, or without the limit, a snapshot."""
        limit = {"max_bytes": self.max_bytes} if with_limit else {}
        if self.is_preset:
            kind = vars(next(iter(self.by_path.values())))
            settings = {"stack_dim": kind["stack_dim"], "codec": kind["codec"]}
            return {"frames": {"keys": [[*path] for path in self.by_path]} | settings | limit}
        if self.is_default:
            return {}
        if self.are_dense and not with_limit:
            return {"format": 2}  # for the sake of the recipe
        kinds = {"fields": fields_to_json(self.by_path), "share_next": self.share_next}
        later = {"come_later": [*map(list, self.declared)]} if self.come_later else {}
        return {"kinds": kinds | later | limit, "format": 2}

    @property
    def is_default(self) -> bool:
        return self.are_dense and self.max_bytes is None

    @property
    def are_dense(self) -> bool:
        return not (self.by_path or self.share_next)

    @property
    def use_heaps(self) -> bool:
        return self.share_next or any(type(kind) is not Cast for kind in self.by_path.values())

    def forms(self) -> dict[Path, str]:
        """Those that kinds give to their keys and their twins."""
        declared = ((key, FORM_OF_KIND.get(type(kind))) for key, kind in self.by_path.items())
        return {path: form for key, form in declared if form for path in (key, ("next", *key))}

    def check_same_layout(self, saved: Kinds) -> None:
        ours, theirs = ((fields_to_json(k.by_path), k.share_next) for k in (self, saved))
        if ours != theirs:
            raise ValueError(f"the saved storage holds {saved}, and this one {self}")

    def __str__(self) -> str:
        if self.are_dense:
            return "plain tensors"
        by_key = {path[0] if len(path) == 1 else path: kind for path, kind in self.by_path.items()}
        what = "frames" if self.is_preset else "tensors"
        return f"{what} with fields={by_key} and share_next={self.share_next}"

    def fields(self, schema: Schema) -> list[Field]:
        """All that are not dense, unmapped. Raises ValueError if the schema does not fit."""
        known: dict[Path, Leaf] = dict(leaves(schema))
        variable = {path: leaf for path, leaf in known.items() if leaf.form}
        last: list[Field] = [VariableField(variable)] if variable else []
        fields: list[Field] = []
        for number, (key, kind) in enumerate(self.by_path.items()):
            if (paths := self._paths_of(key, kind, known)) and (make := KINDS[type(kind)]):
                fields += make(kind, schema, paths, number)
        if not self.share_next:
            return fields + last
        taken = {path for each in fields + last for path in each.paths}
        for path, leaf in known.items():
            twin = known.get(pair := ("next", *path))
            if twin is None or path[:1] == ("next",) or taken & {path, pair}:
                continue
            dense = Field((path, pair), leaf)
            if (twin.dtype, twin.shape) == (leaf.dtype, leaf.shape) and SharedNext.suits(dense):
                fields.append(dense)
        return [SharedNext(each) if SharedNext.suits(each) else each for each in fields] + last

    def _paths_of(self, key: Path, kind: Kind, known: dict[Path, Leaf]) -> tuple[Path, ...]:
        paths = tuple(path for path in (key, ("next", *key)) if path in known)
        if odd := [path for path in paths if known[path].form != FORM_OF_KIND.get(type(kind))]:
            raise TypeError(f"{describe(odd[0])} is {known[odd[0]].form}, which {kind} cannot keep")
        if not paths and self.come_later:
            return ()
        if not paths:
            argument = "frame_key" if self.is_preset else "fields"
            found = ", ".join(repr(p[0] if len(p) == 1 else p) for p in known if p) or "no keys"
            raise ValueError(f"{argument} names {describe(key)}, but the data has {found}")
        dtype = known[paths[0]].dtype
        is_image = dtype in _IMAGE_INTEGERS or dtype.is_floating_point
        if isinstance(kind, Images) and not (is_image or self.is_preset):
            raise ValueError(
                f"Images keeps uint8, uint16 or floats, but {describe(paths[0])} is "
                f"{dtype_name(dtype)}"
            )
        return paths


def stored_schema(schema: Schema, fields: list[Field]) -> Schema:
    """The schema of what the columns hold."""
    columns = {path: each.column(path) for each in fields for path in each.paths}
    stored: Schema = map_tree(
        schema, lambda path, leaf: replace(columns.get(path, leaf), optional=leaf.optional)
    )
    return stored


def fields_to_json(by_path: Mapping[Path, Kind]) -> list[list[Any]]:
    return [
        [[*path], type(kind).__name__, {name: _to_json(v) for name, v in vars(kind).items()}]
        for path, kind in by_path.items()
    ]


def fields_from_json(entries: list[list[Any]]) -> dict[Path, Kind]:
    known = {kind.__name__: kind for kind in KINDS}
    if unknown := [name for _, name, _ in entries if name not in known]:
        raise ValueError(f"it has a field of kind {unknown[0]}; a newer Relive may read it")
    return {
        tuple(path): known[kind](**{name: _from_json(value) for name, value in settings.items()})
        for path, kind, settings in entries
    }


def _to_json(setting: object) -> object:
    if isinstance(setting, torch.dtype):
        return {"dtype": dtype_name(setting)}
    return recipe_of_codec(setting) if isinstance(setting, Codec) else setting


def _from_json(setting: object) -> object:
    if not isinstance(setting, dict):
        return setting
    if "dtype" in setting:
        return dtype_named(setting["dtype"])
    return NamedCodec({"name": setting["name"], "arguments": setting["arguments"]})
