"""What a `RolloutQueue` stands on: a store that this machine's processes share, or a Ray actor."""

from __future__ import annotations

from typing import Any, Protocol

from relive.checkpoint.saves import Saveable
from relive.rollouts.settings import Name, Request, Settings

State = dict[str, Any]


class Backend(Saveable, Protocol):
    """Waits follow the limits of `runtime.deadlines`. A token is a random name for one job."""

    @property
    def settings(self) -> Settings: ...

    def put(self, rollouts: Any) -> int: ...

    def take(self, request: Request, token: int) -> Any:
        """The job's batch."""

    def acknowledge(self, token: int, fills: dict[Any, Any], dropped: list[int]) -> None:
        """Also drops the groups of those rows of its batch."""

    def release(self, token: int, failed: bool) -> None:
        """Hand its rollouts back, if it has any."""

    def abandon(self, token: int) -> None:
        """`release`, as no failure. It costs nothing if the job is known to have no rollouts."""

    def cancel(self, group: Name) -> int: ...

    def close(self) -> None: ...

    def is_closed(self) -> bool: ...

    def size(self) -> int: ...

    def policy_version(self) -> int: ...

    def set_policy_version(self, version: int) -> None: ...

    def stats(self) -> dict[str, Any]: ...

    def incomplete_groups(self) -> dict[Name, int]: ...

    def state_dict(self) -> State: ...
