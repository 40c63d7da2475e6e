"""Rollouts from a producer's put to a consumer's take, in another process.

Every call of a race moves the same tokens, so a speed-up is also the ratio of tokens a second.
"""

from __future__ import annotations

import itertools
import multiprocessing
import os
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from tensordict import TensorDict

import relive
from benchmarks.race import OURS, Race
from benchmarks.rollouts import (
    BATCH,
    RAGGED,
    SHORTEST,
    Rollout,
    in_batches,
    make_rollouts,
    ragged_fields,
)
from benchmarks.workloads import Settings
from relive.distributed.cluster import connect

PEER, STAGE = "TransferQueue", "train"
CAPACITY, GROUP, BATCHES, TIMEOUT = 1024, 8, 16, 60
DEEP, SHALLOW, MOST_COST = 100_000, 1_000, 1.3
POLL_SECONDS = 0.001  # without a pause, the polls take a core from TransferQueue's own processes
PEER_SETTINGS = {"TQ_NUM_THREADS": "1", "TQ_CLIENT_ZMQ_IO_THREADS": "1"}  # 8 each by default
REFUSAL = """\
Not starting TransferQueue, so its races are left out: its servers listen on Ray's node address,
and there are network interfaces here besides loopback. To race it, run as root:
  unshare --net sh -c 'ip link set lo up && exec {python} -m benchmarks queues'"""

Call = Callable[[], None]


def races(settings: Settings) -> Iterator[Race]:
    if only_loopback():
        yield from between_processes()
    else:
        print(REFUSAL.format(python=sys.executable), file=sys.stderr)
    contenders = {OURS: behind_backlog(DEEP), f"one of {SHALLOW:,}": behind_backlog(SHALLOW)}
    targets = {f"one of {SHALLOW:,}": 1 / MOST_COST}
    yield Race(f"put and take, a queue of {DEEP:,}", contenders, targets)


def only_loopback() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def between_processes() -> Iterator[Race]:
    tokens = count_tokens(make_batches())
    with cluster() as ray, transfer_queue(ray, tokens) as theirs:
        with relive_on_one_machine(tokens) as ours:
            yield Race(f"put to take, {tokens:,} tokens", {OURS: ours, PEER: theirs}, {PEER: 20})
        with relive_through_ray(ray, tokens) as ours:
            yield Race("the same through Ray", {OURS: ours, PEER: theirs}, {PEER: 3})


def make_batches() -> list[list[Rollout]]:
    rollouts = make_rollouts(BATCHES * BATCH)
    return in_batches([{key: rollout[key] for key in RAGGED} for rollout in rollouts])


def count_tokens(batches: list[list[Rollout]]) -> int:
    return sum(len(rollout["tokens"]) for batch in batches for rollout in batch)


def consume(take: Callable[[], TensorDict], rows: int, tokens: int) -> None:
    """Takes that many rows, and checks that each key brought all of their tokens."""
    counted: Counter[str] = Counter()
    while rows > 0:
        batch = take()
        rows -= len(batch)
        for key in RAGGED:
            counted[key] += batch[key].values().numel()
    assert counted == dict.fromkeys(RAGGED, tokens), f"put {tokens} tokens, and took {counted}"


def make_queue(kind: Callable[..., Any], capacity: int = CAPACITY) -> Any:
    return kind(capacity, stages=[STAGE], group_size=GROUP, fields=ragged_fields())


def take_from(queue: Any) -> Callable[[], TensorDict]:
    def take() -> TensorDict:
        with queue.take(
            STAGE, keys=list(RAGGED), whole_groups=True, max_rows=BATCH, timeout=TIMEOUT
        ) as job:
            return job.batch

    return take


class Producer:
    def __init__(self, queue: Any) -> None:
        self.queue, self.batches, self.numbers = queue, make_batches(), itertools.count()

    def put(self, rollouts: list[Rollout]) -> None:
        # A queue ignores an id that it has lately had, so none is used twice.
        records = [
            {"id": f"r{number}", "group": f"g{number // GROUP}", "policy_version": 0, **rollout}
            for rollout, number in zip(rollouts, self.numbers, strict=False)
        ]
        self.queue.put(records, timeout=TIMEOUT)

    def produce(self) -> None:
        for batch in self.batches:
            self.put(batch)


def produce_on_request(queue: Any, pipe: Any) -> None:
    torch.set_num_threads(1)
    producer = Producer(queue)
    while pipe.recv():
        producer.produce()


@contextmanager
def relive_on_one_machine(tokens: int) -> Iterator[Call]:
    context = multiprocessing.get_context("spawn")  # a fork is not safe beside Ray's threads
    queue, (ours, theirs) = make_queue(relive.RolloutQueue), context.Pipe()
    child = context.Process(target=produce_on_request, args=(queue, theirs), daemon=True)
    child.start()

    def move() -> None:
        ours.send(True)
        consume(take_from(queue), BATCHES * BATCH, tokens)

    yield move
    ours.send(False)
    child.join()


@contextmanager
def cluster() -> Iterator[Any]:
    runtime = {"env_vars": {"OMP_NUM_THREADS": "1"} | PEER_SETTINGS}
    # TransferQueue's controller and its storage unit reserve a CPU each.
    ray = connect({"address": "local", "num_cpus": 2, "runtime_env": runtime})
    try:
        yield ray
    finally:
        ray.shutdown()


def from_actor(ray: Any, producer: Any, take: Callable[[], TensorDict], tokens: int) -> Call:
    def move() -> None:
        produced = producer.produce.remote()
        try:
            consume(take, BATCHES * BATCH, tokens)
        finally:
            ray.get(produced, timeout=TIMEOUT)  # which raises the producer's error, if it had one

    return move


@contextmanager
def relive_through_ray(ray: Any, tokens: int) -> Iterator[Call]:
    queue = make_queue(relive.RayRolloutQueue)
    producer = ray.remote(Producer).options(num_cpus=0).remote(queue)
    yield from_actor(ray, producer, take_from(queue), tokens)
    ray.kill(producer)
    queue.shutdown()


class TransferQueueProducer:
    """Its batches are packed beforehand, untimed, whereas Relive's put does the packing."""

    def __init__(self) -> None:
        import transfer_queue as tq

        tq.init()
        self.client = tq.get_client()
        self.batches = [
            TensorDict({key: jagged(batch, key) for key in RAGGED}, [BATCH])
            for batch in make_batches()
        ]

    def produce(self) -> None:
        for batch in self.batches:
            self.client.put(batch, partition_id=STAGE)


def jagged(rollouts: list[Rollout], key: str) -> torch.Tensor:
    return torch.nested.nested_tensor([rollout[key] for rollout in rollouts], layout=torch.jagged)


@contextmanager
def transfer_queue(ray: Any, tokens: int) -> Iterator[Call]:
    if not only_loopback():
        raise RuntimeError(REFUSAL.format(python=sys.executable))
    os.environ.update(PEER_SETTINGS)  # which it reads when it is imported
    import transfer_queue as tq
    from omegaconf import OmegaConf

    config = {
        "controller": {"polling_mode": True},  # or a get_meta that comes early sleeps for 5 s
        "backend": {"SimpleStorage": {"num_data_storage_units": 1}},
    }
    tq.init(OmegaConf.create(config))
    client = tq.get_client()

    def take() -> TensorDict:
        deadline = time.monotonic() + TIMEOUT
        while not (meta := client.get_meta(list(RAGGED), BATCH, STAGE, task_name=STAGE)).size:
            if time.monotonic() > deadline:
                raise TimeoutError(f"TransferQueue had no batch for {TIMEOUT} s")
            time.sleep(POLL_SECONDS)
        batch = client.get_data(meta)
        client.clear_samples(meta)
        return batch

    producer = ray.remote(TransferQueueProducer).options(num_cpus=0).remote()
    try:
        yield from_actor(ray, producer, take, tokens)
    finally:
        ray.kill(producer)
        tq.close()


def behind_backlog(capacity: int) -> Call:
    """A put and a take in a queue that is otherwise full of rollouts which lack two keys."""
    queue = make_queue(relive.RolloutQueue, capacity)
    producer, take = Producer(queue), take_from(queue)
    waiting = {"tokens": torch.zeros(SHORTEST, dtype=torch.int64)}  # short, to spare memory
    for batch in in_batches([waiting] * (capacity - BATCH)):
        producer.put(batch)
    turns = itertools.cycle([(batch, count_tokens([batch])) for batch in producer.batches])

    def turn() -> None:
        batch, tokens = next(turns)
        producer.put(batch)
        consume(take, BATCH, tokens)

    return turn
