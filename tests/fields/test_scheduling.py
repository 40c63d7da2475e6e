"""SVT-AV1 takes real-time priority where it may, as under root, and would starve the machine."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cameras import episode
from helpers import run_in_process

import relive
from relive.fields import Images
from relive.runtime.scheduling import kept_scheduling

pytest.importorskip("av")
pytest.importorskip("pyarrow")


def take_real_time():
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(99))


@pytest.fixture(autouse=True)
def _where_real_time_is_allowed():
    with ThreadPoolExecutor(1) as pool:
        if isinstance(pool.submit(take_real_time).exception(), PermissionError):
            pytest.skip("real-time priority is not allowed here")


def policies():
    return {os.sched_getscheduler(int(thread)) for thread in os.listdir("/proc/self/task")}


def write(steps, _folder):
    storage = relive.LazyTensorStorage(10, fields={"pixels": Images("av1")})
    buffer = relive.TensorDictReplayBuffer(storage=storage)
    buffer.extend(steps[:2])  # whose encoder stays open for the rest
    return policies()


def export(steps, folder):
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(10))
    buffer.extend(steps.exclude(("next", "pixels")))
    relive.export_dataset(buffer, folder, format="lerobot", codec="av1", fps=10, task="pan")
    return policies()


def encode_under(policy, encode, folder):
    os.sched_setscheduler(0, policy, os.sched_param(0))
    name = Path("/proc/self/comm").read_text()
    assert encode(episode(0, 4, (64, 64)), folder) <= {policy, os.SCHED_OTHER}
    assert os.sched_getscheduler(0) == policy and Path("/proc/self/comm").read_text() == name


@pytest.mark.parametrize("policy", [os.SCHED_OTHER, os.SCHED_BATCH])
@pytest.mark.parametrize("encode", [write, export])
def test_av1_leaves_no_thread_with_real_time_priority(tmp_path, encode, policy):
    run_in_process(encode_under, policy, encode, tmp_path / "out")


def test_a_real_time_thread_that_another_starts_meanwhile_is_left_alone():
    with ThreadPoolExecutor(1) as other, ThreadPoolExecutor(1) as robot:
        other.submit(threading.get_ident).result()
        with kept_scheduling():
            other.submit(robot.submit, take_real_time).result().result()
        assert robot.submit(os.sched_getscheduler, 0).result() == os.SCHED_FIFO
