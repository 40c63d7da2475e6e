"""The collection loop of a background worker, and the job and weights that it is sent."""

from __future__ import annotations

import dataclasses
import io
import pickle
import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import cloudpickle
import numpy as np
import torch
from tensordict import TensorDictBase
from torch import nn

from relive.training.background.scheduler import BatchScheduler, Report, report_of
from relive.training.checks import explained
from relive.training.collecting.collector import Collector
from relive.training.collecting.stepping import Env, Policy, VectorEnv
from relive.training.collecting.storing import store_steps
from relive.training.modes import without_grad

if TYPE_CHECKING:
    from relive import ReplayBuffer

Postproc: TypeAlias = Callable[[TensorDictBase], TensorDictBase]


class PolicyWeights:
    """A worker's policy and postproc, and the modules within them or their closures.

    They are pickled together, so that in the worker ``_modules`` still belong to its policy.
    """

    def __init__(self, worker: int, policy: Policy | None, postproc: Postproc | None) -> None:
        self._worker, self.policy, self.postproc = worker, policy, postproc
        finder = _ModuleFinder()
        finder.dump((policy, postproc))
        found = finder.modules.values()
        children = {id(child) for module in found for child in module.children()}
        self._modules = [module for module in found if id(module) not in children]

    def states(self) -> list[dict[str, Any]]:
        """The modules' state dicts: weights, buffers and extra state such as epsilon."""
        return [module.state_dict() for module in self._modules]

    def load(self, snapshot: bytes) -> None:
        # Extra state may be any object, and comes from the learner, whose code this process runs.
        states = torch.load(io.BytesIO(snapshot), map_location="cpu", weights_only=False)
        for module, state in zip(self._modules, states[self._worker], strict=True):
            module.load_state_dict(state)


def snapshot_of(weights: list[PolicyWeights]) -> bytes:
    """Serialize the states of all workers' modules. Shared tensors are stored once."""
    states = {one: one.states() for one in dict.fromkeys(weights)}
    file = io.BytesIO()
    torch.save([states[one] for one in weights], file)
    return file.getvalue()


class _ModuleFinder(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.modules: dict[int, nn.Module] = {}

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, nn.Module):
            self.modules[id(value)] = value
        return 0 if isinstance(value, torch.Tensor) else None  # skips tensors' data


@dataclasses.dataclass(frozen=True)
class Job:
    """All that one worker needs, except its seed and the buffer."""

    env_maker: Callable[[], Env | VectorEnv]
    weights: PolicyWeights
    frames_per_batch: int
    total_frames: int
    init_random_frames: int


def pack_jobs(
    env_makers: list[Callable[[], Env | VectorEnv]],
    policies: list[Policy | None],
    postproc: Postproc | None,
    scheduler: BatchScheduler,
    init_random_frames: int,
) -> tuple[list[PolicyWeights], list[bytes]]:
    """For each worker, the learner's handle on its weights, and its pickled ``Job``."""
    sizes = scheduler.frames_per_batch, scheduler.total_frames, init_random_frames

    def pack() -> tuple[list[PolicyWeights], list[bytes]]:
        distinct: dict[int, PolicyWeights] = {}
        for worker, policy in enumerate(policies):
            if id(policy) not in distinct:
                distinct[id(policy)] = PolicyWeights(worker, policy, postproc)
        weights = [distinct[id(policy)] for policy in policies]
        jobs = [Job(*own, *sizes) for own in zip(env_makers, weights, strict=True)]
        return weights, [cloudpickle.dumps(job) for job in jobs]

    return explained(
        pack,
        (TypeError, RuntimeError, pickle.PicklingError),
        TypeError("workers need copies of the policy and env_makers, and of all they refer to"),
    )


class Worker:
    """Collects the batches assigned to it. It seeds its process's global random generators."""

    def __init__(self, packed_job: bytes, seed: int, replay_buffer: ReplayBuffer | None) -> None:
        job: Job = pickle.loads(packed_job)
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        self._weights, self._buffer = job.weights, replay_buffer
        self._collector = Collector(
            job.env_maker,
            job.weights.policy,
            frames_per_batch=job.frames_per_batch,
            total_frames=job.total_frames,
            init_random_frames=job.init_random_frames,
            seed=seed,
        )

    def collect(self, first_frame: int, new_weights: bytes | None) -> tuple[Report, TensorDictBase]:
        """Collect the batch that starts at this frame of the run. Store it if there is a buffer."""
        if new_weights is not None:
            self._weights.load(new_weights)
        self._collector.collected_frames = first_frame  # decides the random phase and the last size
        batch = next(iter(self._collector))
        report = report_of(batch)
        if self._weights.postproc is not None:
            with without_grad():
                batch = self._weights.postproc(batch)
            if not isinstance(batch, TensorDictBase):
                raise TypeError(f"postproc must return a TensorDict, got {type(batch).__name__}")
        if self._buffer is not None:
            store_steps(self._buffer, batch)
        return report, batch

    def close(self) -> None:
        self._collector.shutdown()
