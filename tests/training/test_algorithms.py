import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from tensordict import TensorDict

from relive.cli import main
from relive.training import evaluate, load_policy
from relive.training.algorithms import find_algorithm
from relive.training.algorithms.environments import Environments, make_env

VECTOR = Box(-1, 1, (2,))
LOPSIDED = Box(np.array([[10.1, -0.3]]), np.array([[20.3, -0.1]]), dtype=np.float64)


class Match(gym.Env):
    """Pays for an action that matches the observation's first entry. An episode is one step."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        space = self.observation_space
        observation = space.high if self.np_random.random() < 0.5 else space.low
        self.high = bool(observation.flat[0] > 0)
        return observation.copy(), {}

    def step(self, action):
        space = self.action_space
        assert space.contains(action)
        if isinstance(space, Box) and space.is_bounded():
            # The best actions lie inside the bounds, at 20% and 80% of the range.
            action = ((action - space.low) / (space.high - space.low) - 0.2) / 0.6
        reward = -float(np.mean(np.abs(action - self.high)))
        return self.reset()[0], reward, True, False, {}


@pytest.fixture
def register(tmp_path, monkeypatch):
    def register(observations, actions):
        spec = gym.envs.registration.EnvSpec(
            "Match-v0", lambda: Match(observations, actions), disable_env_checker=True
        )
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return spec.id

    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield register
    torch.set_num_threads(threads)


def build(name, env_id, seed=0, **settings):
    algorithm = find_algorithm(name)
    if name != "ppo":
        settings = {"init_random_frames": 8, "optim_steps_per_batch": 3} | settings
    small = {"total_frames": 30, "frames_per_batch": 8, "batch_size": 4, "hidden_sizes": (16,)}
    config = algorithm.config_class(**small | settings)
    torch.manual_seed(seed)
    recipe = json.dumps(algorithm.describe_policy(make_env(env_id), config), allow_nan=False)
    policy = algorithm.make_policy(**json.loads(recipe))
    envs = Environments(make_env(env_id), lambda: make_env(env_id))
    trainer = algorithm.make_trainer(envs, policy, config)
    trainer.progress_bar = False
    return trainer, policy


@pytest.mark.parametrize(
    ("name", "actions", "words"),
    [
        ("dqn", Discrete(2), "dueling=true noisy=true prioritized=false"),
        ("ddpg", LOPSIDED, "prioritized=true"),
        ("td3", LOPSIDED, "n_step=1"),
        ("sac", LOPSIDED, "temperature=0.02"),
        ("ppo", LOPSIDED, "epochs=16 clip_epsilon=0.4"),
        ("ppo", Discrete(2), "epochs=16 clip_epsilon=0.4"),
    ],
)
def test_each_algorithm_learns_and_its_saved_policy_keeps_to_the_bounds(
    register, name, actions, words
):
    env_id = register(VECTOR, actions)
    words += " total_frames=300 frames_per_batch=100 hidden_sizes=32,32 lr=0.005 batch_size=50"
    if name != "ppo":
        words += " init_random_frames=200 optim_steps_per_batch=70"
    assert main(["train", name, env_id, *words.split(), "--out", "run"]) == 0
    policy = load_policy("run")
    assert evaluate(policy, gym.make(env_id), episodes=20, seed=0).mean() > -0.3  # -0.5 if blind
    extreme = TensorDict(observation=torch.tensor([[1e6, 1e6], [-1e6, -1e6]]), batch_size=[2])
    first, again = (policy(extreme.clone())["action"].detach() for _ in range(2))
    assert all(actions.contains(action) for action in first.numpy())
    assert torch.equal(first, again)


@pytest.mark.parametrize(
    ("name", "shape", "actions"),
    [
        ("dqn", (4, 36, 40), Discrete(2)),
        ("ddpg", (6, 5), VECTOR),
        ("td3", (6, 5, 3), Box(0, 1, ())),
        ("sac", (3, 6, 5), VECTOR),
        ("ppo", (40, 36, 3), Box(-np.inf, np.inf, (2,))),
    ],
)
def test_images_stay_uint8_and_train_a_cnn(register, name, shape, actions):
    env_id = register(Box(0, 255, shape, np.uint8), actions)
    trainer, policy = build(name, env_id, total_frames=8)
    convolution = next(m for m in policy.modules() if isinstance(m, torch.nn.Conv2d))
    before, seen = convolution.weight.clone(), set()
    trainer.register_op("post_loss", lambda batch: seen.add(batch["observation"].dtype))
    trainer.train()
    assert seen == {torch.uint8}
    assert convolution.in_channels == (min(shape) if len(shape) == 3 else 1)
    assert not torch.equal(convolution.weight, before)
    config_class = find_algorithm(name).config_class
    assert config_class(**config_class.defaults_for(make_env(env_id))).lr < config_class().lr


def test_channels_first_and_last_mean_the_same(register):
    images = torch.randint(256, (2, 5, 3, 8, 9), dtype=torch.uint8)
    actions = []
    for layout in (images, images.movedim(2, -1)):
        _, policy = build("ddpg", register(Box(0, 255, layout.shape[2:], np.uint8), VECTOR))
        actions.append(policy(TensorDict(observation=layout, batch_size=[2, 5]))["action"])
    torch.testing.assert_close(*actions)


@pytest.mark.parametrize(("prioritized", "n_step"), [(True, 3), (False, 1)])
def test_the_replay_settings_reach_the_loss(register, prioritized, n_step):
    trainer, _ = build("sac", "Pendulum-v1", prioritized=prioritized, n_step=n_step, gamma=0.5)
    batches = []
    trainer.register_op("post_loss", batches.append)
    trainer.train()
    rows = torch.cat(batches)
    assert rows.get("gamma", torch.tensor(0.5)).min() == 0.5**n_step
    assert (rows.get("priority_weight", torch.tensor(1)).min() < 1) == prioritized


def test_ppo_sees_each_step_once_an_epoch(register):
    trainer, _ = build("ppo", "CartPole-v1", total_frames=8, batch_size=3, epochs=2)
    collected, used = [], []
    trainer.register_op("batch_process", lambda b: collected.extend(b["observation"].tolist()))
    trainer.register_op("post_loss", lambda b: used.extend(b["observation"].tolist()))
    trainer.train()
    assert sorted(used[:8]) == sorted(used[8:]) == sorted(collected)
    assert used[:8] != used[8:]


@pytest.mark.parametrize(
    ("name", "actions", "settings"),
    [
        ("dqn", Discrete(2), {"target_update_interval": 4, "annealing_frames": 20}),
        ("dqn", Discrete(2), {"noisy": True}),
        ("ddpg", VECTOR, {"sigma_end": 0.0, "annealing_frames": 20}),
        ("td3", VECTOR, {"policy_delay": 4, "prioritized": True}),
        ("sac", VECTOR, {}),
        ("ppo", VECTOR, {"epochs": 2}),
    ],
)
def test_a_checkpoint_holds_all_of_an_algorithms_state(register, name, actions, settings):
    env_id = register(Box(1, 1, (2,)), actions)  # a resumed run starts a new episode
    stopped, _ = build(name, env_id, **settings)
    stopped.save_trainer_file = "checkpoint"
    stopped.register_op("post_steps", lambda: stopped.optim_steps > 4 and stopped.request_stop())
    stopped.train()
    assert stopped.collected_frames == 16
    whole, _ = build(name, env_id, **settings)
    whole.train()
    resumed, _ = build(name, env_id, seed=1, **settings)
    resumed.load_from_file("checkpoint").train()
    weights = (trainer.loss_module.state_dict() for trainer in (whole, resumed))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(("buffer_size", "kept"), [(2000, 2000), (10**6, 2400)])
def test_an_extended_run_keeps_its_steps_and_its_buffer_grows(register, buffer_size, kept):
    def run(total_frames):
        sizes = {"total_frames": total_frames, "frames_per_batch": 400, "buffer_size": buffer_size}
        trainer, _ = build("dqn", "CartPole-v1", n_step=3, lr=2e-3, **sizes)
        trainer.save_trainer_file = "checkpoint"
        trainer.register_op("batch_process", collected.append)
        return trainer

    collected = []
    run(1200).train()
    stopped = run(2400).load_from_file("checkpoint")
    stopped.register_op("post_steps", stopped.request_stop)
    stopped.train()
    extended = run(2400).load_from_file("checkpoint")
    extended.train()
    buffer = extended._modules["replay_buffer"]
    expected = torch.cat(collected)[-kept:]["observation"].roll(2400 - kept, 0)
    assert torch.equal(buffer["observation"], expected)
    assert buffer.sampler.beta == 1
    assert extended.optimizer.param_groups[0]["lr"] == pytest.approx(1e-3 * (1 - 3**0.5 / 2))


class Dial(gym.Env):
    """Pays for the action that says how far the observation is from its space's start."""

    def __init__(self):
        self.observation_space, self.action_space = Discrete(2, start=7), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = int(self.np_random.integers(2))
        return 7 + self.shown, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(action == self.shown)
        return self.reset()[0], reward, True, False, {}


@pytest.mark.parametrize(
    "words", ["dqn init_random_frames=50 optim_steps_per_batch=20", "ppo epochs=20"]
)
def test_observations_with_a_start_are_learnt_from(register, words, capsys):
    name = register(VECTOR, VECTOR)
    gym.registry[name].entry_point = Dial
    algorithm, *own = words.split()
    brief = "total_frames=200 frames_per_batch=50 hidden_sizes=16 lr=0.02 --out run"
    assert main(["train", algorithm, name, *own, *brief.split()]) == 0
    steps = load_policy("run")(TensorDict(observation=torch.eye(2), batch_size=[2]))
    assert steps["action"].tolist() == [0, 1]
    assert main(["eval", "run"]) == 0
    assert "mean return 1.0 ± 0.0" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "actions", "advice"),
    [
        ("dqn", VECTOR, "algorithms that fit: ddpg, td3, sac, ppo"),
        ("sac", Discrete(2), "algorithms that fit: dqn, ppo"),
        ("td3", Box(0, np.inf, (2,)), "algorithms that fit: ppo"),
        ("ddpg", Box(0, np.finfo(np.float32).max, (2,)), "algorithms that fit: ppo"),
        ("ppo", MultiDiscrete([[2, 2], [3, 3]]), "no algorithm fits it"),
        ("ppo", Box(0, 5, (2,), np.int64), "no algorithm fits it"),
        ("dqn", Discrete(3, start=-1), "no algorithm fits it"),
    ],
)
def test_an_unfit_algorithm_names_those_that_fit(register, name, actions, advice, capsys):
    assert main(["train", name, register(VECTOR, actions)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{name} needs a" in line
    assert line.endswith(advice)
