"""Records that are used up by being sampled."""

from __future__ import annotations

from functools import cached_property

from relive.indexes.uses import Uses
from relive.runtime.seeds import Seeds
from relive.selectors.base import (
    EMPTY_MESSAGE,
    BuiltinSelector,
    Selection,
    Settings,
    Traits,
    UsedUp,
)


class ConsumingSettings(Settings):
    @cached_property
    def traits(self) -> Traits:
        return Traits(consumes=True)


class ConsumingSelector(BuiltinSelector[ConsumingSettings, Uses]):
    """No batch of it ends an epoch, since the buffer may be refilled before the next."""

    def select(self, size: int, seeds: Seeds) -> Selection:
        self.stored()
        if not (uses := self.index()).left:
            raise UsedUp(f"{EMPTY_MESSAGE}: every record has been consumed")
        return Selection(uses.take(size, seeds), {})

    def blocked_reason(self, size: int) -> str | None:
        return None if self.available(size) else "a record that is not consumed"

    def available(self, size: int) -> int:
        self.ring()
        return self.index().left
