"""Stable-Baselines3's agents, given the hyper-parameters of a config of ``relive train``."""

import math

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise

from relive.training import evaluate


def make_agent(algorithm: str, env_id: str, config) -> BaseAlgorithm:
    """Refuses settings that Stable-Baselines3 has no equal of."""
    for name in ("prioritized", "double_dqn", "dueling", "noisy"):
        if getattr(config, name, False):
            raise ValueError(f"Stable-Baselines3 has no equal of {name}=true")
    env = gym.make(env_id)
    options = {"dqn": _dqn, "ddpg": _ddpg, "td3": _td3, "sac": _sac, "ppo": _ppo}[algorithm]
    return getattr(sb3, algorithm.upper())(
        "MlpPolicy",
        env,
        learning_rate=_cosine(config) if config.anneal_lr else config.lr,
        batch_size=config.batch_size,
        gamma=config.gamma,
        policy_kwargs={"net_arch": list(config.hidden_sizes)},
        seed=config.seed,
        device="cpu",
        **options(config, env),
    )


def learn_with_evaluations(algorithm: str, env_id: str, config) -> list[tuple[int, float]]:
    """Frames and mean returns, at the frames and on the episodes that ``relive train`` uses."""
    agent, env, curve = make_agent(algorithm, env_id, config), gym.make(env_id), []

    def act(step):
        action, _ = agent.predict(step["observation"].numpy(), deterministic=True)
        return step.set("action", torch.as_tensor(action))

    class Evaluations(BaseCallback):
        def _on_step(self) -> bool:
            return True

        def _on_rollout_start(self) -> None:  # which comes just after the updates
            frames = agent.num_timesteps
            if frames and frames % config.eval_interval == 0:
                seed = config.seed + frames
                returns = evaluate(act, env, episodes=config.eval_episodes, seed=seed)
                curve.append((frames, returns.mean().item()))

        _on_training_end = _on_rollout_start

    agent.learn(config.total_frames, callback=Evaluations())
    return curve


def _cosine(config):
    first = max(getattr(config, "init_random_frames", 0), config.frames_per_batch)

    def rate(remaining: float) -> float:
        progress = 1 - remaining - first / config.total_frames
        return config.lr * (1 + math.cos(math.pi * progress)) / 2

    return rate


def _off_policy(config) -> dict:
    return {
        "buffer_size": min(config.buffer_size, config.total_frames),
        "learning_starts": max(config.init_random_frames - 1, 0),  # it waits for one frame more
        "train_freq": config.frames_per_batch,
        "gradient_steps": config.optim_steps_per_batch,
        "n_steps": config.n_step,
    }


def _dqn(config, env: gym.Env) -> dict:
    frames_per_update = config.frames_per_batch / config.optim_steps_per_batch
    return _off_policy(config) | {
        "target_update_interval": round(config.target_update_interval * frames_per_update),
        "exploration_initial_eps": config.eps_init,
        "exploration_final_eps": config.eps_end,
        "exploration_fraction": config.annealing_frames / config.total_frames,
        "max_grad_norm": config.clip_norm or math.inf,
    }


def _ddpg(config, env: gym.Env) -> dict:
    if config.sigma_init != config.sigma_end:
        raise ValueError("Stable-Baselines3 does not anneal its action noise")
    shape = env.action_space.shape
    noise = NormalActionNoise(np.zeros(shape), np.full(shape, config.sigma_init))
    return _off_policy(config) | {"tau": config.tau, "action_noise": noise}


def _td3(config, env: gym.Env) -> dict:
    return _ddpg(config, env) | {
        "policy_delay": config.policy_delay,
        "target_policy_noise": config.policy_noise,
        "target_noise_clip": config.noise_clip,
    }


def _sac(config, env: gym.Env) -> dict:
    temperature = f"auto_{config.temperature}" if config.learn_temperature else config.temperature
    return _off_policy(config) | {"tau": config.tau, "ent_coef": temperature}


def _ppo(config, env: gym.Env) -> dict:
    return {
        "n_steps": config.frames_per_batch,
        "n_epochs": config.epochs,
        "gae_lambda": config.gae_lambda,
        "clip_range": config.clip_epsilon,
        "ent_coef": config.entropy_coeff,
        "vf_coef": config.critic_coeff,
        "max_grad_norm": config.clip_norm or math.inf,
    }
