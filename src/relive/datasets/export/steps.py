"""The episodes of any buffer, a piece at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import torch

from relive.api.adapters.buffers import backend_of, local_backend_of
from relive.api.buffers.local import LocalBackend
from relive.api.buffers.replay_buffer import ReplayBuffer
from relive.api.buffers.resident import ResidentBackend
from relive.api.ensembles.backend import MixtureBackend
from relive.api.storages.tensors import LazyTensorStorage
from relive.datasets.buffer import DatasetBuffer
from relive.datasets.export.cameras import camera_of
from relive.datasets.export.columns import TEXT, Array, Column, arrays_in
from relive.datasets.export.episodes import Slots, find_episodes, rule_for
from relive.datasets.export.keys import TASK, TIMESTAMP, observations_among, split_next
from relive.datasets.formats.lerobot.cameras import TOLERANCE
from relive.datasets.storage import DATASET_INDEX, DatasetStorage
from relive.engine.boundaries import USUAL_IDS
from relive.engine.columns import Keys
from relive.engine.store import atomic
from relive.records.items import stack
from relive.records.schema import INDEX_KEY
from relive.records.structure import NestedKey, Path, describe

_PIECE_BYTES, _PIECE_STEPS = 32 << 20, 1 << 16
_COUNTERS: tuple[Path, ...] = (("step_count",), ("next", "step_count"), ("frame_index",))


class Overwritten(RuntimeError):
    """A writer changed steps that were yet to be read."""


@dataclass(frozen=True)
class ExportOptions:
    """What to export of a buffer, and under which keys."""

    episodes: Sequence[int] | None
    exclude: Keys
    rename: Mapping[Path, Path]
    id_key: NestedKey | None
    task: str | None
    fps: float | None


class Part:
    """One storage, as it was when its episodes were found."""

    def __init__(self, backend: LocalBackend, id_key: NestedKey | None) -> None:
        if backend.selector.traits.consumes or not backend.placer.keeps_order:
            raise ValueError("a consuming buffer or a max-value writer scatters an episode's steps")
        self.records, self.store = backend.records, backend.store
        self.columns: dict[Path, Column | None] = {}
        self.episodes: list[Slots] = []
        self._scan(id_key)

    @atomic
    def _scan(self, id_key: NestedKey | None) -> None:
        self._moment = self.records.ring().now()
        if not self.records.ring().stored():
            return
        first = self.read(np.zeros(1, np.int64), None)
        if () in first:
            raise TypeError("a dataset needs records with keys, such as dicts or TensorDicts")
        self.columns = {p: None if a is None else Column.of(a) for p, a in first.items()}
        numbers = {p: c for p, c in self.columns.items() if c and not c.is_text}
        seen = observations_among(numbers, ())
        twins = [p for p in numbers if p in seen and numbers.get(("next", *p)) == numbers[p]]
        # Cameras are slow to compare, and a lossy codec may change a frame and not its twin.
        carried = [path for path in twins if not camera_of(path, numbers[path])] or twins
        counters = [path for path in _COUNTERS if path in numbers]
        self.episodes = find_episodes(self.records, rule_for(id_key, [*first]), counters, carried)

    def read(self, slots: Slots, keys: Keys | None) -> dict[Path, Array | None]:
        batch = self._copy_out(torch.from_numpy(slots), keys)()
        return arrays_in(stack(batch) if self.records.lists_records else batch)

    @atomic
    def _copy_out(self, slots: torch.Tensor, keys: Keys | None) -> Callable[[], Any]:
        """What decodes the records, and needs no lock."""
        ring, columns = self.records.ring(), self.store.columns
        if ring.cleared_since(self._moment) or ring.changed_since(self._moment, slots):
            raise Overwritten("the buffer was written while it was being exported")
        if columns.decodes_slowly and (decode := columns.unlocked_reader(slots, None, keys)):
            return decode
        batch = self.records.read(slots, None, keys, with_index=False)
        return lambda: batch


class Episode(NamedTuple):
    number: int  # in the export
    source_number: int
    part: Part
    slots: Slots


class Piece(NamedTuple):
    """Consecutive steps of an episode."""

    values: dict[Path, Array]
    start: int
    stop: int
    is_last: bool


class Steps:
    """What a writer writes. Its keys are those after renaming."""

    advance: Callable[[int], None]  # is told of the steps that were written

    def __init__(
        self, buffer: ReplayBuffer, options: ExportOptions, warn: Callable[[str], object]
    ) -> None:
        self.warn, self.dataset = warn, buffer if isinstance(buffer, DatasetBuffer) else None
        parts = [
            Part(backend, options.id_key) for backend in local_backends(buffer, options.id_key)
        ]
        found = [(part, slots) for part in parts for slots in part.episodes]
        self.episodes = [
            Episode(number, source_number, *found[place])
            for number, (place, source_number) in enumerate(self._chosen(found, options.episodes))
        ]
        if not self.episodes:
            raise ValueError("there are no steps to export")
        self.total = sum(len(episode.slots) for episode in self.episodes)
        columns = self._common_columns([*dict.fromkeys(e.part for e in self.episodes)], options)
        self.stored_keys = _renamed(columns, options.rename)
        self.columns = {path: columns[stored] for path, stored in self.stored_keys.items()}
        cameras = (camera_of(path, column) for path, column in self.columns.items())
        self.cameras = {camera.path: camera for camera in cameras if camera}
        self.observations = observations_among(self.columns, self.cameras)
        step_bytes = sum(column.size * column.dtype.itemsize for column in self.columns.values())
        self._piece_length = min(max(_PIECE_BYTES // max(step_bytes, 1), 1), _PIECE_STEPS)
        self._given: dict[Path, Callable[[Episode], object]] = {}  # in place of what is stored
        storages = (part.records.storage for part in parts)
        rates = (each.fps for each in storages if isinstance(each, DatasetStorage))
        self.fps = options.fps or next(filter(None, rates), None) or self._fps_of_timestamps()
        if options.task is not None:
            self.columns[TASK], self._given[TASK] = TEXT, lambda _: options.task
        for path in USUAL_IDS:
            if path in self.columns and self._ids_repeat(path):
                self.number_episodes(path)

    def number_episodes(self, path: Path) -> None:
        """Have this key hold each episode's number in the export."""
        self.columns[path] = Column(np.dtype(np.int64), self.columns.get(path, TEXT).shape)
        self._given[path] = attrgetter("number")

    def is_stored(self, path: Path) -> bool:
        return path in self.stored_keys and path not in self._given

    def pieces(self, episode: Episode, paths: Collection[Path]) -> Iterator[Piece]:
        length = len(episode.slots)
        for start in range(0, length, self._piece_length):
            stop = min(start + self._piece_length, length)
            yield Piece(self.read(episode, slice(start, stop), paths), start, stop, stop == length)
            self.advance(stop - start)

    def read(self, episode: Episode, steps: slice, paths: Collection[Path]) -> dict[Path, Array]:
        slots = np.ascontiguousarray(episode.slots[steps])
        keys = {path: self.stored_keys[path] for path in paths if self.is_stored(path)}
        found = episode.part.read(slots, (*keys.values(),)) if keys else {}
        values = {}
        for path in paths:
            dtype, shape = column = self.columns[path]
            if path in self._given:
                values[path] = np.full((len(slots), *shape), self._given[path](episode), dtype)
                continue
            if (array := found.get(keys[path])) is None or Column.of(array) != column:
                raise ValueError(
                    f"{describe(path)} is not {column} throughout episode "
                    f"{episode.source_number}, as it is elsewhere; pass it in exclude"
                )
            values[path] = array
        return values

    def leave_out(self, paths: Iterable[Path], reason: str) -> None:
        if names := ", ".join(map(describe, paths)):
            self.warn(f"left out {names}: {reason}")

    def _fps_of_timestamps(self) -> float | None:
        """The roundest rate that gives those of the longest episode, if they are evenly spaced."""
        column = self.columns.get(TIMESTAMP)
        if column is None or column.dtype.kind != "f" or column.size != 1:
            return None
        longest = max(self.episodes, key=lambda episode: len(episode.slots))
        times = self.read(longest, slice(None), [TIMESTAMP])[TIMESTAMP].ravel().astype(float)
        if not (seconds := float(times[-1] - times[0])) > 0:
            return None
        frames = np.arange(len(times))
        for rate in (round((len(times) - 1) / seconds, digits) for digits in range(6)):
            if rate and np.allclose(times - times[0], frames / rate, 2e-7, TOLERANCE):
                return rate
        return None

    def _ids_repeat(self, path: Path) -> bool:
        """As they do if actors count alike, or if the runs of an episode could not be joined."""
        if self.columns[path].is_text:
            return False
        ids = {self.read(each, slice(1), [path])[path].tobytes() for each in self.episodes}
        return len(ids) < len(self.episodes)

    def _chosen(
        self, found: list[tuple[Part, Slots]], wanted: Sequence[int] | None
    ) -> list[tuple[int, int]]:
        """The place and the number of each. A dataset has numbers of its own."""
        numbers = np.arange(len(found))
        if self.dataset is not None and found:
            lengths = self.dataset.episodes
            ends, firsts = np.cumsum([*lengths.values()]), [slots[0] for _, slots in found]
            numbers = np.array([*lengths])[ends.searchsorted(firsts, "right")]
        pairs = [*enumerate(numbers.tolist())]
        if wanted is None:
            return pairs
        if unknown := (chosen := set(wanted)) - {number for _, number in pairs}:
            raise ValueError(f"there is no episode {min(unknown)} among the {len(pairs)} stored")
        return [pair for pair in pairs if pair[1] in chosen]

    def _common_columns(self, parts: list[Part], options: ExportOptions) -> dict[Path, Column]:
        every = [*dict.fromkeys(path for part in parts for path in part.columns)]
        for key in (*options.exclude, *options.rename):
            if not any(_is_under(path, key) for path in every):
                raise KeyError(f"the records have no {describe(key)}")
        excluded = (*options.exclude, DATASET_INDEX)  # which is a position, and no data
        kept = [path for path in every if not any(_is_under(path, key) for key in excluded)]
        common = [path for path in kept if all(path in part.columns for part in parts)]
        self.leave_out((p for p in kept if p not in common), "only some of the buffers store that")
        columns = {path: column for path in common if (column := parts[0].columns[path])}
        unfit = (path for path in common if path not in columns)
        self.leave_out(unfit, "a dataset holds only text, and real numbers of one shape")
        return columns


def local_backends(buffer: ReplayBuffer, id_key: NestedKey | None) -> list[LocalBackend]:
    """Its own, its members', or that of a copy if its records are in other processes."""
    backend = backend_of(buffer)
    if isinstance(backend, MixtureBackend):
        return [own for m in backend.members for own in local_backends(m.buffer, id_key)]
    if isinstance(backend, LocalBackend):
        return [backend]
    if isinstance(backend, ResidentBackend):
        return [backend.ordinary_copy()]
    runs = buffer.query(trajectory_key=id_key)
    copy = local_backend_of(ReplayBuffer(storage=LazyTensorStorage(sum(map(len, runs)) or 1)))
    for run in runs:
        copy.extend(run.data.exclude(INDEX_KEY), None)
        copy.store.end_stream()
    return [copy]


def _is_under(path: Path, key: Path) -> bool:
    """A key also stands for its twin under "next"."""
    return key in (path[: len(key)], split_next(path)[1][: len(key)])


def _renamed(paths: Iterable[Path], rename: Mapping[Path, Path]) -> dict[Path, Path]:
    """The stored key of each new one."""
    stored: dict[Path, Path] = {}
    for path in paths:
        new = path
        for old, name in rename.items():
            if path[: len(old)] == old:
                new = (*name, *path[len(old) :])
            elif _is_under(path, old):
                new = ("next", *name, *split_next(path)[1][len(old) :])
        if stored.setdefault(new, path) != path:
            raise ValueError(f"rename gives two keys the name of {describe(new)}")
    return stored
