"""Every actor imports torch, so each test gets as much as it can out of a few."""

import gc
import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import pytest
import ray_cluster
import torch
from torch import nn

import relive
from relive import RayCollector, training

pytestmark = ray_cluster.on_the_cluster


def collect(env_makers=None, policy=None, **options):
    makers = (lambda: gym.make("CartPole-v1")) if env_makers is None else env_makers
    return RayCollector(makers, policy, **{"frames_per_batch": 10, "total_frames": -1} | options)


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


def test_each_worker_runs_its_own_policy_with_the_latest_weights():
    shared, critic = nn.ParameterList([torch.zeros(())]), nn.ParameterList([torch.zeros(())])

    def policy_for(number):
        own = nn.ParameterList([torch.zeros(())])

        def policy(step):
            step["seen"] = torch.tensor([number, os.getpid(), shared[0], own[0]])
            return step.set("action", torch.tensor(number))

        return policy, own

    policies, owns = zip(*map(policy_for, range(2)), strict=True)
    collector = collect(
        [lambda: gym.make("CartPole-v1")] * 2,
        policies,
        postproc=lambda batch: batch.set("value", critic[0].expand(batch.shape)),
        max_batches_ahead=1,
    )
    with pytest.raises(RuntimeError, match="nowhere to go"):
        collector.start()
    batches, pids, yielded = iter(collector), {}, 0
    while len(pids) < 2:
        batch, yielded = next(batches), yielded + 10
        pids[int(batch["action"][0])] = int(batch["seen"][0, 1])
    for module, value in zip([shared, critic, *owns], [1, 2, 3, 4], strict=True):
        module[0].data.fill_(value)
    collector.update_policy_weights_()
    next(batches)  # which was begun before
    later = sorted((next(batches) for _ in range(2)), key=lambda batch: batch["action"][0])
    for number, batch in enumerate(later):
        assert batch["seen"].tolist() == [[number, pids[number], 1, 3 + number]] * 10
        assert batch["value"].tolist() == [2] * 10
    eventually(lambda: collector.collected_frames == yielded + 40)
    assert collector.state_dict()["collected_frames"] == yielded + 30

    collector = batches = None
    gc.collect()
    eventually(lambda: all(map(is_gone, pids.values())))


def test_a_killed_worker_is_replaced_with_a_new_seed_and_the_present_weights(tmp_path):
    weight, closed = nn.ParameterList([torch.zeros(())]), tmp_path / "closed"

    class NotesClosing(gym.Wrapper):
        def close(self):
            closed.touch()

    def policy(step):
        step.update({"pid": torch.tensor(os.getpid()), "weight": weight[0].clone()})
        return step.set("action", torch.tensor(0))

    options = {"total_frames": 95, "max_batches_ahead": 1, "max_restarts": 1, "seed": 0}
    with collect(lambda: NotesClosing(gym.make("CartPole-v1")), policy, **options) as collector:
        batches = []
        for batch in collector:
            batches.append(batch)
            if len(batches) == 1:
                weight[0].data.fill_(7)
                collector.update_policy_weights_()
            if len(batches) == 3:  # the first actor has had the update by now
                os.kill(victim := int(batch["pid"][0]), signal.SIGKILL)
    steps = torch.cat(batches)
    assert len(steps) == collector.collected_frames == len(steps["observation"].unique(dim=0)) == 95
    assert collector.restarts == 1
    before, after = steps[steps["pid"] == victim], steps[steps["pid"] != victim]
    assert after["weight"].unique().tolist() == [7]
    assert not torch.isin(after["collector", "traj_ids"], before["collector", "traj_ids"]).any()
    assert closed.exists()


def test_workers_fill_a_buffer_in_the_background_and_a_trainer_goes_on_from_there(tmp_path):
    buffer = relive.RayReplayBuffer(
        replay_buffer_cls=relive.TensorDictReplayBuffer,
        storage=lambda: relive.LazyTensorStorage(1000),
        batch_size=8,
    )
    actor = training.QValueActor(nn.Linear(4, 2))
    first_weights = actor.module.weight.clone()
    collector = collect(
        lambda: gym.make_vec("CartPole-v1", 2, vectorization_mode="sync"),
        actor,
        replay_buffer=buffer,
        total_frames=200,
    )
    try:
        collector.load_state_dict({"collected_frames": 100, "seed": 3})
        light = next(iter(collector))
        assert (light.shape, set(light.keys())) == ((2, 5), {"next"})
        assert collector.state_dict()["collected_frames"] == 100 + len(buffer) <= 130
        collector.start()
        eventually(lambda: collector.collected_frames == 200)
        config = {"optim_steps_per_batch": 2, "progress_bar": False, "save_trainer_file": tmp_path}
        trainer = training.make_trainer(collector, training.DQNLoss(actor), cfg=config)
        trainer.train()
        collector.async_shutdown(shutdown_ray=False)
        assert (trainer.collected_frames, trainer.optim_steps, len(buffer)) == (90, 18, 100)
        assert not torch.equal(actor.module.weight, first_weights)
    finally:
        collector.shutdown()
        buffer.close()


def test_an_exception_keeps_its_type_and_traceback_and_is_not_retried():
    class OutOfFuelError(Exception):
        pass

    def broken_policy(step):
        raise OutOfFuelError("empty")

    with collect(policy=broken_policy) as collector:
        with pytest.raises(OutOfFuelError, match=r"(?s)empty.*worker 0.*in broken_policy"):
            list(collector)
        assert collector.failed.is_set()
        assert collector.restarts == 0


def test_a_worker_that_keeps_hanging_is_killed_and_given_up(tmp_path):
    def hanging_policy(step):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(1000)

    collector = collect(policy=hanging_policy, batch_timeout=1, max_restarts=1)
    with collector, pytest.raises(RuntimeError, match=r"out of restarts.*over batch_timeout"):
        list(collector)
    pids = [file.name for file in tmp_path.iterdir()]
    assert len(pids) == 2
    eventually(lambda: all(map(is_gone, pids)))


def test_an_actor_that_no_node_has_room_for_is_reported():
    collector = collect(remote_configs={"num_cpus": 64}, start_timeout=0.2)
    with collector, pytest.raises(TimeoutError, match=r"worker 0.*room for \{'num_cpus': 64"):
        list(collector)


def test_an_option_that_ray_refuses_is_raised():
    collector = collect(remote_configs={"num_cups": 1})
    with collector, pytest.raises(ValueError, match="num_cups"):
        list(collector)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"replay_buffer": relive.ReplayBuffer()}, TypeError, "its own copy of a ReplayBuffer"),
        ({"remote_configs": [{}, {}]}, ValueError, "has 2 entries, but env_makers has 1"),
        ({"remote_configs": 2}, TypeError, "dicts of Ray's actor options"),
        ({"remote_configs": {"max_restarts": -1}}, ValueError, "cannot set max_restarts"),
        ({"policy": [None, None]}, ValueError, "policy has 2 entries"),
        ({"postproc": 3}, TypeError, "postproc must be callable"),
        ({"batch_timeout": 0}, ValueError, "batch_timeout"),
        ({"max_restarts": -1}, ValueError, "max_restarts"),
    ],
)
def test_bad_arguments_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        collect(**options)
