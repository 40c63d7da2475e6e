"""A queue whose users are killed: at RELIVE_KILLS random times, and at RELIVE_SWEEP lines."""

import itertools
import json
import mmap
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from functools import partial

import pytest
import torch
from helpers import killed_at, start_process
from interrupting import SOURCE, chosen
from queues import (
    A_FEW_LINES,
    CUT_SHORT,
    FIELDS,
    STAGES,
    busy_queue,
    counts,
    drained,
    group,
    ids_of,
    rollout,
    taken,
)

from relive import RolloutQueue, attach
from relive.fields.tensor_columns import TensorColumns

KILLS = int(os.environ.get("RELIVE_KILLS", 15))
GENERATORS, GROUP_SIZE = 2, 4
FILES = tuple(os.path.join(folder, name) for folder, _, names in os.walk(SOURCE) for name in names)


def tokens_of(name):
    pick = random.Random(name)
    return torch.arange(pick.choice([1, 30, 700])) + pick.randrange(1000)


def is_dropped(group):
    return group % 7 == 3


class Pipeline:
    """Its processes note each job before it ends, and again after it was acknowledged."""

    def __init__(self, folder, ranks):
        options = {"group_size": GROUP_SIZE, "max_tries": None, "max_bytes": 200_000}
        self.queue = RolloutQueue(96, STAGES, fields=FIELDS, **options)
        self.log, self.ranks = folder / "log", ranks
        words = memoryview(mmap.mmap(-1, 4096)).cast("q")
        self.stop, self.finished = words[:1], words[1 : 1 + GENERATORS]

    def note(self, *event):
        with self.log.open("ab", buffering=0) as log:
            log.write(b"\n" + json.dumps(event).encode())

    def generate(self, number):
        """After a restart it puts its last group again. Each goes in as two halves."""
        while True:
            group = self.finished[number] * GENERATORS + number
            names = [f"{group}-{member}" for member in range(GROUP_SIZE)]
            rows = [{"id": n, "group": group, "tokens": tokens_of(n), "meta": [n]} for n in names]
            self.queue.put(rows[:2])
            self.queue.put(rows[2:])
            self.finished[number] += 1
            if self.stop[0]:
                return

    def consume(self, stage, keys, work, **options):
        for job in self.queue.jobs(stage, ["tokens", "meta", *keys], whole_groups=True, **options):
            mark, names = time.monotonic_ns(), ids_of(job) if len(job.batch) else []
            with job:
                if names:
                    assert list(job.batch["meta"]) == [[name] for name in names]
                    assert torch.equal(
                        job.batch["tokens"].values(), torch.cat([*map(tokens_of, names)])
                    )
                self.note("took", stage, mark, names, work(job, mark))
            self.note("acknowledged", stage, mark, names, None)

    def score(self, _):
        def work(job, mark):
            halves = [tokens / 2 for tokens in job.batch["tokens"].unbind()]
            job.fill(mark=[mark] * len(job.batch), log_probs=halves)
            job.drop(*filter(is_dropped, job.batch["group"].tolist()))

        self.consume("reward", [], work, max_rows=8)

    def train(self, rank):
        def work(job, _):
            assert torch.equal(job.batch["log_probs"].values(), job.batch["tokens"].values() / 2)
            return job.batch["mark"].tolist()

        options = {"max_tokens": 4000, "rank": rank, "world_size": self.ranks}
        self.consume("train", ["log_probs", "mark"], work, **options)

    def events(self):
        for line in self.log.read_bytes().splitlines():
            try:
                yield json.loads(line)
            except json.JSONDecodeError:  # its writer was killed
                pass


def joined(processes):
    for process in processes:
        process.join(100)
        assert process.exitcode == 0


def run_with_kills(pipeline):
    pick, sizes = random.Random(pipeline.ranks), (GENERATORS, 2, pipeline.ranks)
    targets = pipeline.generate, pipeline.score, pipeline.train
    roles = [(target, n) for target, size in zip(targets, sizes, strict=True) for n in range(size)]
    processes = [start_process(*role) for role in roles]
    try:
        for _ in range(KILLS):
            time.sleep(pick.uniform(0, 0.06))
            victim = processes[number := pick.randrange(len(roles))]
            victim.kill()
            victim.join()
            assert victim.exitcode == -signal.SIGKILL
            processes[number] = start_process(*roles[number])
        pipeline.stop[0] = 1
        joined(processes[:GENERATORS])
        pipeline.queue.close()
        joined(processes)
    finally:
        for process in processes:
            process.kill()
    pipeline.ranks = 1
    pipeline.train(0)  # what was too few for the ranks


@pytest.mark.parametrize("ranks", [1, 2])
def test_each_group_passes_each_stage_once(ranks, tmp_path):
    drained(busy_queue())  # so that no fork has to import what jagged tensors need
    run_with_kills(pipeline := Pipeline(tmp_path, ranks))
    groups = [n * GENERATORS + g for g, count in enumerate(pipeline.finished) for n in range(count)]
    kept = [group for group in groups if not is_dropped(group)]

    takers, acknowledgers, marks_seen = defaultdict(list), defaultdict(list), defaultdict(set)
    for event, stage, mark, names, marks in pipeline.events():
        sizes = Counter(name.partition("-")[0] for name in names)
        assert set(sizes.values()) <= {GROUP_SIZE} and len(set(names)) == len(names)
        for row, name in enumerate(names):
            (takers if event == "took" else acknowledgers)[stage, name].append(mark)
            marks_seen[name].update(marks[row : row + 1] if marks else ())
    for stage, due in (("reward", groups), ("train", kept)):
        expected = {f"{group}-{member}" for group in due for member in range(GROUP_SIZE)}
        assert {name for own, name in takers if own == stage} == expected
    for (stage, name), marks in takers.items():
        # The last taker may have been killed between its acknowledgement and its note.
        assert acknowledgers[stage, name] in ([], marks[-1:])
        assert stage == "reward" or marks_seen[name] == {takers["reward", name][-1]}
    put, done, size, heap_bytes = counts(pipeline.queue, "put", "done", "size", "heap_bytes")
    assert (put, done, size) == (len(groups) * GROUP_SIZE, len(kept) * GROUP_SIZE, 0)
    assert heap_bytes <= A_FEW_LINES
    again = sum(len(marks) - 1 for marks in takers.values())
    print(f"{KILLS} kills, {put} rollouts, {again} served again, {heap_bytes} heap bytes left")


def after_kills(make, act, files=FILES, sample=3):
    """Subjects in which `act` was killed, at a seeded sample of the lines that it runs."""
    lines = []

    def count(frame, event, _):
        if frame.f_code.co_filename.endswith(files):
            lines.extend([len(lines)] * (event == "line"))
            return count

    act(make())  # the first call of all fills caches
    subject = make()
    sys.settrace(count)
    try:
        act(subject)
    finally:
        sys.settrace(None)
    killed = 0
    for line in chosen(lines, sample, seed=len(lines)):
        subject = make()
        killed += killed_at(line, partial(act, subject), files)
        yield subject
    assert killed


@pytest.mark.parametrize("call", CUT_SHORT)
def test_a_kill_at_any_line(call):
    act, allowed = CUT_SHORT[call]
    for queue in after_kills(busy_queue, act):
        assert drained(queue) in allowed


@pytest.mark.parametrize("following", ["cancel", "acknowledge", "fail", "load"])
def test_the_bytes_that_a_killed_process_left_are_freed(following):
    def die_before_freeing():
        TensorColumns.release = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        queue.cancel("a")

    queue = RolloutQueue(8, max_tries=1, fields=FIELDS)
    queue.put([rollout("b"), rollout("a", length=5000)])
    job = queue.take("train", max_rows=1)
    start_process(die_before_freeing).join()
    {
        "cancel": lambda: queue.cancel("b"),
        "acknowledge": job.acknowledge,
        "fail": lambda: job.release(failed=True),
        "load": lambda: queue.load_state_dict(queue.state_dict()),
    }[following]()
    stats = queue.stats()
    assert stats["cancelled"] and stats["heap_bytes"] <= A_FEW_LINES


def test_a_restarted_rank_has_the_step_that_it_had_not_acknowledged(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())
    second = {"world_size": 2, "rank": 1}

    def make():
        queue = RolloutQueue(8, fields=FIELDS, scratch_dir=(folder := next(folders)))
        queue.put(group("a"))
        queue.close()
        assert taken(queue, world_size=2) == ["a-0"]
        return folder

    def steps(folder):
        found = []
        for job in attach(folder).jobs("train", timeout=10, **second):
            with job:
                found.append(len(job.batch))
        return found

    for folder in after_kills(make, steps, ("rollouts/leases.py", "rollouts/table.py"), 6):
        left = len(attach(folder))
        assert steps(folder) == [1] * left


def test_a_kill_while_setting_a_rollout_aside():
    def make():
        queue = RolloutQueue(8, group_size=2, max_tries=1, fields=FIELDS)
        queue.put(group("a", length=400))
        return queue

    def act(queue):
        queue.take("train", max_rows=1).release(failed=True)

    for queue in after_kills(make, act):
        queue.close()
        for job in queue.jobs("train", timeout=10):
            with job:
                assert ids_of(job) in (["a-0", "a-1"], ["a-1"])
        found = counts(queue, "done", "failed", "dropped", "failed_ids")
        assert found in ([2, 0, 0, []], [0, 1, 1, []], [0, 1, 1, ["a-0"]], [1, 1, 0, ["a-0"]])
        assert queue.stats()["heap_bytes"] <= A_FEW_LINES
