"""Batches of consecutive steps: an episode is chosen, then a slice of it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from relive import _native
from relive.api.parts import setting
from relive.api.samplers.base import BuiltinSampler
from relive.api.storages.base import Storage
from relive.engine.index import Index
from relive.engine.positions import MASK_KEY, Info
from relive.engine.ring import INTERLEAVED, MANY_WRITERS
from relive.engine.store import Store
from relive.indexes import boundaries
from relive.indexes.episodes import Episodes, Fragments, RunIndex
from relive.records.convert import to_slots, to_tensor
from relive.records.items import stack
from relive.records.structure import NestedKey, Path, as_path
from relive.runtime import devices
from relive.runtime.numbers import whole_number

Span = bool | int | tuple[bool | int, bool | int]
Layout = tuple[Tensor, Tensor, Tensor, Tensor]  # slots; which are first, last and real steps


class SliceSampler(BuiltinSampler):
    """Draws an episode uniformly, then a slice of it uniformly. The batch size counts steps.

    No slice crosses the end of an episode, a lane, the write head, or another writer's steps.

    Args:
        num_slices, slice_len: give one; the batch size decides the other.
        traj_key: an id that changes between episodes. If none is given, the attribute is the
            one that was found.
        end_key, end_keys: flags set at an episode's last step, by all agents if each has one.
            Without any of these three, the first stored of `("collector", "traj_ids")`, `"episode"`
            and `("next", "done")` counts.
        ends, trajectories: the flags or ids themselves, one per slot, for a fixed dataset.
        fragmented: join steps by their id and `step_key`, wherever they lie.
        step_key: a step's number, which also shows that another writer goes on with an episode.
        cache_values, compile, use_gpu: tuning hints, which change nothing here.
        strict_length: skip episodes that are too short. Otherwise they give a shorter slice.
        pad_output: repeat the last step of a short slice, and add `("collector", "mask")`.
        span: let slices hang over an episode's (start, end) and be cut short. True allows any
            overhang; an integer k allows k steps at the start, and keeps k + 1 at the end.
        output_layout: "flat", or "batch_time" for `[slices, steps]` with `time_dim_name`.
        truncated_key: in a flat batch, is replaced by the slices' ends, which `done` also gets.
        slice_end_key: marks the slices' ends in a "batch_time" batch.
        init_key: if stored, is also set at the slices' starts.
        replacement: False makes a `SliceSamplerWithoutReplacement`.

    >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
    >>> sampler = SliceSampler(slice_len=3, output_layout="batch_time")
    >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler)
    >>> _ = buffer.extend({"episode": torch.tensor([0, 0, 1, 1, 1]), "x": torch.arange(5)})
    >>> buffer.sample(6)["x"]
    tensor([[2, 3, 4],
            [2, 3, 4]])
    """

    _index_type: type[Index] = Episodes
    _index_is_tuple = _needs_order = True
    _ids_suffice: ClassVar[bool] = True
    num_slices: int | None = setting(replaces="slice_len")
    slice_len: int | None = setting()  # which counts while it is set, in place of `num_slices`
    end_key: NestedKey | None = setting(replaces="end_keys")
    end_keys: Sequence[NestedKey] | None = setting(replaces="end_key")
    traj_key: NestedKey | None = setting(found=lambda self: self._found_traj_key())
    step_key: NestedKey = setting()
    fragmented: bool = setting(fixed=True)
    ends: Tensor | None = setting(fixed=True)
    trajectories: Tensor | None = setting(fixed=True)
    truncated_key: NestedKey | None = setting()
    init_key: NestedKey | None = setting()
    span: tuple[bool | int, bool | int] = setting()
    output_layout: str = setting(fixed=True)
    time_dim_name: str | None = setting()

    def __new__(cls, *args: Any, replacement: bool = True, **options: Any) -> Any:
        if replacement or cls is not SliceSampler:
            return super().__new__(cls)
        from relive.api.samplers.slice_epochs import SliceSamplerWithoutReplacement

        return super().__new__(SliceSamplerWithoutReplacement)  # which Python then initialises

    def __init__(
        self,
        *,
        num_slices: int | None = None,
        slice_len: int | None = None,
        end_key: NestedKey | None = None,
        end_keys: Sequence[NestedKey] | None = None,
        traj_key: NestedKey | None = None,
        step_key: NestedKey = "step_count",
        fragmented: bool = False,
        ends: Tensor | None = None,
        trajectories: Tensor | None = None,
        truncated_key: NestedKey | None = ("next", "truncated"),
        init_key: NestedKey | None = "is_init",
        strict_length: bool = True,
        pad_output: bool = False,
        span: Span = False,
        output_layout: str = "flat",
        slice_end_key: NestedKey = ("collector", "slice_end"),
        time_dim_name: str | None = "time",
        cache_values: bool = False,
        compile: Any = False,
        use_gpu: Any = False,
        replacement: bool = True,
    ) -> None:
        if (num_slices is None) == (slice_len is None):
            raise TypeError("give exactly one of num_slices and slice_len")
        self._check_replacement(replacement)
        if pad_output and strict_length:
            raise ValueError("pad_output=True needs strict_length=False")
        self.num_slices, self.slice_len = num_slices, slice_len
        self.end_key, self.end_keys, self.traj_key = end_key, end_keys, traj_key
        self.step_key, self.fragmented = step_key, fragmented
        self.ends, self.trajectories = ends, trajectories
        self.truncated_key, self.init_key = truncated_key, init_key
        self.strict_length, self.pad_output = strict_length, pad_output
        self.span = span  # type: ignore[assignment]
        self.output_layout, self.slice_end_key = output_layout, slice_end_key
        self.time_dim_name = time_dim_name
        self._configure()
        if fragmented:
            self._index_type, self._needs_order = Fragments, False

    def _configure(self) -> None:
        for name in ("num_slices", "slice_len"):
            if (value := getattr(self, name)) is not None:
                self._normalize(**{name: whole_number(name, value)})
        span: Any = self.span
        self._normalize(span=(span[0], span[1]) if isinstance(span, tuple | list) else (span, span))
        self._check_options()
        truncated = self.truncated_key
        self._end_paths = None if truncated is None else _end_paths(as_path(truncated))
        self._init = None if self.init_key is None else as_path(self.init_key)
        self._smallest_batch = self.slice_len or self.num_slices or 1
        self._is_flat = self.output_layout == "flat"
        self._time_name = None if self._is_flat else self.time_dim_name
        self._flag_paths = [*self._end_paths[1:]] if self._is_flat and self._end_paths else []
        self._flag_paths += [self._init] if self._init else []

    def _recipe(self) -> dict[str, Any]:
        recipe = super()._recipe()
        if recipe["arguments"].get("slice_len") is not None:
            recipe["arguments"]["num_slices"] = None
        if "traj_key" in recipe["arguments"] and self._given_traj_key is None:
            recipe["arguments"]["traj_key"] = None
        return recipe

    @property
    def _given_traj_key(self) -> NestedKey | None:
        return vars(self).get("traj_key")

    def _found_traj_key(self) -> NestedKey | None:
        if self._binding is None:
            return None
        store = self._binding.store
        with store.lock:
            if not store.ring.stored():
                return None
            first = torch.zeros(1, dtype=torch.int64, device=devices.CPU)
            paths = map(tuple, self._state_config()["ids"])
            found = (path for path in paths if store.columns.read_key(path, first) is not None)
            return next(map(_key, found), None)

    def _check_options(self) -> None:
        given = [tensor for tensor in (self.ends, self.trajectories) if tensor is not None]
        flags = self.end_key is not None or self.end_keys is not None
        faults = {
            "give end_key or end_keys, not both": self.end_key is not None
            and self.end_keys is not None,
            "end_keys must be a list of keys": isinstance(self.end_keys, str)
            or self.end_keys in ([], ()),
            "ends and trajectories each replace every other way to find episodes": (
                len(given) > 1 or (given and (flags or self._given_traj_key or self.fragmented))
            ),
            "fragmented=True uses traj_key and step_key, not end flags": self.fragmented and flags,
            "output_layout must be 'flat' or 'batch_time'": self.output_layout
            not in ("flat", "batch_time"),
            "span must be booleans or integers from 0": not all(
                isinstance(s, int) and s >= 0 for s in self.span
            ),
        }
        for message, applies in faults.items():
            if applies:
                raise ValueError(message)
        self._state_config()  # which checks the keys
        if self.slice_len is not None:
            self._overhang(self.slice_len)

    def _state_config(self) -> dict[str, Any]:
        ids = [] if self._given_traj_key is None else [self._given_traj_key]
        ends = [self.end_key] if self.end_key is not None else list(self.end_keys or ())
        given = (
            "ids" if self.trajectories is not None else "ends" if self.ends is not None else None
        )
        explicit = bool(ids or ends or given)
        if not explicit:
            ids, ends = [*boundaries.USUAL_IDS], [] if self.fragmented else [boundaries.DONE]
        suffice = self._ids_suffice and not explicit
        rule = boundaries.rule(ids, ends, ids_suffice=suffice, hint="set traj_key or end_key")
        return rule | {"given": given, "step": list(as_path(self.step_key))}

    def _state_elsewhere(self, store: Store) -> Any:
        # An index that follows from the records alone lets one sampler serve several buffers.
        kind, config = self._index_type, self._state_config()
        if kind not in (Episodes, Fragments) or config["given"]:
            return super()._state_elsewhere(store)
        return store.index(store.find_index(kind, config) or store.add_index(kind, config))

    def _initial_arrays(self) -> dict[str, Tensor]:
        given = (
            self.trajectories
            if self.ends is None
            else (to_tensor(self.ends, ("ends",)) != 0).long()
        )
        if given is None:
            return {}
        values = to_slots(given).reshape(-1)
        return {"given": values, "given_count": torch.tensor([len(values)], device=devices.CPU)}

    def _choose(self, storage: Storage, stored: int, batch_size: int) -> tuple[Tensor, Info]:
        count, steps = self._shape(batch_size)
        index: Any = self._state_in(storage._engine)
        padded = steps if self.pad_output or not self._is_flat else 0

        def choose() -> tuple[Layout, Info, int]:
            slices, info = self._slices(index, count, steps)
            return index.runs.lay_out(slices, padded), info, len(slices)

        layout, info, count = index.verified(choose, _slots_of_choice)
        slots, starts, _, _ = layout
        if slots.numel() < count * steps:
            warnings.warn(
                "some slices were cut short, so the batch is smaller than asked", stacklevel=1
            )
        for key, per_slice in info.items():
            info[key] = _native.repeat_over(per_slice, starts)
        info |= self._marks(index, layout)
        if self._is_flat:
            return slots, info
        shape = (count, steps)
        return slots.view(shape), {
            key: torch.unflatten(value, 0, shape) for key, value in info.items()
        }

    def _slices(self, index: Any, count: int, steps: int) -> tuple[_native.Slices, Info]:
        """`count` slices, or fewer at an epoch's end; and values that belong to each."""
        seed = self._seeds.next()
        ranks = _native.draw_uniform(count, self._long_runs(index, steps), seed)
        return self._cut(index, ranks, steps, seed), {}

    def _cut(self, index: RunIndex, ranks: Tensor, steps: int, seed: int) -> _native.Slices:
        lost, kept = self._overhang(steps)
        return index.runs.draw(ranks, steps, lost, kept, seed)

    def _long_runs(self, index: RunIndex, steps: int) -> int:
        if not (found := index.long_runs(self._shortest_episode(steps))):
            raise self._none_long_enough(index, self._shortest_episode(steps))
        return found

    def _shortest_episode(self, steps: int) -> int:
        return steps if self.strict_length else 1

    @staticmethod
    def _none_long_enough(index: RunIndex, steps: int) -> RuntimeError:
        split = " Writers that interleave end each other's episodes, unless fragmented=True."
        return RuntimeError(
            f"no stored episode has {steps} steps; the longest has {index.longest_run()}. "
            "Wait for more data, ask for shorter slices, or pass strict_length=False."
            + split
            * (index.ring.counters[MANY_WRITERS] == INTERLEAVED)
        )

    def _blocked_reason(self, storage: Storage, batch_size: int) -> str | None:
        _, steps = self._shape(batch_size)
        if not storage._ring().stored():
            return super()._blocked_reason(storage, batch_size)
        index: RunIndex = self._state_in(storage._engine)
        index.require_keys()
        if not index.long_runs(self._shortest_episode(steps)):
            return f"an episode of {self._shortest_episode(steps)} steps"
        return None

    def _available(self, storage: Storage, batch_size: int) -> int:
        return (
            0
            if self._blocked_reason(storage, batch_size)
            else int(self._state_in(storage._engine).runs.windows())
        )

    def _shape(self, batch_size: int) -> tuple[int, int]:
        """How many slices a batch has, and how many steps each."""
        name, given = (
            ("slice_len", self.slice_len) if self.slice_len else ("num_slices", self.num_slices)
        )
        if given is None:
            raise RuntimeError("set one of num_slices and slice_len")
        if batch_size % given or not batch_size:
            raise RuntimeError(
                f"the batch size {batch_size} counts steps: make it a multiple of {name}={given}"
            )
        return (batch_size // given, given) if self.slice_len else (given, batch_size // given)

    def _overhang(self, steps: int) -> tuple[int, int]:
        """How many steps a slice may lose at an episode's start, and must keep at its end."""
        left, right = self.span
        if (left is not True and left >= steps) or (right is not True and right >= steps):
            raise ValueError(f"span must be less than the slices' {steps} steps; got {self.span}")
        lost = steps - 1 if left is True else int(left)
        if right is True:
            return lost, 1
        return lost, right + 1 if right else steps

    def _marks(self, index: RunIndex, layout: Layout) -> Info:
        slots, starts, ends, real = layout
        stored = index.columns.entries(self._flag_paths, slots)
        marks: Info = {}
        if not self._is_flat:
            marks[self.slice_end_key] = ends
        elif self._end_paths is not None:
            truncated, done, terminated = self._end_paths
            marks[_key(done)] = flags = _either(_flags(stored[done]), ends)
            if flags.numel() > ends.numel():  # every agent is cut off
                ends = _either(torch.zeros_like(flags), ends)
            marks[_key(truncated)] = ends
            final = _flags(stored[terminated])
            marks[_key(terminated)] = torch.zeros_like(ends) if final is None else final
        if self._init is not None and (first := _flags(stored[self._init])) is not None:
            marks[_key(self._init)] = _either(first, starts)
        if self.pad_output or (not self._is_flat and (not self.strict_length or any(self.span))):
            marks[MASK_KEY] = real
        return marks


def _slots_of_choice(chosen: tuple[Layout, Info, int]) -> Tensor:
    return chosen[0][0]


def _end_paths(truncated: Path) -> tuple[Path, Path, Path]:
    return (
        truncated,
        boundaries.sibling(truncated, "done"),
        boundaries.sibling(truncated, "terminated"),
    )


def _key(path: Path) -> Any:
    return path if len(path) > 1 else path[0]


def _flags(values: Any) -> Tensor | None:
    """The entries as booleans, unless a record lacks its own."""
    if values is None or (type(values) is Tensor and values.dtype is torch.bool):
        return values
    if isinstance(values, list):
        return None if any(value is None for value in values) else _flags(stack(values))
    return to_tensor(values, ()).bool()


def _either(stored: Tensor | None, marks: Tensor) -> Tensor:
    if stored is None:
        return marks.clone()
    if stored.is_cpu:
        return _native.either(stored.contiguous(), marks)
    return stored | devices.send(marks, stored.device).view(-1, *[1] * (stored.ndim - 1))
