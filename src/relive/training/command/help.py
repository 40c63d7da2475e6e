"""The list of an algorithm's settings, for ``relive train ALGORITHM --help``."""

import dataclasses
import textwrap
from typing import Any

from relive.training.algorithms import find_algorithm
from relive.training.command.sb3_names import ALIASES

_INDENT = 32
_ENVIRONMENT = {
    "env.NAME=VALUE": "an argument of the environment: a number, true, a word or a list",
    "wrappers=": "Gymnasium's wrappers or your own, the innermost first, such as "
    "'ClipAction,my_module.Noise(std=0.1)' (also env_wrapper)",
    "flatten_dicts=false": "make one vector of a Dict observation, and not an encoder for each key",
}
_MEANINGS = {
    "seed": "repeats a run on the same machine and software",
    "total_frames": "environment steps in all, not counting evaluations",
    "eval_interval": "frames between evaluations; one more ends the run",
    "eval_episodes": "episodes in an evaluation, played without exploration",
    "eval_max_steps": "steps after which an evaluation's episode is cut short",
    "checkpoint_interval": "frames between checkpoints, besides the one at each evaluation",
    "tensorboard": "also write the metrics to tensorboard/ in the run's folder",
    "num_envs": "environments that are stepped together",
    "async_envs": "give each environment a process of its own",
    "device": "where the networks are: cpu, cuda, cuda:1, or auto for a GPU if there is one",
    "threads": "torch's threads, at most the number of CPUs",
    "frames_per_batch": "frames collected, over all environments, between rounds of optimization",
    "batch_size": "rows in an optimizer step",
    "hidden_sizes": "widths of each network's hidden layers",
    "lr": "Adam's learning rate",
    "anneal_lr": "lr falls to 0 along a cosine over the run",
    "clip_norm": "limit on the gradients' joint norm; 0 for none",
    "gamma": "the discount",
    "optim_steps_per_batch": "optimizer steps in a round",
    "init_random_frames": "frames of random actions before learning starts",
    "buffer_size": "steps that the replay buffer keeps",
    "n_step": "rewards summed before the target bootstraps",
    "clip_rewards": "learn from rewards clipped to -1 and 1; the metrics keep the true ones",
    "prioritized": "sample by TD error, and not uniformly",
    "alpha": "exponent of the priorities",
    "beta": "exponent of the importance weights, which rises to 1 over the run",
    "priority_eps": "added to each priority",
    "double_dqn": "the online network picks the next action",
    "dueling": "separate streams for the state's value and the advantages",
    "noisy": "noisy layers take the place of epsilon-greedy",
    "loss_function": "smooth_l1, l1 or l2",
    "target_update_interval": "optimizer steps, not frames, between copies to the target network",
    "eps_init": "chance of a random action at first",
    "eps_end": "that chance after annealing_frames",
    "annealing_frames": "frames over which exploration goes from its first value to its last",
    "tau": "how far the target networks move in an update",
    "sigma_init": "the action noise's standard deviation at first, in half-ranges of the action",
    "sigma_end": "that deviation after annealing_frames",
    "policy_noise": "noise on the target's action, in half-ranges of the action",
    "noise_clip": "the limit on that noise",
    "policy_delay": "critic updates for each update of the actor and the targets",
    "temperature": "the entropy's first weight",
    "learn_temperature": "steer the entropy to -1 for each entry of the action, scaled to [-1, 1]",
    "epochs": "passes over each collected batch",
    "gae_lambda": "0 for one-step advantages, 1 for whole returns",
    "clip_epsilon": "how far from 1 a probability ratio still earns",
    "entropy_coeff": "weight of the entropy bonus",
    "critic_coeff": "weight of the critic's loss",
}


def settings_help(name: str, width: int) -> str:
    algorithm = find_algorithm(name)
    for_images = algorithm.config_class.image_defaults
    entries = {}
    for key, default in dataclasses.asdict(algorithm.config_class()).items():
        remarks = [f"also {alias}" for alias, ours in ALIASES.items() if ours == key]
        if for_images.get(key, default) != default:
            remarks.insert(0, f"{_as_typed(for_images[key])} for images")
        remark = f" ({'; '.join(remarks)})" if remarks else ""
        entries[f"{key}={_as_typed(default)}"] = _MEANINGS[key] + remark
    lines = [
        textwrap.fill(
            meaning,
            max(width, 2 * _INDENT),
            initial_indent=f"  {setting} ".ljust(_INDENT),
            subsequent_indent=" " * _INDENT,
        )
        for setting, meaning in (entries | _ENVIRONMENT).items()
    ]
    needs = textwrap.fill(f"{name} needs {algorithm.actions.description}.", width)
    return "\n".join([f"settings of {name}, with their defaults:", *lines, "", needs])


def _as_typed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value).lower()
