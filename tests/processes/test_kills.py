"""A real process is killed at each line of each protocol; the survivor sees before or after."""

import itertools
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import assert_distributed, assert_whole, killed_at, priorities_of, seeded, steps

import relive
from relive import LazyMemmapStorage, LazyTensorStorage, TensorDictPrioritizedReplayBuffer

WRITE_PROTOCOL = (
    "engine/transaction.py",
    "engine/journal.py",
    "indexes/priorities.py",
    "engine/store.py",
)
LAYOUT_PROTOCOL = ("engine/store.py", "engine/transaction.py")


def filled(storage, count=4, **options):
    buffer = TensorDictPrioritizedReplayBuffer(1, 1, eps=0.0, storage=storage, **options)
    if count:
        buffer.update_priority(buffer.extend(steps(count)), 0.5)
    return buffer


def contents(buffer):
    if not len(buffer):
        return buffer.write_count
    assert_whole(buffer[:])
    buffer.set_rng(seeded())
    assert_distributed(buffer.sampler.sample(buffer.storage, 1000)[0], priorities_of(buffer))
    later = buffer[:].get("later", torch.zeros(len(buffer))).tolist()
    return buffer["id"].tolist(), later, priorities_of(buffer), buffer.write_count


def rated(count):
    return steps(count, 9).set("td_error", torch.arange(count) + 2.0)


def converted(count):
    """Steps that do not fit as they are, so that their write is not one native call."""
    data = steps(count, 9)
    return data.set("id", data["id"].int())


def best_by_id():
    return {"writer": relive.TensorDictMaxValueWriter("id")}


SAVED = filled(LazyTensorStorage(5), 2).state_dict()
OPERATIONS = {
    "append": (4, dict, lambda b: b.add(steps(1, 9)[0]), WRITE_PROTOCOL),
    "overwrite": (4, dict, lambda b: b.extend(steps(3, 9)), WRITE_PROTOCOL),
    "append, converted": (4, dict, lambda b: b.add(converted(1)[0]), WRITE_PROTOCOL),
    "overwrite, converted": (4, dict, lambda b: b.extend(converted(3)), WRITE_PROTOCOL),
    "oversize": (4, dict, lambda b: b.extend(steps(23, 9)), WRITE_PROTOCOL),
    "replace": (5, best_by_id, lambda b: b.extend(steps(2, 9)), WRITE_PROTOCOL),
    "append with priorities": (4, dict, lambda b: b.extend(rated(1)), WRITE_PROTOCOL),
    "overwrite with priorities": (4, dict, lambda b: b.extend(rated(7)), WRITE_PROTOCOL),
    "replace with priorities": (5, best_by_id, lambda b: b.extend(rated(2)), WRITE_PROTOCOL),
    "edit": (4, dict, lambda b: b.__setitem__([3, 0], steps(2, 9)), WRITE_PROTOCOL),
    "priorities": (4, dict, lambda b: b.update_priority([1, 2], 3.0), WRITE_PROTOCOL),
    "empty": (4, dict, lambda b: b.empty(), WRITE_PROTOCOL),
    "first write": (0, dict, lambda b: b.extend(steps(3)), LAYOUT_PROTOCOL),
    "new field": (
        4,
        dict,
        lambda b: b.extend(steps(2, 9).set("later", torch.ones(2))),
        LAYOUT_PROTOCOL,
    ),
    "load": (4, dict, lambda b: b.load_state_dict(SAVED), LAYOUT_PROTOCOL),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_killed_change_is_whole_or_absent(name):
    count, options, operation, files = OPERATIONS[name]

    def make():
        return filled(LazyTensorStorage(5), count, shared=True, **options())

    done = make()
    before = contents(done)
    operation(done)
    after, seen = contents(done), []
    for line in itertools.count():
        buffer = make()
        killed = killed_at(line, lambda: operation(buffer), files)  # noqa: B023
        seen.append(contents(buffer))
        buffer.add(steps(1, 50)[0])
        assert 50 in buffer["id"]
        if not killed:
            break
    committed = seen.index(after)
    assert 0 < committed < len(seen) - 1
    assert seen == [before] * committed + [after] * (len(seen) - committed)


def test_a_killed_recovery_is_recovered_and_a_crashed_file_reopens(tmp_path):
    def crash_while_writing(line):
        filled(LazyMemmapStorage(5, scratch_dir=tmp_path, existsok=True))
        killed_at(line, lambda: relive.attach(tmp_path).extend(converted(3)), WRITE_PROTOCOL[:1])

    for commit_line in itertools.count():
        crash_while_writing(commit_line)
        if relive.attach(tmp_path).write_count == 7:
            break
    for line in itertools.count():
        crash_while_writing(commit_line)
        killed = killed_at(line, lambda: relive.attach(tmp_path), WRITE_PROTOCOL[:1])
        assert contents(relive.attach(tmp_path)) == (
            [10, 11, 2, 3, 9],
            [0] * 5,
            [1, 1, 0.5, 0.5, 1],
            7,
        )
        if not killed:
            break
    assert line > 10


@pytest.mark.parametrize("first_save", [False, True])
def test_a_killed_save_leaves_one_whole_checkpoint_and_no_litter(tmp_path, first_save):
    old, new = filled(LazyTensorStorage(5), 2), filled(LazyTensorStorage(5), 7)
    old.dumps(tmp_path / "clean")
    tidy = {path.name for path in (tmp_path / "clean").iterdir()}
    seen = []
    for line in itertools.count():
        folder = tmp_path / str(line)
        if not first_save:
            old.dumps(folder)
        killed = killed_at(line, lambda: new.dumps(folder), ("checkpoint/folder.py",))  # noqa: B023
        try:
            seen.append(contents(relive.load(folder)))
        except (FileNotFoundError, relive.CheckpointError):
            seen.append(None)
        old.dumps(folder)
        assert {path.name for path in folder.iterdir()} == tidy
        if not killed:
            break
    before, after = None if first_save else contents(old), contents(new)
    committed = seen.index(after)
    assert 0 < committed < len(seen) - 1
    assert seen == [before] * committed + [after] * (len(seen) - committed)


def test_a_kill_while_the_files_are_written_leaves_one_whole_checkpoint(tmp_path):
    """Every third line; a thread writes some files, so the lines come in no fixed order."""
    old, new = filled(LazyTensorStorage(5), 2), filled(LazyTensorStorage(5), 7)
    seen = []
    for line in itertools.count(0, 3):
        old.dumps(tmp_path)
        if not killed_at(line, lambda: new.dumps(tmp_path), ("checkpoint/folder_writer.py",)):
            break
        seen.append([contents(old), contents(new)].index(contents(relive.load(tmp_path))))
    assert set(seen) == {0, 1}


def test_a_short_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "--kills", "40"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=150)


def test_the_draft_of_a_killed_load_is_freed(tmp_path):
    buffer = filled(LazyMemmapStorage(20_000, scratch_dir=tmp_path), 20_000)
    saved, file = buffer.state_dict(), tmp_path / "buffer.relive"
    before, most = file.stat().st_blocks, 0
    for line in range(0, 10_000, 40):
        if not killed_at(line, lambda: buffer.load_state_dict(saved), ("engine/arena.py",)):
            break
        most = max(most, file.stat().st_blocks)
        assert len(buffer) == 20_000
        assert file.stat().st_blocks < 1.1 * before
    assert most > 1.8 * before
