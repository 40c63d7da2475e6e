"""Named arrays and a JSON manifest over some memory, with one lock."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from relive import _native
from relive.engine.header import MANIFEST, Header
from relive.engine.memory import PAGE, FileMemory, Memory
from relive.runtime.deadlines import patience

_COPY_STEP = 1 << 20
# One word holds the manifest's page and length, so that one store publishes it.
_LENGTH_BITS = 26


class Arena:
    """Edits to `meta` and to the set of arrays are a draft that only this process sees.

    After `stage`, `publish` makes the draft current in one atomic step; `reload` discards it.
    Hold `lock` for everything. `catch_up` runs when the lock is taken and finds a manifest that
    is new to this process, or a change that was left unfinished.
    """

    def __init__(self, memory: Memory, catch_up: Callable[[], None], *, create: bool) -> None:
        self.meta: dict[str, Any] = {}
        self._places: dict[str, dict[str, Any]] = {}
        self._mapped: dict[int, NDArray[Any]] = {}
        self._objects: dict[int, Any] = {}
        self.inherited: Any = None  # what the process that we joined holds
        self.memory = memory
        self.header = Header(memory.map(memory.allocate(PAGE) if create else 0, PAGE))
        self.words = self.header.words
        self.lock = _native.Lock(self.header.lock_memory, catch_up, _still_waiting)
        if create:
            self.header.sign()
            self.reset_lock()
        self.header.check_signature()

    def reset_lock(self) -> None:
        """Only for an arena that no other thread or process can be using."""
        self.lock.reset()
        if self.memory.shared:
            self.header.claim_place()

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def __getitem__(self, name: str) -> NDArray[Any]:
        place = self._places[name]
        offset = place["offset"]
        if offset not in self._mapped:
            self._mapped[offset] = self.memory.map(offset, place["bytes"]).view(place["dtype"])
        return self._mapped[offset]

    def create(self, name: str, dtype: DTypeLike, length: int) -> NDArray[Any]:
        """A flat array of zeros, which replaces any other of that name."""
        dtype = np.dtype(dtype)
        nbytes = length * dtype.itemsize
        offset = self.memory.allocate(nbytes)
        self._places[name] = {"dtype": dtype.name, "offset": offset, "bytes": nbytes}
        return self[name]

    def at_least(self, name: str, dtype: DTypeLike, length: int) -> tuple[NDArray[Any], bool]:
        """The array's first `length` items, and whether it had to be made or lengthened."""
        old = self[name] if name in self._places else None
        if old is not None and len(old) >= length:
            return old[:length], False
        new = self.create(name, dtype, length)
        if old is not None:
            new[: len(old)] = old
        return new, True

    def hold(self, value: Any) -> None:
        """Draft the one value that lives outside the arena, such as a list of Python objects."""
        self.meta["held"] = number = max(self._objects, default=0) + 1
        self._objects[number] = value

    @property
    def held(self) -> Any:
        return self._objects.get(self.meta.get("held", 0), self.inherited)

    def zero(self, name: str) -> None:
        """Free the pages of a shared array whose values no longer matter."""
        if isinstance(self.memory, FileMemory):
            _native.punch_hole(self.memory.fd, self._places[name]["offset"], self[name].nbytes)

    def names(self, prefix: str = "") -> list[str]:
        return [name for name in self._places if name.startswith(prefix)]

    def drop(self, prefix: str) -> None:
        for name in self.names(prefix):
            del self._places[name]

    def stage(self) -> None:
        """Write the draft's manifest, which is the last thing that can fail."""
        text = json.dumps({"meta": self.meta, "arrays": self._places}).encode()
        if len(text) >> _LENGTH_BITS:
            raise ValueError("the data has too many fields, or keys that are too long")
        offset = self.memory.allocate(len(text))
        self._manifest = self.memory.map(offset, len(text))
        self._manifest[:] = np.frombuffer(text, np.uint8)
        self._staged = (offset // PAGE) << _LENGTH_BITS | len(text)

    def publish(self) -> None:
        self.header.raise_version(self.meta.get("format", 1))
        self.words[MANIFEST] = self._staged
        self._keep_published()

    def reload(self) -> None:
        # It stays mapped, so that no later manifest can get its place and pass for it.
        self._manifest = self.memory.map(*self._manifest_region())
        manifest = json.loads(self._manifest.tobytes())
        self.meta, self._places = manifest["meta"], manifest["arrays"]
        self._keep_published()

    def release_unused(self) -> None:
        """Free what the published manifest does not name, such as a dead process's draft."""
        self._objects = {self.meta.get("held", 0): self.held}
        self.memory.release()

    def copied_to(self, memory: Memory) -> Arena:
        memory.require(sum(place["bytes"] for place in self._places.values()))
        copy = Arena(memory, lambda: None, create=True)
        copy.meta = self.meta
        for name in self._places:
            _copy_sparsely(self[name], copy.create(name, self[name].dtype, len(self[name])))
        copy.stage()
        copy.publish()
        return copy

    def become(self, copy: Arena) -> None:
        """Move to the memory of `copy`, with the lock that is held."""
        self.lock.move_to(copy.header.lock_memory)
        vars(self).update(vars(copy), lock=self.lock, _objects=self._objects)

    def _keep_published(self) -> None:
        used = {place["offset"]: place["bytes"] for place in self._places.values()}
        self._mapped = {offset: array for offset, array in self._mapped.items() if offset in used}
        self.memory.keep([(0, PAGE), self._manifest_region(), *used.items()])

    def _manifest_region(self) -> tuple[int, int]:
        page, length = divmod(self.words[MANIFEST], 1 << _LENGTH_BITS)
        return page * PAGE, length


def _still_waiting() -> None:
    patience("the buffer's lock")


def _copy_sparsely(source: NDArray[Any], target: NDArray[Any]) -> None:
    """Skip runs of zeros, so that untouched capacity does not become resident."""
    source, target = source.view(np.uint8), target.view(np.uint8)
    for start in range(0, len(source), _COPY_STEP):
        if (part := source[start : start + _COPY_STEP]).max():
            target[start : start + _COPY_STEP] = part
