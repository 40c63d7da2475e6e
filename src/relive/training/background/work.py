"""What a worker is given and what it does, however orders and reports travel."""

from __future__ import annotations

import dataclasses
import io
import pickle
import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cloudpickle
import numpy as np
import torch
from torch import nn

from relive.training.background.ledger import Ledger, Report, report_of
from relive.training.collector import Collector
from relive.training.seeding import derived_seed
from relive.training.stepping import Env, Policy, VectorEnv

if TYPE_CHECKING:
    from relive import ReplayBuffer


class PolicyWeights:
    """A policy and the modules within it, even if it is a function that closes over them.

    Pickled together, the copy's modules are those of the copy's policy.
    """

    def __init__(self, policy: Policy | None) -> None:
        self.policy = policy
        finder = _ModuleFinder()
        finder.dump(policy)
        found = finder.modules.values()
        children = {id(child) for module in found for child in module.children()}
        self._modules = [module for module in found if id(module) not in children]

    def snapshot(self) -> bytes:
        """The modules' state dicts: weights, buffers and extra state such as epsilon."""
        file = io.BytesIO()
        torch.save([module.state_dict() for module in self._modules], file)
        return file.getvalue()

    def load(self, snapshot: bytes) -> None:
        # Extra state may be any object, and comes from the learner, whose code this process runs.
        states = torch.load(io.BytesIO(snapshot), map_location="cpu", weights_only=False)
        for module, state in zip(self._modules, states, strict=True):
            module.load_state_dict(state)


class _ModuleFinder(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.modules: dict[int, nn.Module] = {}

    def persistent_id(self, value: object) -> int | None:
        if isinstance(value, nn.Module):
            self.modules[id(value)] = value
        return 0 if isinstance(value, torch.Tensor) else None  # their data is of no interest


@dataclasses.dataclass(frozen=True)
class Job:
    """All that one worker needs, except the buffer."""

    env_maker: Callable[[], Env | VectorEnv]
    weights: PolicyWeights
    frames_per_batch: int
    total_frames: int
    init_random_frames: int
    seed: int


def pack_jobs(
    env_makers: list[Callable[[], Env | VectorEnv]],
    policy: Policy | None,
    ledger: Ledger,
    init_random_frames: int,
) -> tuple[PolicyWeights, list[bytes]]:
    """The learner's handle on the weights, and a pickled ``Job`` for each worker."""
    sizes = ledger.frames_per_batch, ledger.total_frames, init_random_frames
    try:
        weights = PolicyWeights(policy)
        return weights, [
            cloudpickle.dumps(
                Job(env_maker, weights, *sizes, derived_seed(ledger.seed, ledger.written, index))
            )
            for index, env_maker in enumerate(env_makers)
        ]
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise TypeError(
            f"workers need copies of the policy and env_makers, and of all they refer to: {error}"
        ) from error


class Worker:
    """Collects the batches that a ``Ledger`` orders. It takes over its process's random streams."""

    def __init__(self, packed_job: bytes, replay_buffer: ReplayBuffer) -> None:
        job: Job = pickle.loads(packed_job)
        random.seed(job.seed)
        np.random.seed(job.seed)
        torch.manual_seed(job.seed)
        self._weights = job.weights
        self._collector = Collector(
            job.env_maker,
            job.weights.policy,
            frames_per_batch=job.frames_per_batch,
            total_frames=job.total_frames,
            replay_buffer=replay_buffer,
            init_random_frames=job.init_random_frames,
            seed=job.seed,
        )

    def collect(self, first_frame: int, new_weights: bytes | None) -> Report:
        """Write the batch that starts at this frame of the whole run."""
        if new_weights is not None:
            self._weights.load(new_weights)
        self._collector.collected_frames = first_frame  # decides the random phase and the last size
        return report_of(next(iter(self._collector)))

    def close(self) -> None:
        self._collector.shutdown()


def pack_error(error: BaseException, trace: str) -> tuple[bytes, str]:
    try:
        return cloudpickle.dumps(error), trace
    except Exception:
        return b"", trace


def unpack_error(packed: tuple[bytes, str], worker: int) -> Exception:
    """The worker's exception if it can be rebuilt, else a RuntimeError; both with its traceback."""
    pickled, trace = packed
    error: Any
    try:
        error = pickle.loads(pickled)
    except Exception:
        error = None
    # A worker's SystemExit must not end the learner as if that had asked to.
    rebuilt = error if isinstance(error, Exception) else RuntimeError(trace.splitlines()[-1])
    rebuilt.add_note(f"Raised in collector worker {worker}:\n{trace}")
    return rebuilt
