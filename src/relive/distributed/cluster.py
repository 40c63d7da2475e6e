"""Finding or starting a Ray cluster, and choosing nodes in it."""

from __future__ import annotations

import atexit
import fcntl
import functools
import os
import secrets
import shutil
import site
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from relive.checkpoint.descriptors import opened
from relive.distributed.errors import ShardError
from relive.distributed.transport.executor import is_exiting
from relive.runtime import callers
from relive.runtime.compat import ray_constants
from relive.runtime.interrupts import always, contextmanager

_PLACING_OPTIONS = {"scheduling_strategy", "label_selector", "placement_group", "resources"}
_TOKEN_SETTINGS = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
_config_in_use: dict[str, Any] = {}  # of our latest `ray.init`
# Connecting changes process-wide settings, so only one thread may do it at a time.
_connecting = threading.RLock()


def load_ray() -> Any:
    try:
        import ray
    except ModuleNotFoundError as error:
        if error.name != "ray":
            raise
        raise ModuleNotFoundError("this needs Ray: pip install 'relive[ray]'", name="ray") from None
    return ray


def connected_ray(target: str) -> Any:
    """Ray, for a call to `target`. Raises `ShardError` if Ray was shut down, or is about to be.

    Calling a Ray that is shut down would start a new cluster, on Ray's outward-facing defaults.
    """
    if not (ray := load_ray()).is_initialized() or is_exiting():
        raise ShardError(f"{target} is out of reach, since Ray was shut down")
    return ray


def connect(ray_init_config: Mapping[str, Any] | None) -> Any:
    """Return Ray, connected to the current or the given cluster, or else to a new local one."""
    with _connecting:
        return _connect(ray_init_config)


def _connect(ray_init_config: Mapping[str, Any] | None) -> Any:
    ray = load_ray()
    # Drop None values, or they would replace our safe defaults with Ray's.
    config = {name: value for name, value in (ray_init_config or {}).items() if value is not None}
    if ray.is_initialized():
        if config and config != _config_in_use:
            callers.warn("Ray is running already, so ray_init_config has no effect")
        return ray
    _config_in_use.clear()
    _config_in_use.update(config)
    address = config["address"] = _address(config.get("address", ""))
    if address != "local":
        join_at(**config)
        return ray
    runtime = dict(config.get("runtime_env") or {})
    for_workers = {"HOME": str(Path.home())}  # users' code must see the real one
    if not _TOKEN_SETTINGS & os.environ.keys():
        for_workers["RAY_AUTH_TOKEN_PATH"] = str(Path(_home_without_probe(), ".ray", "auth_token"))
    runtime["env_vars"] = for_workers | runtime.get("env_vars", {})
    with loopback_only():
        ray.init(**{"include_dashboard": False} | config | {"runtime_env": runtime})
    return ray


def join() -> bool:
    """Connect to a running cluster, and return whether there was one. This never starts one."""
    with _connecting:
        if load_ray().is_initialized():
            return True
        if (address := _address("auto")) == "local":
            return False
        try:
            join_at(address)
        except ConnectionError as error:
            # A known cluster that does not answer must not be replaced by a new one.
            if "Could not find any running Ray instance" not in str(error):
                raise
            return False
        _config_in_use.clear()
        return True


def join_at(address: str, **config: Any) -> None:
    """Call `ray.init` with an address, so that it starts no cluster."""
    with _connecting, _loopback_addresses():
        load_ray().init(address=address, **config)


def join_or_start() -> bool:
    """Join a cluster, or start one on loopback. Returns whether it started one.

    This user's other programs can join a cluster that is started here.
    """
    with _connecting:
        return not join() and _start_unless_another_does()


def _start_unless_another_does() -> bool:
    folder = Path.home() / ".ray"  # where Ray's clients look for the user's token
    if not os.access(folder if folder.exists() else folder.parent, os.W_OK):
        connect(None)
        return True
    folder.mkdir(mode=0o700, exist_ok=True)
    with opened(folder / "relive.lock", os.O_RDWR | os.O_CREAT) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # or programs that start together would each start one
        if join():
            return False
        if _TOKEN_SETTINGS & os.environ.keys():
            connect(None)
            return True
        token = folder / "auth_token"
        if not (token.exists() and token.stat().st_size):  # a kill may have left it empty
            token.touch(mode=0o600)
            token.chmod(0o600)
            token.write_text(secrets.token_hex(32))
        with always(os.environ.pop, "RAY_AUTH_TOKEN_PATH", None):
            os.environ["RAY_AUTH_TOKEN_PATH"] = str(token)
            connect(None)
    return True


def _address(given: object) -> str:
    """The address that Ray would use. Only "local" starts a cluster."""
    if not isinstance(given, str):
        raise TypeError(f"the address in ray_init_config must be a string; got {given!r}")
    address, from_environment = given.strip(), os.environ.get("RAY_ADDRESS", "").strip()
    if address in ("", "auto") and from_environment:
        return from_environment
    return address or "local"


@contextmanager
def loopback_only() -> Iterator[None]:
    """A cluster that is started in this block stays on this machine.

    By default Ray binds the outward address and, even without usage statistics, asks cloud
    metadata services where it runs.
    """
    settings = {
        "HOME": _home_without_probe(),
        "PYTHONUSERBASE": site.getuserbase(),  # which would otherwise follow HOME
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",  # no URL, so not even the opt-out is sent
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: the node is 127.0.0.1
    }
    environment = dict(os.environ)

    def restore() -> None:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)

    with _loopback_addresses(), always(restore):
        os.environ.update(settings)
        yield


@contextmanager
def _loopback_addresses() -> Iterator[None]:
    """Keep Ray from replacing 127.0.0.1 by the outward address.

    Ray reads that setting from the environment on import, so its constant has to be patched.
    """
    constants = ray_constants(load_ray())
    with always(setattr, constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER):
        constants.ENABLE_RAY_CLUSTER = False
        yield


@functools.cache
def _home_without_probe() -> str:
    home, process = tempfile.mkdtemp(prefix="relive-ray-"), os.getpid()
    ray = load_ray()
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")  # this file disables the probe

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:
            ray.shutdown()  # first, since its processes may still read the file
            shutil.rmtree(home, ignore_errors=True)

    return home


def spread(options: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Assign the actors to nodes round robin, unless their options already place them.

    An actor restarts on its node, where its files are, for as long as that node lives.
    """
    ray = load_ray()
    alive = [node for node in ray.nodes() if node["Alive"]]
    working = [node for node in alive if node["Resources"].get("CPU")] or alive
    here = ray.get_runtime_context().get_node_id()
    nodes = sorted((node["NodeID"] for node in working), key=lambda node: (node != here, node))
    # By label: Ray ignores a soft node affinity for an actor that reserves nothing.
    anywhere: dict[str, Any] = {"fallback_strategy": [{"label_selector": {}}]}
    return [
        given
        if given.keys() & _PLACING_OPTIONS
        else anywhere | given | {"label_selector": {"ray.io/node-id": nodes[number % len(nodes)]}}
        for number, given in enumerate(options)
    ]
