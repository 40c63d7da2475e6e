"""Relive's buffers among TorchRL's collectors, losses, trainer and transforms."""

import os

import pytest
import torch
from tensordict import TensorDict
from torchrl import collectors, data, envs, modules, objectives, trainers

import relive
from relive.training import make_trainer

pytestmark = pytest.mark.filterwarnings("ignore:::torchrl", "ignore::DeprecationWarning")


def cart_pole():
    return envs.GymEnv("CartPole-v1")


def dqn():
    spec = cart_pole().action_spec
    actor = modules.QValueActor(torch.nn.Linear(4, 2), in_keys=["observation"], spec=spec)
    loss = objectives.DQNLoss(actor, action_space=spec, delay_value=False)
    return actor, loss, torch.optim.SGD(loss.parameters(), lr=0.01)


def prioritized(**options):
    return relive.TensorDictPrioritizedReplayBuffer(
        alpha=1.0, beta=1.0, storage=relive.LazyTensorStorage(200), batch_size=8, **options
    )


def priorities(buffer):
    return buffer.sampler.state_dict()["arrays"]["priorities"]


def steps(count=12, length=6):
    step = torch.arange(count)
    done = (step % length == length - 1)[:, None]
    observation = step[:, None].float()
    after = {"observation": observation + 1, "reward": observation / 4, "done": done}
    after |= {"terminated": done, "truncated": torch.zeros_like(done)}
    entries = {"observation": observation, "action": -observation, "done": torch.zeros_like(done)}
    return TensorDict(entries | {"next": after}, [count])


@pytest.mark.parametrize("extend_buffer", [True, False])
def test_its_collector_fills_a_buffer(extend_buffer):
    buffer = prioritized()
    collector = collectors.Collector(
        cart_pole(),
        frames_per_batch=10,
        total_frames=30,
        replay_buffer=buffer,
        extend_buffer=extend_buffer,
    )
    assert list(collector) == [None] * 3
    collector.shutdown()
    assert len(buffer) == 30
    assert buffer.sample()["next", "observation"].shape == (8, 4)


@pytest.mark.skipif("RELIVE_PARITY" not in os.environ, reason="slow; `make parity` runs it")
@pytest.mark.parametrize("kind", ["MultiSyncCollector", "MultiAsyncCollector"])
def test_its_worker_processes_fill_a_buffer(kind):
    buffer = prioritized()
    collector = getattr(collectors, kind)(
        [cart_pole] * 2, frames_per_batch=10, total_frames=40, replay_buffer=buffer
    )
    try:
        for _ in collector:
            pass
    finally:
        collector.shutdown()
    assert len(buffer) >= 40
    assert buffer["observation"].abs().sum(-1).all()


def test_its_loss_updates_priorities():
    actor, loss, _ = dqn()
    buffer = prioritized()
    buffer.extend(cart_pole().rollout(20, actor, break_when_any_done=False))
    batch = buffer.sample()
    loss(batch)
    buffer.update_tensordict_priority(batch)
    torch.testing.assert_close(priorities(buffer)[batch["index"]].float(), batch["td_error"][:, 0])


def test_its_trainer_trains_from_a_buffer():
    actor, loss, optimizer = dqn()
    buffer = prioritized()
    trainer = trainers.Trainer(
        collector=collectors.Collector(cart_pole(), actor, frames_per_batch=10, total_frames=30),
        total_frames=30,
        frame_skip=1,
        optim_steps_per_batch=2,
        loss_module=loss,
        optimizer=optimizer,
        progress_bar=False,
    )
    trainers.ReplayBufferTrainer(buffer, batch_size=8).register(trainer)
    trainer.train()
    assert (len(buffer), buffer.stats()["sample_calls"]) == (30, 6)
    assert len(priorities(buffer).unique()) > 1


def test_our_trainer_takes_its_collector_and_loss():
    actor, loss, _ = dqn()
    buffer = prioritized()
    collector = collectors.Collector(cart_pole(), actor, frames_per_batch=10, total_frames=30)
    before = [weight.clone() for weight in loss.parameters()]
    trainer = make_trainer(collector, loss, replay_buffer=buffer, cfg={"optim_steps_per_batch": 2})
    trainer.train()
    assert (len(buffer), trainer.collected_frames) == (30, 30)
    assert not any(map(torch.equal, before, loss.parameters()))
    assert len(priorities(buffer).unique()) > 1


TRANSFORMS = {
    "multi_step": lambda: envs.transforms.MultiStepTransform(3, 0.9),
    "reward_to_go": lambda: envs.Reward2GoTransform(0.9, out_keys=["to_go"]),
    "exclude": lambda: envs.ExcludeTransform("action"),
    "exclude_on_write": lambda: envs.ExcludeTransform("action", inverse=True),
    "rename": lambda: envs.RenameTransform(["action"], ["move"]),
    "normalize": lambda: envs.ObservationNorm(1.0, 2.0, in_keys=["observation"]),
    "compose": lambda: envs.Compose(
        envs.Reward2GoTransform(0.9, out_keys=["to_go"]), envs.ExcludeTransform("action")
    ),
    "compose_multi_step": lambda: envs.Compose(envs.transforms.MultiStepTransform(3, 0.9)),
}
ON_TRAJECTORIES = {
    "cat_frames": lambda: envs.CatFrames(2, dim=-1, in_keys=["observation"], out_keys=["stack"]),
    "crop": lambda: envs.RandomCropTensorDict(6),
}


def on_both(transform, write, **options):
    for library in (relive, data):
        buffer = library.TensorDictReplayBuffer(
            storage=library.LazyTensorStorage(50), transform=transform(), **options
        )
        write(buffer)
        yield buffer


def assert_same(ours, theirs):
    ours, theirs = (batch.exclude("index").to_dict() for batch in (ours, theirs))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_its_transforms_give_what_they_give_in_its_buffer(name, tmp_path):
    ours, theirs = on_both(TRANSFORMS[name], lambda b: [b.extend(steps()), b.extend(steps())])
    assert_same(ours[:], theirs[:])
    batch = ours.sample(5)
    assert_same(batch, theirs[batch["index"]])
    ours.dumps(tmp_path)
    ours.loads(tmp_path)
    assert_same(ours[:], theirs[:])


@pytest.mark.parametrize("name", ON_TRAJECTORIES)
def test_its_transforms_of_whole_trajectories(name):
    def write(buffer):
        buffer.extend(steps().reshape(2, 6)[:1].refine_names(None, "time"))

    ours, theirs = on_both(ON_TRAJECTORIES[name], write)
    assert_same(ours.sample(3), theirs.sample(3))


def test_a_transform_may_hold_steps_back():
    def one_by_one(buffer):
        for n in range(12):
            buffer.extend(steps()[n : n + 1])

    ours, theirs = on_both(TRANSFORMS["multi_step"], one_by_one)
    assert len(ours) == 9
    assert_same(ours[:], theirs[:])
