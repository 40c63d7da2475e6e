"""`relive inspect --watch` on the buffers and queues of this machine."""

import json
import os
import pty
import signal
import subprocess
import sys
import threading
import time
import uuid
from types import SimpleNamespace

import pytest
import torch
from tensordict import TensorDict

import relive
from relive.cli import main
from relive.cli import watch as command
from relive.inspection import readings


def buffer_in(folder, size=100):
    storage = relive.LazyMemmapStorage(size, scratch_dir=folder)
    return relive.TensorDictPrioritizedReplayBuffer(alpha=0.6, beta=0.4, storage=storage)


def rows(count):
    return TensorDict({"x": torch.arange(float(count))}, [count])


@pytest.fixture
def watched(monkeypatch, capsys):
    """Runs the command, with one of `steps` in each pause. A pause takes no real time."""

    def run(path, *steps, words=("--json",), status=0):
        left, clock = list(steps), SimpleNamespace(now=0.0)

        def pause(seconds):
            clock.now += seconds
            left.pop(0)()

        fake = SimpleNamespace(**vars(time) | {"sleep": pause, "monotonic": lambda: clock.now})
        for module in (command, readings):
            monkeypatch.setattr(module, "time", fake)
        count = str(len(steps) + 1)
        words = ["inspect", str(path), "--watch", "--interval", "2", "--count", count, *words]
        assert main(words) == status
        lines = capsys.readouterr().out.splitlines()
        return [json.loads(line) for line in lines] if "--json" in words else lines

    return run


def test_rates_are_differences_and_survive_empty(tmp_path, watched):
    buffer = buffer_in(tmp_path)
    buffer.extend(rows(30))
    lines = watched(
        tmp_path,
        lambda: (buffer.extend(rows(90)), buffer.sample(16)),
        lambda: None,
        buffer.empty,
        lambda: buffer.extend(rows(8)),
    )
    assert [line["stats"]["storage_size"] for line in lines] == [30, 100, 100, 0, 8]
    assert [line["rates"]["write_count"] for line in lines] == [None, 45, 0, None, 4]
    assert [line["rates"]["samples_returned"] for line in lines] == [None, 8, 0, None, 0]
    assert lines[-1]["stats"].items() - buffer.stats().items() <= {
        ("bytes_held", lines[-1]["stats"]["bytes_held"])
    }


def test_it_changes_nothing_and_keeps_no_file_open(tmp_path, watched):
    buffer = buffer_in(tmp_path)
    buffer.extend(rows(30))
    before, seed = buffer.stats(), torch.get_rng_state()
    files = []
    watched(tmp_path, *[lambda: files.append(len(os.listdir("/proc/self/fd")))] * 3)
    assert buffer.stats() == before and torch.equal(seed, torch.get_rng_state())
    assert files == [len(os.listdir("/proc/self/fd"))] * 3


def test_it_waits_for_a_buffer_and_follows_its_successor(watched):
    name, made = f"shm:watch-{uuid.uuid4().hex}", []

    def make(count):
        storage = relive.LazyTensorStorage(50)
        made.append(relive.attach(name, create=lambda: relive.ReplayBuffer(storage=storage)))
        made[-1].extend(torch.arange(count))

    def unlink():
        relive.unlink(name)

    try:
        lines = watched(name, lambda: make(5), unlink, lambda: make(9), unlink, status=1)
    finally:
        unlink()
    assert [line["status"] for line in lines] == ["missing", "live", "missing", "live", "missing"]
    assert name in lines[0]["reason"]
    assert lines[3]["stats"]["write_count"] == 9 and lines[3]["rates"]["write_count"] is None


def test_a_held_lock_is_reported(tmp_path, watched, monkeypatch):
    monkeypatch.setattr(readings, "_LOCK_SECONDS", 0.05)
    buffer = buffer_in(tmp_path)
    buffer.extend(rows(3))
    held, done = threading.Event(), threading.Event()
    store = buffer.storage._engine
    holder = threading.Thread(target=store.atomically, args=[lambda: (held.set(), done.wait(60))])
    lines = watched(
        tmp_path,
        lambda: (holder.start(), held.wait()),
        lambda: (done.set(), holder.join(), buffer.extend(rows(8))),
    )
    assert [line["status"] for line in lines] == ["live", "busy", "live"]
    assert lines[-1]["rates"]["write_count"] == 2


def test_a_file_gets_a_plain_line_for_each_reading(tmp_path, watched):
    buffer = buffer_in(tmp_path)
    first, second = watched(tmp_path, lambda: buffer.extend(rows(25)), words=())
    assert "records 0 of 100 (0.0%)  written 0  sampled 0" in first
    assert "records 25 of 100 (25.0%)  written 25 (12.5/s)  sampled 0 (0/s)" in second
    (line,) = watched(tmp_path / "\x1b[2J\n", words=(), status=1)
    assert line.isprintable() and r"\x1b[2J\n" in line


def test_a_queue(tmp_path, watched):
    queue = relive.attach(tmp_path, create=lambda: relive.RolloutQueue(10, stages=["train"]))

    def train():
        with queue.take("train", max_rows=4):
            pass

    lines = watched(tmp_path, lambda: queue.put([{"x": torch.ones(1)}] * 6), train)
    assert [line["rates"] for line in lines[1:]] == [{"put": 3, "done": 0}, {"put": 0, "done": 2}]
    assert lines[-1]["stats"] == queue.stats()


def test_a_terminal_is_redrawn_until_ctrl_c(tmp_path):
    stage = "[red]\x1b]0;x\x07"
    queue = relive.attach(tmp_path, create=lambda: relive.RolloutQueue(10, stages=[stage]))
    ours, theirs = pty.openpty()
    words = [sys.executable, "-m", "relive", "inspect", tmp_path, "--watch", "--interval", "0.05"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen(words, stdout=theirs, stderr=subprocess.PIPE, env=environment)
    os.close(theirs)
    shown = bytearray()

    def read_until(text):
        while text not in shown:
            shown.extend(os.read(ours, 65536))

    try:
        read_until(b"0 of 10")
        queue.put([{"x": torch.ones(1)}] * 7)
        read_until(b"7 of 10")
        process.send_signal(signal.SIGINT)
        read_until(b"\x1b[?25h")  # the cursor is back
        assert process.communicate(timeout=60)[1] == b"" and process.returncode == 0
    finally:
        process.kill()
        os.close(ours)
    assert b"\x1b[1A" in shown and rb"[red]\x1b]0;x\x07" in shown and b"\x07" not in shown


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("live --count 1", "need --watch"),
        ("live --watch --count 0", "at least 1"),
        ("live --watch --interval 0", "above 0"),
        ("live --watch --interval nan", "above 0"),
        ("live --watch --interval inf", "at most a day"),
        ("live --watch --html page.html", "--watch shows only counters"),
        ("ray:name --html page.html", "ray:NAME shows only counters"),
        ("shm:a/b --watch", "a name in shared memory"),
        ("saved --watch", "nothing to watch"),
        ("damaged --watch", "damaged/buffer.relive"),
    ],
)
def test_mistakes(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    buffer_in("live").dumps("saved")
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "buffer.relive").write_bytes(b"x" * 10_000)
    assert main(["inspect", *words.split()]) == 2
    assert message in capsys.readouterr().err
