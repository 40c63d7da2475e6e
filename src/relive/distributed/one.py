"""How a handle's calls reach one shard, and what it has in common with reaching many."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from relive.distributed.link import Link, replies
from relive.distributed.service import Facts, Failure
from relive.engine.columns import Keys
from relive.engine.positions import MASK_KEY, VALID_KEY
from relive.mixture.member import PLACE_KEYS
from relive.runtime.failures import unpack_error

Outcome = tuple[Any, bool] | Exception  # a sample, with whether it ended an epoch; or its error
Batches = list[Outcome]


class Wanted(NamedTuple):
    size: int
    keys: Keys | None


class OneShard:
    def __init__(self, links: list[Link], facts: Facts | None = None) -> None:
        """`facts` are those that `links` have seen, if they have."""
        self.links = [replace(link) for link in links]
        if facts is None:
            self.refresh()
        else:
            self.facts = facts

    def __reduce__(self) -> tuple[Any, ...]:
        return OneShard, (self.links, self.facts)

    def refresh(self) -> None:
        """Learn the shards' settings, and forget what was asked under the former ones."""
        first, *others = self.everywhere("facts")
        if any((other.max_size, other.ndim) != (first.max_size, first.ndim) for other in others):
            for link in self.links:
                link.checksum = 0
            raise ValueError("the shards' storages differ in size, so their indices do not add up")
        self.facts = first

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        if name == "update_tensordict_priority" and arguments:
            arguments = (self._for_priorities(arguments[0]), *arguments[1:])
        return self.links[0].call(name, *arguments, **options)

    def everywhere(self, name: str, /, *arguments: Any, **options: Any) -> list[Any]:
        requests = {n: link.send(name, *arguments, **options) for n, link in enumerate(self.links)}
        return [reply.value for reply in replies(requests).values()]

    def request_batches(
        self, count: int, wanted: Wanted, with_info: bool, options: dict[str, Any], *, ahead: bool
    ) -> Callable[[], Batches]:
        """Ask now, and return what waits for the answer.

        `ahead` says that nobody wants them yet, so a buffer that is not ready gives none.
        """
        if wanted.keys is not None:
            options = options | {"keys": wanted.keys}
        request = self.links[0].send("batches", count, wanted.size, with_info, options, ahead)
        return lambda: [
            unpack_error(made.error, f"shard {request.link.number}")
            if isinstance(made, Failure)
            else made
            for made in request.result()
        ]

    def _for_priorities(self, batch: Any) -> Any:
        """Only what an update reads, so that observations do not travel back."""
        if self.facts.priority_key is None or self.facts.own_priority_update:
            return batch.copy()
        return batch.select(self.facts.priority_key, *PLACE_KEYS, VALID_KEY, MASK_KEY, strict=False)
