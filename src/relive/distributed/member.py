"""A remote buffer as a member of a mixture."""

from __future__ import annotations

from typing import Any

from relive.api.adapters.members import SampledMember
from relive.api.buffers.replay_buffer import ReplayBuffer


class ShardedMember(SampledMember):
    def __init__(self, buffer: ReplayBuffer, backend: Any) -> None:
        self.buffer, self._remote = buffer, backend
