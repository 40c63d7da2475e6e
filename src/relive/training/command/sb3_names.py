"""Leads from the names that Stable-Baselines3 and its RL Zoo give a setting to ours."""

from collections.abc import Collection, Mapping

# These mean the same.
ALIASES = {
    "learning_rate": "lr",
    "total_timesteps": "total_frames",
    "n_timesteps": "total_frames",
    "learning_starts": "init_random_frames",
    "n_envs": "num_envs",
    "net_arch": "hidden_sizes",
    "max_grad_norm": "clip_norm",
    "n_steps": "n_step",
    "exploration_initial_eps": "eps_init",
    "exploration_final_eps": "eps_end",
    "target_policy_noise": "policy_noise",
    "target_noise_clip": "noise_clip",
    "n_epochs": "epochs",
    "clip_range": "clip_epsilon",
    "ent_coef": "entropy_coeff",
    "vf_coef": "critic_coeff",
    "eval_freq": "eval_interval",
    "n_eval_episodes": "eval_episodes",
    "save_freq": "checkpoint_interval",
    "env_wrapper": "wrappers",
}
_PACE = (
    "set both frames_per_batch (train_freq times num_envs) and optim_steps_per_batch "
    "(gradient_steps)"
)
# These do not, so taking their values as they are would train something else. Each has the setting
# that an algorithm must have for the advice to hold.
_ADVICE = {
    "train_freq": ("optim_steps_per_batch", _PACE),
    "gradient_steps": ("optim_steps_per_batch", _PACE),
    "n_steps": ("epochs", "set frames_per_batch, to n_steps times num_envs"),
    "exploration_fraction": ("eps_end", "set annealing_frames, to that part of total_frames"),
    "ent_coef": ("temperature", "set temperature, and learn_temperature=false to fix it"),
    "action_noise": ("sigma_init", "set sigma_init and sigma_end"),
    "noise_std": ("sigma_init", "set sigma_init and sigma_end"),
    "policy_kwargs": ("hidden_sizes", "set hidden_sizes for net_arch"),
    "tensorboard_log": ("tensorboard", "set tensorboard=true; it logs into the run's folder"),
    "vec_env": ("async_envs", "set async_envs=true for a process each"),
    "env_kwargs": ("env", "set each argument by itself, as in env.gravity=9.8"),
}


def with_our_names(settings: Mapping[str, str], known: Collection[str]) -> dict[str, str]:
    """Of two names for one setting, the later wins."""
    renamed = {}
    for key, text in settings.items():
        if key in _ADVICE and _ADVICE[key][0] in known:
            raise ValueError(f"in place of {key}, {_ADVICE[key][1]}")
        renamed[ALIASES[key] if ALIASES.get(key) in known else key] = text
    return renamed
