"""What sharing a buffer costs, and what a second reader gains."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

import relive
from benchmarks.race import OURS, Race
from benchmarks.workloads import Settings, control_rows, full_buffer, pixel_rows

MOST_COST = 1.5
PIXEL_BATCHES = 40


def races(settings: Settings) -> Iterator[Race]:
    yield from cost_of_sharing(settings)
    yield from two_readers(settings)


def cost_of_sharing(settings: Settings) -> Iterator[Race]:
    rows, batch, errors = control_rows(settings.rows), settings.batch, torch.rand(settings.batch)
    step, chunk = rows[0].clone(), rows[:64].clone()

    def learn(buffer):
        buffer.update_priority(buffer.sample(batch)["index"], errors)

    uniform = {
        "sample": lambda buffer: buffer.sample(batch),
        "add": lambda buffer: buffer.add(step),
        "extend, 64 rows": lambda buffer: buffer.extend(chunk),
    }
    for prioritized, calls in ((False, uniform), (True, {"prioritized sample + update": learn})):
        buffers = {
            name: full_buffer(relive, rows, prioritized=prioritized, shared=name == OURS)
            for name in (OURS, "private")
        }
        for work, call in calls.items():
            contenders = {name: partial(call, buffer) for name, buffer in buffers.items()}
            yield Race(f"shared {work}", contenders, {"private": 1 / MOST_COST})


def two_readers(settings: Settings) -> Iterator[Race]:
    rows = pixel_rows()
    buffer, pixels = full_buffer(relive, rows, shared=True), rows["observation"]
    with split_between_processes(partial(buffer.sample, settings.batch)) as read:
        contenders = {OURS: partial(read, 2), "one reader": partial(read, 1)}
        yield Race(f"two readers, {PIXEL_BATCHES} pixel batches", contenders, {"one reader": 1.5})

    target = torch.empty_like(pixels[: 2 * settings.batch])

    def copy_as_many_bytes():
        start = int(torch.randint(len(pixels) - len(target), ()))
        target.copy_(pixels[start : start + len(target)])

    with split_between_processes(copy_as_many_bytes) as read:
        contenders = {OURS: partial(read, 2), "one process": partial(read, 1)}
        yield Race("the memory bus: two plain copiers", contenders)


@contextmanager
def split_between_processes(call: Callable[[], object]) -> Iterator[Callable[[int], None]]:
    """Gives a function that has one or two processes make PIXEL_BATCHES calls between them."""
    context = multiprocessing.get_context("fork")

    def serve(pipe, number):
        torch.manual_seed(number)
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[number % len(cores)]})  # or both may wake on one core
        while count := pipe.recv():
            for _ in range(count):
                call()
            pipe.send(None)

    pipes = []
    for number in range(2):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, number), daemon=True).start()
        pipes.append(ours)

    def run(processes: int) -> None:
        for pipe in pipes[:processes]:
            pipe.send(PIXEL_BATCHES // processes)
        for pipe in pipes[:processes]:
            pipe.recv()

    yield run
    for pipe in pipes:
        pipe.send(0)
