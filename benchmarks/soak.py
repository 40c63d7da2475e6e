"""Kill random writers and readers of one buffer, and look for hangs, torn rows and lost writes."""

from __future__ import annotations

import argparse
import faulthandler
import multiprocessing
import random
import sys
import tempfile
import time
from collections import Counter

import torch
from rich.progress import track

import relive

CAPACITY, WIDTH, WRITERS, READERS = 30_000, 200, 3, 2
HANG_SECONDS = 30
# What each worker reports, in shared memory. A write's id is stored only after its place.
PROGRESS, WRITTEN_BEFORE, ACKNOWLEDGED, TORN = range(4)


def rows_of_write(write: int) -> int:
    return 1 + write * 7919 % 500


def count_torn(rows) -> int:
    mark = (rows["write"] * 1000 + rows["position"]).unsqueeze(-1)
    return int(((rows["large"] != mark).any(-1) | (rows["small"] != mark).any(-1)).sum())


def write(buffer, report: torch.Tensor, life: int) -> None:
    for number in range(life << 20, (life + 1) << 20):
        position = torch.arange(rows_of_write(number))
        mark = (number * 1000 + position).unsqueeze(-1)
        rows = {"write": torch.full_like(position, number), "position": position}
        rows |= {"small": mark.repeat(1, 3), "large": mark.repeat(1, WIDTH)}
        before = buffer.write_count
        buffer.extend(rows)
        report[WRITTEN_BEFORE] = before
        report[ACKNOWLEDGED] = number
        report[PROGRESS] += 1


def read(buffer, report: torch.Tensor, life: int) -> None:
    torch.manual_seed(life)
    while True:
        batch = buffer.sample(random.choice([32, 1000]), wait=True)
        report[TORN] += count_torn(batch)
        buffer.update_tensordict_priority(batch.set("td_error", torch.rand(len(batch))))
        report[PROGRESS] += 1


def inspect(buffer, report: torch.Tensor, is_writer: bool) -> Counter:
    """Check the whole buffer, at one instant, just after a worker was killed."""
    state = buffer.storage.state_dict()
    rows = dict(zip(("write", "position", "small", "large"), state["fields"], strict=True))
    found = Counter(torn=count_torn(rows) + int(report[TORN]))
    in_order = rows["write"].roll(-(state["head"] % CAPACITY))
    writes, lengths = in_order.unique_consecutive(return_counts=True)
    whole = [rows_of_write(number) for number in writes.tolist()]
    found["partial"] += int(
        (lengths != torch.tensor(whole))[1:].sum()
    )  # the oldest is half evicted
    # A write made within the last lap must still be there. WRITTEN_BEFORE may already be that
    # of the next write, so the one before it is given a margin.
    recent = int(report[WRITTEN_BEFORE]) > state["write_count"] - CAPACITY // 2
    if is_writer and recent:
        found["checked"] += 1
        found["lost"] += int(report[ACKNOWLEDGED]) not in writes
    return found


def soak(buffer, kills: int) -> Counter:
    context, chance = multiprocessing.get_context("fork"), random.Random(0)
    reports = torch.zeros(WRITERS + READERS, 4, dtype=torch.int64).share_memory_()
    lives, found = iter(range(1, 1 << 30)), Counter()

    def start(worker: int):
        reports[worker] = 0
        work = write if worker < WRITERS else read
        process = context.Process(
            target=work, args=(buffer, reports[worker], next(lives)), daemon=True
        )
        process.start()
        return process

    processes = [start(worker) for worker in range(WRITERS + READERS)]
    try:
        for _ in track(range(kills), "killing", transient=True):
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            progress = reports[:, PROGRESS].clone()
            while not (reports[:, PROGRESS] > progress).all():  # every survivor gets on
                if not all(process.is_alive() for process in processes):
                    sys.exit("a worker failed by itself")
                time.sleep(0.002)
            time.sleep(chance.random() * 0.01)
            victim = chance.randrange(len(processes))
            processes[victim].kill()
            processes[victim].join()
            found += inspect(buffer, reports[victim], victim < WRITERS)
            processes[victim] = start(victim)
    finally:
        faulthandler.cancel_dump_traceback_later()
        for process in processes:
            process.kill()
    return found + Counter(torn=int(reports[:, TORN].sum()), written=buffer.write_count)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    kills = parser.parse_args().kills
    torch.set_num_threads(1)
    found = Counter()
    with tempfile.TemporaryDirectory() as directory:
        storages = (
            relive.LazyTensorStorage(CAPACITY),
            relive.LazyMemmapStorage(CAPACITY, scratch_dir=directory),
        )
        for storage in storages:
            buffer = relive.TensorDictPrioritizedReplayBuffer(
                0.6, 0.4, storage=storage, shared=True
            )
            found += soak(buffer, kills // len(storages))
    print(
        f"{kills} kills, {found['written']:,} rows written: no hang, {found['torn']} torn rows, "
        f"{found['partial']} partial writes, {found['lost']} lost of the {found['checked']} "
        "last acknowledged writes that could be checked"
    )
    sys.exit(1 if found["torn"] or found["partial"] or found["lost"] or not found["checked"] else 0)


if __name__ == "__main__":
    main()
