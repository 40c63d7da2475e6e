"""A handle in a process that `multiprocessing` spawned, which joins the cluster of its parent."""

from __future__ import annotations

import logging
import os
import pickle
from typing import Any, NamedTuple

from relive.distributed.client import fork_proxy
from relive.distributed.cluster import connected_ray, join_at, load_ray
from relive.runtime.compat import ray_token, reread_ray_token

FORK_MESSAGE = (
    "Ray does not survive a fork, so a forked process can only sample a RayReplayBuffer, through "
    'as_dataset; for any other call, give the DataLoader multiprocessing_context="spawn"'
)


class ClusterAddress(NamedTuple):
    address: str
    token: str  # a local cluster's may be in no file that another process would look for

    @classmethod
    def in_use(cls) -> ClusterAddress:
        ray = connected_ray("the buffer")
        return cls(ray.get_runtime_context().gcs_address, ray_token(ray))

    def join(self) -> None:
        """Connect this process as a new driver."""
        if (ray := load_ray()).is_initialized():
            return
        os.environ["RAY_AUTH_MODE"] = "token" if self.token else "disabled"
        if self.token:
            os.environ["RAY_AUTH_TOKEN"] = self.token
        reread_ray_token(ray)
        join_at(self.address, log_to_driver=False, logging_level=logging.WARNING)


class LazyBackend:
    """Becomes the pickled backend on first use, since Ray's handles need a connected process.

    Connecting while the process is still being unpickled would block its parent, and lose any
    error.
    """

    def __init__(self, cluster: ClusterAddress, pickled: bytes) -> None:
        self._cluster, self._pickled, self._process = cluster, pickled, os.getpid()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._process != os.getpid() and load_ray().is_initialized():
            raise RuntimeError(FORK_MESSAGE)
        self._cluster.join()
        kind, arguments = pickle.loads(self._pickled)
        self.__class__ = kind
        vars(self).clear()
        kind.__init__(self, *arguments)
        fork_proxy.register(self)
        return getattr(self, name)
