"""The learner and the actor of docs/processes.md run as separate processes, as its steps say."""

import os
import re
import runpy
import signal
import sys
import time
import uuid
from pathlib import Path

import pytest
from helpers import start_process

import relive

PAGE = Path(__file__).parents[2] / "docs" / "processes.md"
SCRIPTS = dict(re.findall(r'^```py title="(\w+)\.py"\n(.*?)^```', PAGE.read_text(), re.M | re.S))


def run(script):
    with script.with_suffix(".log").open("a", buffering=1) as log:
        sys.stdout = log
        try:
            runpy.run_path(str(script), run_name="__main__")
        except RuntimeError as error:
            print(error)


def wait_for(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def name():
    yield (name := f"shm:{uuid.uuid4().hex}")
    relive.unlink(name)


@pytest.fixture
def start(name, tmp_path):
    started = []

    def start(role):
        script = tmp_path / f"{role}.py"
        script.write_text(SCRIPTS[role].replace("shm:cartpole", name))
        started.append(start_process(run, script, method="forkserver"))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.join()


def test_a_killed_actor_starts_again_and_the_learner_ends_the_run(start, name, tmp_path):
    actor, learner, log = start("actor"), start("learner"), tmp_path / "learner.log"
    buffer = relive.attach(name, timeout=100)
    wait_for(lambda: "loss" in log.read_text())
    assert int(log.read_text().split()[0]) >= 1000

    actor.kill()
    actor.join()
    written, sampled = buffer.write_count, buffer.stats()["sample_calls"]
    assert written % 100 == 0
    wait_for(lambda: buffer.stats()["sample_calls"] > sampled)
    actor = start("actor")
    wait_for(lambda: buffer.write_count > written)

    os.kill(learner.pid, signal.SIGINT)
    learner.join(100)
    actor.join(100)
    assert learner.exitcode == 0 and "cleaned up" in (tmp_path / "actor.log").read_text()
    with pytest.raises(FileNotFoundError):
        relive.attach(name)
