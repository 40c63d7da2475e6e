"""Data and buffers for the programs. Record `i` holds the number `i`, so that it can be told."""

from __future__ import annotations

import copy
import pickle
import tempfile
import threading  # noqa: F401 (the imports that look unused are for the programs that are text)
from collections import OrderedDict, namedtuple  # noqa: F401
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace  # noqa: F401

import numpy as np
import torch
from tensordict import TensorDict, lazy_stack, tensorclass
from torch import arange, tensor
from torch.utils._pytree import register_pytree_node, tree_map
from torch.utils.data import DataLoader  # noqa: F401
from torchrl.envs import transforms as T  # noqa: F401

DENSE = ["LazyTensorStorage", "LazyMemmapStorage"]
STORAGES = ["ListStorage", "LazyStackStorage", *DENSE]
PLAIN = ["ReplayBuffer", "PrioritizedReplayBuffer"]
KEYED = ["TensorDictReplayBuffer", "TensorDictPrioritizedReplayBuffer"]
TREES = ["tensor", "int", "list", "dict", "tuple", "namedtuple", "with None"]
COLLECTIONS = ["td", "tensorclass", "optional", "lazy stack", "list of tds"]
KINDS = TREES + COLLECTIONS
Pair = namedtuple("Pair", "x y")


@tensorclass
class Record:
    x: torch.Tensor
    y: torch.Tensor


@dataclass
class Node:
    x: torch.Tensor


register_pytree_node(Node, lambda node: ([node.x], None), lambda leaves, _: Node(*leaves))


def td(start: int, stop: int | None = None, **more) -> TensorDict:
    x = arange(start) if stop is None else arange(start, stop)
    return TensorDict({"x": x, "n": {"y": x[:, None] * torch.ones(2)}, **more}, [len(x)])


def batch(kind: str, start: int, stop: int):
    data = td(start, stop)
    x, y = data["x"], data["n", "y"]
    return {
        "tensor": lambda: y,
        "int": x.tolist,
        "list": lambda: list(y),
        "numpy": y.numpy,
        "dict": lambda: {"x": x, "n": {"y": y, "z": [x + 1, (x + 2,)]}},
        "tuple": lambda: (x, {"y": y}),
        "namedtuple": lambda: Pair(x, y),
        "with None": lambda: {"x": x, "none": None},
        "td": lambda: data,
        "tensorclass": lambda: Record(x, y, batch_size=[len(x)]),
        "optional": lambda: Record(x, None, batch_size=[len(x)]),
        "lazy stack": lambda: lazy_stack([row.clone() for row in data]),
        "list of tds": lambda: list(data),
        "text": lambda: lazy_stack([row.set("text", f"t{row['x']}") for row in data]),
    }[kind]()


def record(kind: str, number: int):
    data = batch(kind, number, number + 1)
    if isinstance(data, (dict, tuple)):
        return tree_map(lambda leaf: None if leaf is None else leaf[0], data)
    return data[0]


def episodes(*lengths: int, key="episode") -> TensorDict:
    ids = torch.repeat_interleave(tensor(lengths))
    step, x = torch.cat([arange(n) for n in lengths]), arange(sum(lengths))
    done = (step == tensor(lengths)[ids] - 1)[:, None]
    ends = {"done": done, "terminated": done.clone(), "truncated": torch.zeros_like(done)}
    after = {"observation": x[:, None] + 1.0, "reward": x[:, None] / 2, **ends}
    now = {"x": x, "observation": x[:, None] + 0.0, "step_count": step, "next": after}
    now["policy_version"] = 0 * x
    data = TensorDict({**now, "is_init": (step == 0)[:, None]}, [len(x)])
    return data.set(key, ids) if key else data


def sampler_of(lib, name: str, size: int = 10):
    return {
        "random": lambda: lib.RandomSampler(),
        "epochs": lambda: lib.SamplerWithoutReplacement(),
        "in order": lambda: lib.SamplerWithoutReplacement(shuffle=False),
        "prioritized": lambda: lib.PrioritizedSampler(size, 0.7, 0.5),
        "consuming": lambda: lib.ConsumingSampler(2),
        "slices": lambda: lib.SliceSampler(slice_len=2),
        "slice epochs": lambda: lib.SliceSamplerWithoutReplacement(slice_len=2),
        "prioritized slices": lambda: lib.PrioritizedSliceSampler(size, 0.7, 0.5, slice_len=2),
        "streaming": lambda: lib.StreamingSliceSampler(slice_len=2),
        "staleness": lambda: lib.StalenessAwareSampler(),
        "groups": lambda: lib.PromptGroupSampler(num_groups=2, group_key="episode"),
    }[name]()


SAMPLERS = ["random", "epochs", "prioritized", "consuming", "staleness", "groups"]
SAMPLERS += ["slices", "slice epochs", "prioritized slices", "streaming"]


def make(lib, data=None, cls=KEYED[0], storage=DENSE[0], size=10, ndim=1, **options):
    """A buffer that holds `data`. Its class and storage go by name; its sampler and writer may."""
    if "Prioritized" in cls:
        options = {"alpha": 0.7, "beta": 0.5} | options
    if isinstance(options.get("sampler"), str):
        options["sampler"] = sampler_of(lib, options["sampler"], size)
    if options.get("writer") == "tracking":
        writer = lib.RoundRobinWriter if cls in PLAIN else lib.TensorDictRoundRobinWriter
        options["writer"] = writer(track_generations=True)
    storage = getattr(lib, storage)(size, **({"ndim": ndim} if ndim > 1 else {}))
    buffer = getattr(lib, cls)(storage=storage, **options)
    if data is not None:
        buffer.extend(data)
    return buffer


def drawn(buffer, size: int = 50, times: int = 10, key="x") -> torch.Tensor:
    return torch.cat([buffer.sample(size).get(key).flatten() for _ in range(times)])


def weights(buffer) -> dict:
    """Each slot's importance weight, which tells its priority."""
    info = buffer.sample(2000, return_info=True)[1]
    return dict(zip(info["index"].tolist(), info["priority_weight"].tolist(), strict=True))


def seeded(seed: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def folder() -> str:
    return tempfile.mkdtemp()  # inside the runner's folder, which it removes


def restored(source, target, route: str):
    if route == "state_dict":
        target.load_state_dict(source.state_dict())
    elif route == "torch.save":
        torch.save(source.state_dict(), path := folder() + "/state.pt")
        target.load_state_dict(torch.load(path, weights_only=False))
    elif route == "dumps":
        source.dumps(path := Path(folder()))
        target.loads(path)
    else:
        return pickle.loads(pickle.dumps(source)) if route == "pickle" else copy.deepcopy(source)
    return target


ROUTES = ["state_dict", "torch.save", "dumps", "pickle", "deepcopy"]
INDICES = {
    "int": 1,
    "negative": -1,
    "slice": slice(1, 4),
    "open slice": slice(None),
    "stride": slice(None, None, 2),
    "tail": slice(-2, None),
    "list": [3, 0],
    "range": range(2),
    "tensor": tensor([3, 0]),
    "int32": tensor([3, 0], dtype=torch.int32),
    "negative tensor": tensor([-1, 0]),
    "scalar tensor": tensor(2),
    "matrix": tensor([[0, 1], [2, 3]]),
    "array": np.array([3, 0]),
    "numpy int": np.int64(2),
    "mask": arange(6) % 2 == 0,
    "tuple": (tensor([3, 0]),),
    "ellipsis": ...,
    "nothing": slice(0, 0),
}
