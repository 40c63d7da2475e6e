"""How a handle's calls reach one shard, and what it has in common with reaching many."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from relive.distributed import meter, sleepers
from relive.distributed.draws import Status
from relive.distributed.encoded import can_decode, common_encodings, written_encoded
from relive.distributed.link import Link, Request, replies
from relive.distributed.service import Facts, Failure
from relive.distributed.shard import Reply
from relive.distributed.sleepers import Until
from relive.engine.columns import ONE_STEP, Keys
from relive.engine.positions import MASK_KEY, VALID_KEY
from relive.mixture.member import PLACE_KEYS
from relive.records.tensordicts import DICT_HOLDER, entries_of_tensordict, new_tensordict
from relive.runtime.failures import unpack_error

Outcome = tuple[Any, bool] | Exception  # a sample, with whether it ended an epoch; or its error
Batches = list[Outcome]


class Wanted(NamedTuple):
    size: int
    keys: Keys | None
    groups: int | None = None  # in place of the sampler's number of slices or prompt groups


class Write(NamedTuple):
    name: str  # "add" or "extend"
    data: Any
    options: dict[str, Any]


class _Writer(threading.local):
    def __init__(self) -> None:
        self.memory: dict[int, dict[Any, Any]] = {}  # of its encoders, by shard
        self.facts: Facts | None = None  # which they were made for


class OneShard:
    def __init__(self, links: list[Link], facts: Facts | None = None) -> None:
        """`facts` are those that `links` have seen, if they have."""
        self.links = [replace(link, is_lost=False, weigh=None, status=None) for link in links]
        self._writer = _Writer()
        if facts is None:
            self.refresh()
        else:
            self._use(facts)

    def __reduce__(self) -> tuple[Any, ...]:
        return OneShard, (self.links, self.facts)

    @property
    def live(self) -> list[Link]:
        return [link for link in self.links if not link.is_lost]

    def refresh(self) -> None:
        """Learn the shards' settings, and forget what was asked under the former ones."""
        for link in self.links:
            link.weigh = link.status = None
        first, *others = self.everywhere("facts")
        if any((other.max_size, other.ndim) != (first.max_size, first.ndim) for other in others):
            for link in self.links:
                link.checksum = 0
            raise ValueError("the shards' storages differ in size, so their indices do not add up")
        encodings = common_encodings(facts.encodings for facts in (first, *others))
        self._use(first._replace(encodings=encodings))

    def _link(self, number: int) -> Link:
        """A handle for one shard of many has only that link, whatever its number."""
        return self.links[0 if len(self.links) == 1 else number]

    def _use(self, facts: Facts) -> None:
        self.facts, decodes = facts, can_decode(facts.encodings)
        for link in self.links:
            link.decodes = decodes

    # Calls

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """One of the buffer's methods."""
        if name == "stats":
            return self.stats(*arguments, **options)
        if name == "update_tensordict_priority" and arguments:
            arguments = (self._for_priorities(arguments[0]), *arguments[1:])
        if name not in ("add", "extend") or not arguments:
            return self.first(name, *arguments, **options)
        try:
            data = self.encoded(self.links[0].number, name, arguments[0])
            return self.first(name, data, *arguments[1:], **options)
        except Exception:
            self.forget_writes()
            raise

    def first(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Any call, in the first shard that lives."""
        while True:
            link = self.live[0]
            if answered := self.replies({link.number: link.request(name, arguments, options)}):
                return answered[link.number].value

    def each(self, name: str, /, *arguments: Any, **options: Any) -> dict[int, Any]:
        """Any call, in every shard that lives."""
        requests = {link.number: link.request(name, arguments, options) for link in self.live}
        return {number: reply.value for number, reply in self.replies(requests).items()}

    def everywhere(self, name: str, /, *arguments: Any, **options: Any) -> list[Any]:
        return [*self.each(name, *arguments, **options).values()]

    def replies(self, requests: Mapping[int, Request]) -> dict[int, Reply]:
        return replies(requests)

    def stats(self, *arguments: Any, **options: Any) -> Any:
        answers = self.each("stats", *arguments, **options)
        whole = self._summed([own for own, _ in answers.values()])
        if not isinstance(whole, dict):  # a subclass's own
            return whole
        reports = {number: own | report for number, (own, report) in answers.items()}
        return whole | meter.combined(
            {link.number: reports.get(link.number) for link in self.links}
        )

    def _summed(self, each: list[Any]) -> Any:
        return each[0]

    # Writing

    def encoded(self, number: int, name: str, data: Any) -> object:
        """This thread's write, as it travels to that shard."""
        writer, facts = self._writer, self.facts
        if writer.facts is not facts:
            writer.memory, writer.facts = {}, facts
        axis = ONE_STEP if name == "add" else facts.dim_extend
        memory, ask = writer.memory.setdefault(number, {}), partial(self._ask, number)
        return written_encoded(facts.encodings, data, axis, memory, ask)

    def _ask(self, number: int, function: Callable[[Any], Any]) -> Any:
        """Whatever the settings are by now, which is for the write to find out."""
        request = self._link(number).request("apply", (function,), {}, is_checked=True)
        return self.results({number: request}).get(number)

    def forget_writes(self) -> None:
        """After one that failed, which the next must not build on."""
        self._writer.memory = {}

    def write_in_turn(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        """Raises `Expired`, having written nothing, while a rate limit holds writers back."""
        return self.call(name, *arguments, **options, timeout=0)

    def place_whole(self, write: Write) -> int | None:
        """The shard of a write that is sure to be sent; None if it is for several."""
        return self.links[0].number

    def start_writes(self, number: int, writes: list[Write]) -> Request:
        """In one call to that shard. Its result is how many it took, and the next one's error."""
        given = [(name, self.encoded(number, name, data), rest) for name, data, rest in writes]
        return self._link(number).send("write_all", given)

    def results(self, requests: Mapping[int, Request]) -> dict[int, Any]:
        """Of changes. A shard that was given up meanwhile is left out."""
        return {number: reply.value for number, reply in self.replies(requests).items()}

    # Sampling

    def request_batches(
        self, count: int, wanted: Wanted, with_info: bool, options: dict[str, Any], *, ahead: bool
    ) -> Callable[[], Batches]:
        """Ask now, and return what waits for the answer.

        `ahead` says that nobody wants them yet, so a buffer that is not ready gives none.
        """
        if wanted.keys is not None:
            options = options | {"keys": wanted.keys}
        size, _, groups = wanted
        request = self.links[0].send("batches", count, size, groups, with_info, options, ahead)
        return lambda: [
            unpack_error(made.error, f"shard {request.link.number}")
            if isinstance(made, Failure)
            else made
            for made in request.result()
        ]

    def can_sample(self, size: int | None) -> bool:
        return any(self.everywhere("can_sample", size))

    def statuses(self, wanted: Wanted) -> dict[int, Status]:
        found = self.each("status", wanted.size, wanted.groups)
        self.note_statuses(wanted, found)
        return found

    def last_statuses(self, wanted: Wanted) -> dict[int, Status]:
        """Of all shards, or of none."""
        live, weigh = self.live, (wanted.size, wanted.groups)
        known = {link.number: link.status for link in live if link.status and link.weigh == weigh}
        return known if len(known) == len(live) else {}

    def note_statuses(self, wanted: Wanted, found: Mapping[int, Status]) -> None:
        """From now on every answer brings one, so this handle's own changes spoil no guess."""
        for link in self.links:
            link.weigh, link.status = (wanted.size, wanted.groups), found.get(link.number)

    # What to sleep until, in each shard, after an attempt that came too early

    def until_drawable(self, wanted: Wanted) -> dict[int, Until]:
        return self._in_each(Until(sleepers.can_draw, (wanted.size,)))

    def until_sampleable(self, size: int | None) -> dict[int, Until]:
        return self._in_each(Until(sleepers.can_sample, (size,)))

    def until_writable(self) -> dict[int, Until]:
        return self._in_each(Until(sleepers.can_write))

    def _in_each(self, until: Until) -> dict[int, Until]:
        return {link.number: until for link in self.live}

    def _for_priorities(self, batch: Any) -> Any:
        """Only what an update reads, so that observations do not travel back."""
        if self.facts.priority_key is None or self.facts.own_priority_update:
            return batch.copy()
        keys = self.facts.priority_key, *PLACE_KEYS, VALID_KEY
        is_flat = type(batch) is DICT_HOLDER and type(keys[0]) is str  # which is much quicker
        if is_flat and MASK_KEY[0] not in (entries := entries_of_tensordict(batch)):
            kept = {key: entries[key] for key in keys if key in entries}
            return new_tensordict(kept, batch.batch_size, batch.device)
        return batch.select(*keys, MASK_KEY, strict=False)
