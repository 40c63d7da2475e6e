"""How a handle's calls reach one shard, and what it has in common with reaching many."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relive.distributed.link import Link, replies
from relive.distributed.service import Facts

Batches = list[tuple[Any, bool]]  # samples, each with whether it ended an epoch


class OneShard:
    def __init__(self, links: list[Link], facts: Facts) -> None:
        self.links, self.facts = links, facts

    def call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        return self.links[0].call(name, *arguments, **options)

    def everywhere(self, name: str, /, *arguments: Any, **options: Any) -> list[Any]:
        requests = {n: link.send(name, *arguments, **options) for n, link in enumerate(self.links)}
        return [reply.value for reply in replies(requests).values()]

    def request_batches(
        self, count: int, size: int, with_info: bool, options: dict[str, Any], *, ahead: bool
    ) -> Callable[[], Batches]:
        """Ask now, and return what waits for the answer. `ahead` says that more will follow."""
        return self.links[0].send("batches", count, size, with_info, options).result

    def forget_weights(self) -> None:
        """The records or settings changed in a way that requests under way must not outlast."""
