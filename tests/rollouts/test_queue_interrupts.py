"""A signal handler's exception at any point of a queue's calls."""

import copy
import itertools
from types import SimpleNamespace

import pytest
from interrupting import sweep
from queues import CUT_SHORT, FIELDS, UNTOUCHED, busy_queue, drained, group, score, taken

import relive


def leased(queue):
    return sum(stage["leased"] for stage in queue.stats()["stages"].values())


@pytest.mark.parametrize("call", sorted(set(CUT_SHORT) - {"take", "take for two ranks"}))
def test_a_call_is_whole_or_absent(call):
    act, allowed = CUT_SHORT[call]
    act(queue := busy_queue())
    assert drained(queue) == allowed[-1]

    def check(queue):
        assert leased(queue) == 0
        assert drained(queue) in allowed

    sweep(busy_queue, act, check, 6)


@pytest.mark.parametrize("world_size", [1, 2])
def test_a_take_that_raises_holds_nothing(world_size):
    def act(subject):
        subject.job = subject.queue.take("reward", ["tokens"], world_size=world_size)

    def check(subject):
        if subject.job is not None:
            subject.job.release()
        assert leased(other := copy.copy(subject.queue)) == 0  # which knows of no forgotten job
        assert drained(other) == UNTOUCHED

    sweep(lambda: SimpleNamespace(queue=busy_queue(), job=None), act, check, 6)


@pytest.mark.parametrize("fails", [False, True])
def test_a_block_that_was_entered_ends_its_job(fails):
    def make():
        queue = busy_queue()
        return SimpleNamespace(queue=queue, job=queue.take("reward"), entered=False)

    def act(subject):
        try:
            with subject.job:
                subject.entered = True
                if fails:
                    raise ZeroDivisionError
        except ZeroDivisionError:
            pass

    def check(subject):
        assert not subject.entered or leased(subject.queue) == 0

    sweep(make, act, check, 6)


def test_a_load_is_whole_or_absent(tmp_path):
    score(saved := busy_queue())
    saved.dumps(tmp_path)
    allowed = UNTOUCHED, drained(saved)

    def check(queue):
        assert drained(queue) in allowed

    sweep(busy_queue, lambda queue: queue.loads(tmp_path), check, 6)


def test_an_attach_makes_a_whole_queue_or_none(tmp_path):
    folders = (tmp_path / str(number) for number in itertools.count())

    def create():
        queue = relive.RolloutQueue(4, fields=FIELDS)
        queue.put(group("a"))
        return queue

    def check(folder):
        assert taken(relive.attach(folder, create, timeout=10), "train", "tokens") == ["a-0", "a-1"]
        assert len(relive.attach(folder)) == 0 and relive.unlink(folder)

    sweep(folders.__next__, lambda folder: relive.attach(folder, create), check, 6)
