import gc
import multiprocessing
import os
import signal
import threading
import time
import weakref
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from torch import nn

import relive
from relive import training
from relive.training import AsyncCollector


@pytest.fixture(autouse=True)
def _leaves_no_worker():
    yield
    assert not workers()


def workers():
    return [p for p in multiprocessing.active_children() if p.name == "relive-collector"]


def collect(env_makers=None, policy=None, *, count=1, **options):
    defaults = {
        "replay_buffer": relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(100_000)),
        "frames_per_batch": 10,
        "total_frames": -1,
        "start_method": "forkserver",
    }
    makers = [lambda: gym.make("CartPole-v1")] * count if env_makers is None else env_makers
    return AsyncCollector(makers, policy, **{**defaults, **options})


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_workers_write_exactly_total_frames_from_their_own_seeds():
    buffer = relive.TensorDictPrioritizedReplayBuffer(
        0.6,
        0.4,
        storage=relive.LazyTensorStorage(1000),
        transform=lambda sample: sample.set("read", sample["action"]),
    )
    with collect(
        policy=lambda step: step.set("action", torch.tensor(0)).set("by_policy", torch.ones(())),
        count=2,
        replay_buffer=buffer,
        total_frames=95,
        init_random_frames=30,
        seed=0,
    ) as collector:
        batches = list(collector)
    collector.shutdown()
    steps = buffer[:]
    assert sorted(map(len, batches)) == [5] + [10] * 9
    assert len(steps) == collector.collected_frames == 95
    assert len(steps["observation"].unique(dim=0)) == 95
    assert steps["by_policy"].sum() == 65
    light = torch.cat(batches)
    flags = {("next", name) for name in ("reward", "done", "terminated", "truncated")}
    assert set(light.keys(True, True)) == flags
    assert light["next", "done"].sum() == steps["next", "done"].sum() > 0
    assert list(collector) == []


def test_a_worker_may_run_an_async_vector_environment_and_is_missed_if_killed():
    buffer = relive.TensorDictReplayBuffer(storage=relive.LazyTensorStorage(1000, ndim=2))
    options = {"vectorization_mode": "async", "vector_kwargs": {"context": "fork"}}
    collector = collect(lambda: gym.make_vec("CartPole-v1", 2, **options), replay_buffer=buffer)
    with collector:
        assert next(iter(collector))["next", "reward"].shape == (2, 5, 1)
        workers()[0].kill()
        with pytest.raises(RuntimeError, match="worker 0 was killed by signal 9"):
            list(collector)


def test_weights_and_epsilon_arrive_whole_through_a_closure():
    layers = nn.ParameterList(torch.zeros(50_000) for _ in range(4)).requires_grad_(False)
    explore = training.EGreedyModule(gym.spaces.Discrete(2), 1.0, 0.0, annealing_num_steps=1000)

    def policy(step):
        step["weights"] = torch.stack([layer[end] for layer in layers for end in (0, -1)])
        step["eps"] = torch.tensor(explore.eps)
        return step.set("action", torch.tensor(0))

    with collect(policy=policy, frames_per_batch=1) as collector:
        collector.wait(1)
        buffer, version = collector.replay_buffer, 0
        while len(buffer[:]["weights"][:, 0].unique()) < 20:
            for _ in range(5):
                version += 1
                for layer in layers:
                    layer.fill_(version)
                explore.step()
                collector.update_policy_weights_()
        layers[0].fill_(-1)  # not sent
        collector.wait(collector.collected_frames + 2)
    seen = buffer[:]["weights"]
    assert (seen == seen[:, :1]).all()
    assert (seen[:, 0].diff() >= 0).all()
    assert seen[-1, 0] == version
    torch.testing.assert_close(buffer[:]["eps"], (1 - seen[:, 0] / 1000).clamp(min=0))


def test_collection_keeps_pace_with_an_iterating_learner_until_started():
    with collect(max_batches_ahead=3) as collector:
        next(iter(collector))
        eventually(lambda: collector.collected_frames == 40)
        time.sleep(0.2)
        assert len(collector.replay_buffer) == 40
        collector.start()
        eventually(lambda: len(collector.replay_buffer) > 200)
    assert len(collector.replay_buffer) == collector.collected_frames
    with pytest.raises(RuntimeError, match="shut down"):
        collector.start()


def test_a_stopped_worker_blocks_neither_updates_nor_shutdown_and_ctrl_c_is_ignored():
    actor = training.QValueActor(nn.Sequential(nn.Linear(4, 20_000), nn.Linear(20_000, 2)))
    collector = collect(policy=actor, frames_per_batch=1)
    collector.wait(1)
    (worker,) = workers()
    os.kill(worker.pid, signal.SIGINT)
    collector.wait(collector.collected_frames + 5)
    next(iter(collector))
    collector.state_dict()  # so that the worker is idle, and not stopped within the buffer's lock
    os.kill(worker.pid, signal.SIGSTOP)
    for _ in range(30):
        collector.update_policy_weights_()
    with pytest.raises(TimeoutError, match="for 100000 frames"):
        collector.wait(100_000, timeout=0.05)
    collector.shutdown(timeout=0.1)
    assert worker.exitcode == -signal.SIGKILL


def test_an_exception_arrives_with_its_type_and_traceback_and_stops_the_others():
    class OutOfFuelError(ArithmeticError):
        pass

    def broken_env():
        raise OutOfFuelError("empty")

    with collect([lambda: gym.make("CartPole-v1"), broken_env]) as collector:
        with pytest.raises(OutOfFuelError, match=r"(?s)empty.*worker 1.*in broken_env"):
            list(collector)
        with pytest.raises(OutOfFuelError):
            collector.update_policy_weights_()
        eventually(lambda: not workers())
    buffer = weakref.ref(collector.replay_buffer)
    del collector
    gc.collect()
    assert buffer() is None


def test_a_failure_cancels_a_wait_for_samples_and_is_never_silent():
    def policy(step):
        raise ValueError(threading.Lock())  # cannot be pickled

    collector = collect(policy=policy)
    collector.start()
    with pytest.raises(RuntimeError, match="cancel"):
        collector.replay_buffer.sample(1, wait=True, cancel_event=collector.failed)
    with pytest.warns(RuntimeWarning, match=r"(?s)RuntimeError\('ValueError.*in policy"):
        collector.shutdown()


def test_a_forgotten_collector_takes_its_workers_along():
    collector = collect()
    next(iter(collector))
    pid = workers()[0].pid
    del collector
    gc.collect()
    eventually(lambda: is_gone(pid) and not workers())


def test_a_spawned_worker_outlives_an_early_ctrl_c_but_not_its_parent(tmp_path):
    def stuck_policy(step):
        (tmp_path / str(os.getpid())).touch()
        signal.pause()

    def learn():
        collector = collect(policy=stuck_policy, start_method="spawn")
        collector.start()
        os.kill(workers()[0].pid, signal.SIGINT)
        collector.wait(1, timeout=100)

    parent = multiprocessing.get_context("fork").Process(target=learn)
    parent.start()
    eventually(lambda: any(tmp_path.iterdir()) or not parent.is_alive())
    parent.kill()
    (marker,) = tmp_path.iterdir()
    eventually(lambda: is_gone(marker.name))


def test_a_trainer_resumes_with_exactly_the_frames_that_its_checkpoint_holds(tmp_path):
    def build():
        actor = training.QValueActor(nn.Linear(4, 2))
        buffer = training.make_replay_buffer("cpu", {"buffer_size": 1000, "batch_size": 8})
        collector = collect(policy=actor, replay_buffer=buffer, total_frames=200, seed=0)
        cfg = {
            "optim_steps_per_batch": 1,
            "progress_bar": False,
            "save_trainer_file": tmp_path / "checkpoint",
        }
        return training.make_trainer(collector, training.DQNLoss(actor), cfg=cfg), buffer

    first, _ = build()
    first.register_op("post_steps", lambda: first.optim_steps == 5 and first.request_stop())
    first.train()
    second, buffer = build()
    second.load_from_file(tmp_path / "checkpoint")
    assert second.collected_frames == 50 < len(buffer) == second.collector.collected_frames
    second.train()
    assert (second.collected_frames, second.optim_steps, len(buffer)) == (200, 20, 200)
    assert len(buffer[:]["observation"].unique(dim=0)) == 200


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"env_makers": []}, ValueError, "is empty"),
        ({"env_makers": gym.make("CartPole-v1")}, TypeError, "must be a function"),
        ({"policy": 3}, TypeError, "must be callable"),
        ({"replay_buffer": None}, TypeError, "relive.ReplayBuffer"),
        ({"frames_per_batch": 0}, ValueError, "frames_per_batch"),
        ({"max_batches_ahead": 0}, ValueError, "max_batches_ahead"),
        ({"start_method": "fork"}, ValueError, "start_method"),
        ({"policy": lambda step, lock=threading.Lock(): step}, TypeError, "need copies"),  # noqa: B008
    ],
)
def test_bad_arguments_start_no_worker(options, error, message):
    with pytest.raises(error, match=message):
        collect(**options).start()
