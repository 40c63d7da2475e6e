"""The errors of requests to shards."""

from relive.runtime.failures import Unreachable


class ShardError(Unreachable):
    """A Ray actor that holds records is gone, has lost them, or does not answer.

    `RayReplayBuffer` and `RayRolloutQueue` raise it, also when they are used after
    `ray.shutdown()`. It is a `RuntimeError`. If the cause is `call_timeout`, the shard may still
    carry the call out later.
    """


class ShardLost(ShardError):
    """The shard will not come back."""


class ShardStranded(ShardLost):
    """The shard's node is dead. Ray would restart it if a suitable node joined the cluster."""


class StaleConfig(Exception):
    """The request was not run, because another client has changed the buffer's settings."""
