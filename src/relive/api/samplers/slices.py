"""Batches of consecutive steps: an episode is chosen, then a slice of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Any, ClassVar

import torch
from torch import Tensor

from relive.api.arguments import InitSignature
from relive.api.parts import SavedWords, setting
from relive.api.samplers.base import BuiltinSampler
from relive.api.samplers.prioritized import PrioritizedSampler
from relive.api.samplers.uniform import EPOCH_WORDS, SamplerWithoutReplacement, warn_of_replacement
from relive.engine import boundaries
from relive.engine.binding import IndexStore
from relive.engine.index import Config, Index
from relive.indexes.episodes import Episodes, Fragments
from relive.indexes.epochs import EpisodeEpoch, Stream
from relive.indexes.starts import PrioritizedStarts
from relive.records.convert import to_slots, to_tensor
from relive.records.structure import NestedKey, as_path
from relive.runtime import callers
from relive.runtime.devices import CPU
from relive.runtime.numbers import whole_number
from relive.selectors.base import BuiltinSelector
from relive.selectors.slices import (
    EpochSliceSelector,
    PrioritizedSliceSelector,
    SliceSelector,
    SliceSettings,
    StreamSelector,
)
from relive.selectors.uniform import EpochSettings

Span = bool | int | tuple[bool | int, bool | int]


class SliceSampler(BuiltinSampler):
    """Draws slices, which are runs of consecutive steps of one episode.

    It draws an episode uniformly, and then a slice of it uniformly. The batch size counts steps, so
    it is the number of slices times their length. No slice crosses the end of an episode, a lane
    (one environment's steps with `ndim=2`), the newest step, or another writer's steps.

    Without `traj_key`, `end_key` or `end_keys`, episodes are told apart by the first stored of
    `("collector", "traj_ids")`, `"episode"` and `("next", "done")`. Where neither id is stored, a
    change of LeRobot's `"episode_index"` ends one too.

    Args:
        num_slices: the slices in a batch, whose size must be a multiple of it. Give this or
            `slice_len`.
        slice_len: the steps of a slice. The batch size must be a multiple of it.
        end_key: a flag that is set at an episode's last step, by all agents if each has one.
        end_keys: several such flags, any of which ends an episode, in place of `end_key`.
        traj_key: an id that changes between episodes. If none is given, the attribute of this name
            is the one that was found.
        step_key: a step's number in its episode. It orders `fragmented` steps, and shows that
            another writer goes on with an episode.
        fragmented: join steps by their id and `step_key`, wherever they are stored.
        ends: the end flags themselves, one per slot, for a fixed dataset.
        trajectories: the ids themselves, one per slot, for a fixed dataset.
        truncated_key: in a flat batch, this flag is replaced by the slices' ends, which the `done`
            beside it also gets. None leaves the flags as they are stored.
        init_key: a flag that, if it is stored, is also set at each slice's first step. None leaves
            it as it is.
        strict_length: skip the episodes that are too short for a slice. With False they give a
            shorter one.
        pad_output: fill a short slice by repeating its last step, and add `("collector", "mask")`,
            which is set at the real steps. It needs `strict_length=False`.
        span: let slices hang over an episode's start and end, and be cut short there. It is a pair
            `(start, end)`, or one value for both. True allows any overhang; an integer k allows k
            steps at the start, and keeps at least k + 1 at the end.
        output_layout: "flat" for a batch of `[steps]`, or "batch_time" for `[slices, steps]`.
        slice_end_key: the flag that marks the slices' ends in a "batch_time" batch.
        time_dim_name: the name of the second dimension of a "batch_time" batch. None leaves it
            unnamed.
        cache_values: accepted for TorchRL's programs, and has no effect.
        compile: accepted for TorchRL's programs, and has no effect.
        use_gpu: accepted for TorchRL's programs, and has no effect.
        replacement: with False, you get a `SliceSamplerWithoutReplacement` instead.

    Raises:
        TypeError: unless exactly one of `num_slices` and `slice_len` is given.
        ValueError: if arguments contradict each other, as `ends` and `traj_key` do.

    Examples:
        >>> from relive import LazyTensorStorage, TensorDictReplayBuffer
        >>> sampler = SliceSampler(slice_len=3, output_layout="batch_time")
        >>> buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(10), sampler=sampler)
        >>> _ = buffer.extend({"episode": torch.tensor([0, 0, 1, 1, 1]), "x": torch.arange(5)})
        >>> buffer.sample(6)["x"]
        tensor([[2, 3, 4],
                [2, 3, 4]])
    """

    _index_type: type[Index] = Episodes
    _selector_type: type[BuiltinSelector[Any, Any]] = SliceSelector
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
    strict_length: bool = setting()
    pad_output: bool = setting()
    slice_end_key: NestedKey = setting()
    span: tuple[bool | int, bool | int] = setting()
    output_layout: str = setting(fixed=True)
    time_dim_name: str | None = setting()

    __signature__ = InitSignature()

    def __new__(cls, *args: Any, replacement: bool = True, **options: Any) -> Any:
        if replacement or cls is not SliceSampler:
            return super().__new__(cls)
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
        self._core_settings = self._make_core_settings()
        if fragmented:
            self._index_type = Fragments

    def _make_core_settings(self) -> SliceSettings:
        for name in ("num_slices", "slice_len"):
            if (value := getattr(self, name)) is not None:
                self._normalize(**{name: whole_number(name, value)})
        span: Any = self.span
        self._normalize(span=(span[0], span[1]) if isinstance(span, tuple | list) else (span, span))
        self._check_options()
        truncated = None if self.truncated_key is None else as_path(self.truncated_key)
        settings = SliceSettings(
            self.num_slices,
            self.slice_len,
            bool(self.strict_length),
            bool(self.pad_output),
            self.span,
            self.fragmented,
            self.output_layout == "flat",
            self.time_dim_name,
            None if truncated is None else boundaries.end_flags(truncated),
            None if self.init_key is None else as_path(self.init_key),
            self.slice_end_key,
        )
        if self.slice_len is not None:
            settings.overhang(self.slice_len)  # which checks the span
        return settings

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
        return None if self._binding is None else self._with_index(methodcaller("stored_id_key"))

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
        self._index_config()  # which checks the keys

    def _index_config(self) -> Config:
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

    def _index_elsewhere(self, store: IndexStore) -> Index:
        # An index that follows from the records alone lets one sampler serve several buffers.
        kind, config = self._index_type, self._index_config()
        if kind not in (Episodes, Fragments) or config["given"]:
            return super()._index_elsewhere(store)
        index: Index = store.index(store.find_index(kind, config) or store.add_index(kind, config))
        return index

    def _initial_arrays(self) -> dict[str, Tensor]:
        given = (
            self.trajectories
            if self.ends is None
            else (to_tensor(self.ends, ("ends",)) != 0).long()
        )
        if given is None:
            return {}
        values = to_slots(given).reshape(-1)
        return {"given": values, "given_count": torch.tensor([len(values)], device=CPU)}


@SamplerWithoutReplacement.register
class SliceSamplerWithoutReplacement(SliceSampler):
    """Serves one slice of each episode per epoch. A change in their number starts a new epoch.

    Args:
        drop_last: leave out an epoch's last batch if it would have fewer slices.
        shuffle: draw a new order for each epoch. With False, episodes come in the order of their
            slots.
        **options: passed on to `SliceSampler`, so one must be `num_slices` or `slice_len`.

    Raises:
        ValueError: if `fragmented` is True.
    """

    _index_type, _selector_type = EpisodeEpoch, EpochSliceSelector
    _saved_words: ClassVar[SavedWords] = EPOCH_WORDS
    _saved_settings = ("drop_last", "_ran_out")
    _only_epoch: int | None = None
    drop_last: bool = setting()
    shuffle: bool = setting()

    def __init__(self, *, drop_last: bool = False, shuffle: bool = True, **options: Any) -> None:
        if options.get("fragmented"):
            raise ValueError("fragmented=True samples only with replacement")
        self.drop_last, self.shuffle = drop_last, shuffle
        options.setdefault("replacement", False)
        super().__init__(**options)

    @property
    def len_storage(self) -> int:
        """How many episodes the current epoch has."""
        return int(self._word("len_storage"))

    def _check_replacement(self, replacement: bool | None) -> None:
        warn_of_replacement(self, replacement)

    def _make_core_settings(self) -> SliceSettings:
        epoch = EpochSettings(self.drop_last, self.shuffle, self._only_epoch)
        return replace(super()._make_core_settings(), epoch=epoch)


class StreamingSliceSampler(SliceSampler):
    """Serves each newly completed window of `slice_len` steps once, oldest first.

    Windows do not overlap. Where there are too few new ones for a batch, uniform slices fill it.

    Args:
        slice_len: the steps of a window. The batch size must be a multiple of it.
        **options: passed on to `SliceSampler`. Unless they name keys, both a change of id and
            `("next", "done")` end a window.

    Raises:
        ValueError: if `fragmented` is True.
    """

    _index_type, _selector_type = Stream, StreamSelector
    _ids_suffice = False
    _saved_settings = ("slice_len",)

    def __init__(self, *, slice_len: int, **options: Any) -> None:
        if options.get("fragmented"):
            raise ValueError("a stream's steps must be written in order, not fragmented")
        super().__init__(slice_len=slice_len, **options)

    def _make_core_settings(self) -> SliceSettings:
        if self.slice_len is None:
            raise ValueError("a stream's windows need slice_len, not num_slices")
        return replace(super()._make_core_settings(), streams=True)

    def _index_config(self) -> Config:
        return super()._index_config() | {"steps": self.slice_len}


class PrioritizedSliceSampler(SliceSampler, PrioritizedSampler):
    """Draws slices of episodes, choosing each one's first step by its priority.

    Only the steps where a slice can start are drawn. The first step's importance weight repeats
    over its slice. Priorities and weights are otherwise those of a `PrioritizedSampler`.

    Args:
        max_capacity: the most records of a sampler that has no storage yet. In a buffer it takes
            the storage's size, whatever this is.
        alpha: how much priorities matter. 0 draws uniformly.
        beta: how much of the sampling bias the weights correct. 1 corrects all of it.
        eps: added to each priority, so that a record of priority 0 can still be drawn.
        dtype: that of the weights: `torch.float32` or `torch.float64`.
        reduction: how several values for one record become its priority: "max", "min", "mean",
            "median" or "sum".
        max_priority_within_buffer: give a new record the highest priority among the stored ones,
            instead of the highest ever seen.
        **options: passed on to `SliceSampler`, so one must be `num_slices` or `slice_len`. A slice
            cannot hang over an episode's start. At its end, an integer `span` is how many steps a
            slice may lack, and any span admits the episodes that are short by no more than that.

    Raises:
        ValueError: if `fragmented` is True, or for what either base class refuses.
    """

    _index_type, _selector_type = PrioritizedStarts, PrioritizedSliceSelector

    def __init__(
        self,
        max_capacity: int,
        alpha: float,
        beta: float,
        eps: float = 1e-8,
        dtype: torch.dtype = torch.float32,
        reduction: str = "max",
        *,
        max_priority_within_buffer: bool = False,
        **options: Any,
    ) -> None:
        if options.get("fragmented"):
            raise ValueError("fragmented=True samples only uniformly")
        PrioritizedSampler.__init__(
            self, max_capacity, alpha, beta, eps, dtype, reduction, max_priority_within_buffer
        )
        SliceSampler.__init__(self, **options)

    def _make_core_settings(self) -> SliceSettings:
        self._check_priority_settings()
        settings = super()._make_core_settings()
        if self.span[0]:
            callers.warn("prioritized slices hang only over an episode's end")
            self._normalize(span=(False, self.span[1]))
        return replace(settings, span=self.span, double_weights=self.dtype is torch.float64)

    def _index_config(self) -> Config:
        return super()._index_config() | super(SliceSampler, self)._index_config()
