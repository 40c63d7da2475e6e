"""Builds a replay buffer or a trainer with its usual hooks from a config."""

import dataclasses
import inspect
import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import InteractionType
from torch import nn

from relive import LazyMemmapStorage, PrioritizedSampler, RandomSampler, TensorDictReplayBuffer
from relive.runtime import callers
from relive.training.checks import explained
from relive.training.collecting.stepping import Policy
from relive.training.collector_info import (
    batch_steps_of,
    buffer_of,
    random_steps_of,
    takes_weights,
    total_steps_of,
    yields_rewards,
)
from relive.training.files import real_path
from relive.training.helper_configs import (
    OPTIMIZERS,
    ReplayArgsConfig,
    TrainerConfig,
    asks_for_priorities,
    read_config,
)
from relive.training.hooks.logs import CountFramesLog, LogScalar
from relive.training.hooks.periodic import UpdateWeights
from relive.training.hooks.replay import ReplayBufferTrainer, SelectKeys, to_device
from relive.training.hooks.rewards import RewardNormalizer
from relive.training.hooks.subsampler import BatchSubSampler
from relive.training.hooks.validation import LogValidationReward
from relive.training.keys import count_steps
from relive.training.loggers import Logger
from relive.training.trainer import Trainer

_DEFAULT_TOTAL_FRAMES = 1_000_000
_ASSUMED_FRAMES_PER_BATCH = 1000


def make_replay_buffer(
    device: torch.device | str | int | None = "cpu", cfg: Any = None
) -> TensorDictReplayBuffer:
    """Make a prefetching buffer on a ``LazyMemmapStorage``, uniform or prioritized.

    Args:
        device: where the learner computes. Unless that is the CPU or ``None``, batches are in
            pinned memory.
        cfg: a ``ReplayArgsConfig``, or a mapping or object with any of its settings, at the top or
            in a section named ``buffer``, ``replay_buffer`` or ``replay``. ``None`` uses the
            defaults.

    Returns:
        An empty buffer.

    Raises:
        ValueError: ``device`` or a setting is invalid.
        TypeError: ``cfg`` is neither a mapping nor an object with settings.

    Examples:
        >>> make_replay_buffer("cpu", {"buffer_size": 1000, "prb": True}).sampler.alpha
        0.7
    """
    config = read_config(ReplayArgsConfig, cfg)
    bad_device = ValueError(f"device must be such as 'cpu' or 'cuda:0', got {device!r}")
    on_cpu = explained(
        lambda: device is None or torch.device(device).type == "cpu",
        (RuntimeError, TypeError),
        bad_device,
    )
    size = config.buffer_size
    folder = None if config.buffer_scratch_dir is None else real_path(config.buffer_scratch_dir)
    return TensorDictReplayBuffer(
        storage=LazyMemmapStorage(size, scratch_dir=folder),
        sampler=PrioritizedSampler(size, alpha=0.7, beta=0.5) if config.prb else RandomSampler(),
        pin_memory=not on_cpu,
        prefetch=config.buffer_prefetch,
        batch_size=config.batch_size,
    )


def make_trainer(
    collector: Iterable[TensorDictBase | None],
    loss_module: nn.Module,
    recorder: Any = None,
    target_net_updater: Any = None,
    policy_exploration: Policy | None = None,
    replay_buffer: TensorDictReplayBuffer | None = None,
    logger: Logger | None = None,
    cfg: Any = None,
) -> Trainer:
    """Make a ``Trainer`` with an optimizer and the usual hooks. The parts may be TorchRL's.

    Batches are moved to the device of the loss's parameters, and the collector's weights are
    updated after each batch. The metrics are the losses, ``train_reward``, ``train_reward_std``,
    ``lr`` and ``n_frames``. A setting that can have no effect gets a warning.

    Args:
        collector: yields the batches of steps to train on.
        loss_module: returns a TensorDict of losses. Its parameters that require gradients are
            optimized.
        recorder: a separate environment in which the policy is evaluated, both greedy
            (``eval_return``) and exploring (``eval_return_exploring``). ``None`` for no evaluation.
        target_net_updater: its ``step`` is called after each optimizer step, if it is given.
        policy_exploration: the policy with its exploration modules, whose ``step(frames)`` is
            called for each batch. With ``None`` nothing is annealed, and the collector's policy
            is evaluated.
        replay_buffer: stores the batches and supplies the minibatches. ``None`` uses the
            collector's; if that has none, minibatches come from the latest collected batch.
        logger: gets the metrics, and the settings if it has ``log_hparams``.
        cfg: a ``TrainerConfig``, or a mapping or object with any of its settings, at the top or in
            a section named ``trainer``, ``training``, ``train``, ``optim``, ``optimization``,
            ``collector`` or ``logger``. ``None`` uses the defaults, with a warning.

    Returns:
        The trainer, on which more ops can be registered before ``train``.

    Raises:
        ValueError: a setting is invalid or does not suit the parts, the collector writes to
            another buffer than ``replay_buffer``, or ``recorder`` is the collector's environment.
        TypeError: ``cfg``, ``loss_module`` or ``target_net_updater`` is of the wrong kind.
    """
    if cfg is None:
        callers.warn("make_trainer got no cfg, so it uses TrainerConfig's defaults")
    buffer = _choose_buffer(collector, replay_buffer)
    batch_size = getattr(buffer, "batch_size", None) or TrainerConfig.batch_size
    given = read_config(TrainerConfig, cfg, batch_size=batch_size)
    config = _with_frames(given, collector)
    if target_net_updater is not None and not hasattr(target_net_updater, "step"):
        raise TypeError(f"target_net_updater, {type(target_net_updater).__name__}, has no step")
    assert config.total_frames is not None
    trainer = Trainer(
        collector=collector,
        total_frames=config.total_frames,
        optim_steps_per_batch=config.optim_steps_per_batch,
        loss_module=loss_module,
        optimizer=_make_optimizer(loss_module, config),
        frame_skip=config.frame_skip,
        logger=logger,
        clip_grad_norm=config.clip_grad_norm,
        clip_norm=config.clip_norm,
        progress_bar=config.progress_bar,
        log_interval=config.log_interval,
        save_trainer_file=config.save_trainer_file,
        save_trainer_interval=config.save_trainer_interval,
    )
    _register_sampling(trainer, buffer, config)
    if config.noisy:
        _register_noise(trainer, _modules_of(loss_module, policy_exploration))
    if config.lr_scheduler:
        _register_cosine_schedule(trainer, config)
    if target_net_updater is not None:
        trainer.register_op("post_optim", target_net_updater.step)
        if hasattr(target_net_updater, "state_dict"):
            trainer.register_module("target_net_updater", target_net_updater)
    if isinstance(policy_exploration, nn.Module):
        _register_annealing(trainer, policy_exploration)
    if takes_weights(collector):
        UpdateWeights(collector).register(trainer)
    if recorder is not None:
        _register_evaluations(trainer, recorder, policy_exploration, config)
    _register_logs(trainer, config)
    for name, reason in _unused_settings(given, config, recorder).items():
        callers.warn(f"cfg's {name!r} has no effect, since {reason}")
    if asks_for_priorities(cfg) and not hasattr(getattr(buffer, "sampler", None), "alpha"):
        callers.warn(
            "cfg's 'prb' has no effect, since make_trainer got no prioritized replay_buffer; "
            "make_replay_buffer makes one from cfg"
        )
    if logger is not None and hasattr(logger, "log_hparams"):
        logger.log_hparams(dataclasses.asdict(config))
    return trainer


def _choose_buffer(collector: Any, given: TensorDictReplayBuffer | None) -> Any:
    written = buffer_of(collector)
    if written is not None and given is not None and written is not given:
        raise ValueError("the collector writes to another buffer than replay_buffer; use one")
    return written if given is None else given


def _with_frames(config: TrainerConfig, collector: Any) -> TrainerConfig:
    """Fill in the frame counts from the collector. The run ends when the collector does."""
    total = (total_steps_of(collector) or 0) * config.frame_skip
    per_batch = (batch_steps_of(collector) or 0) * config.frame_skip
    return dataclasses.replace(
        config,
        total_frames=min(filter(None, (config.total_frames, total)), default=_DEFAULT_TOTAL_FRAMES),
        frames_per_batch=per_batch or config.frames_per_batch or _ASSUMED_FRAMES_PER_BATCH,
    )


def _unused_settings(given: TrainerConfig, config: TrainerConfig, recorder: Any) -> dict[str, str]:
    """The settings that were changed but have no effect, each with the reason."""
    reasons = {}
    for is_unused, reason, prefixes in (
        (recorder is None, "there is no recorder", ("record_", "recorder_")),
        (config.clip_norm is None, "clip_norm is None", ("clip_grad_norm",)),
        (config.save_trainer_file is None, "save_trainer_file is None", ("save_trainer_",)),
        (
            not config.normalize_rewards_online,
            "normalize_rewards_online is False",
            ("normalize_rewards_online_",),
        ),
        (
            given.frames_per_batch != config.frames_per_batch,
            f"the collector's batches have {config.frames_per_batch} frames",
            ("frames_per_batch",),
        ),
    ):
        for name, value in vars(given).items():
            if is_unused and name.startswith(prefixes) and value != getattr(TrainerConfig, name):
                reasons[name] = reason
    return reasons


def _make_optimizer(loss_module: nn.Module, config: TrainerConfig) -> torch.optim.Optimizer:
    if not isinstance(loss_module, nn.Module):
        raise TypeError(f"loss_module must be an nn.Module, got {type(loss_module).__name__}")
    parameters = [parameter for parameter in loss_module.parameters() if parameter.requires_grad]
    if not parameters:
        raise ValueError(f"{type(loss_module).__name__} has no parameter that requires grad")
    options: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
    if config.betas is not None or config.optimizer == "adam":
        options["betas"] = tuple(config.betas or (0.0, 0.9))
    optimizer: torch.optim.Optimizer = OPTIMIZERS[config.optimizer](parameters, **options)
    return optimizer


def _register_sampling(trainer: Trainer, buffer: Any, config: TrainerConfig) -> None:
    if config.selected_keys is not None:
        if buffer_of(trainer.collector) is not None:
            raise ValueError(
                "selected_keys cannot apply, since the collector writes the buffer itself; "
                "select the keys in a transform of the buffer"
            )
        SelectKeys(config.selected_keys).register(trainer)
    if buffer is None:
        BatchSubSampler(config.batch_size, config.sub_traj_len).register(trainer)
    elif config.sub_traj_len > 0:
        raise ValueError("sub_traj_len is for training without a buffer; use a SliceSampler")
    else:
        ReplayBufferTrainer(buffer, config.batch_size).register(trainer)
    device = trainer.optimizer.param_groups[0]["params"][0].device
    if device.type != "cpu":
        trainer.register_op("process_optim_batch", lambda batch: to_device(batch, device))
    if config.normalize_rewards_online:
        if not yields_rewards(trainer.collector):
            raise ValueError(
                "normalize_rewards_online needs the rewards, which a TorchRL collector with a "
                "replay_buffer does not yield; give the buffer to make_trainer alone"
            )
        RewardNormalizer(
            config.normalize_rewards_online_decay, config.normalize_rewards_online_scale
        ).register(trainer)


def _modules_of(*parts: object) -> list[Any]:
    found = (module for part in parts if isinstance(part, nn.Module) for module in part.modules())
    return list(dict.fromkeys(found))


def _register_noise(trainer: Trainer, modules: list[Any]) -> None:
    layers = [module for module in modules if hasattr(module, "reset_noise")]
    if not layers:
        raise ValueError("noisy is set, but neither the loss nor the policy has a noisy layer")

    def reset_noise(batch: TensorDictBase) -> None:
        for layer in layers:
            layer.reset_noise()

    trainer.register_op("process_optim_batch", reset_noise)


def _register_cosine_schedule(trainer: Trainer, config: TrainerConfig) -> None:
    assert config.frames_per_batch is not None
    batches = math.ceil(trainer.total_frames / config.frames_per_batch)
    random_frames = random_steps_of(trainer.collector) * config.frame_skip
    random_batches = max(math.ceil(random_frames / config.frames_per_batch) - 1, 0)
    steps = max(batches - random_batches, 1) * config.optim_steps_per_batch
    # Unlike CosineAnnealingLR, this never climbs again, and it follows a resumed run's new length.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        trainer.optimizer, lambda step: (1 + math.cos(math.pi * min(step / steps, 1))) / 2
    )
    trainer.register_module("lr_scheduler", schedule)
    trainer.register_op("post_optim", schedule.step)


def _register_annealing(trainer: Trainer, policy: nn.Module) -> None:
    annealed = list(dict.fromkeys(_annealed_modules(policy)))

    def anneal(batch: TensorDictBase) -> None:
        for module in annealed:
            module.step(frames=count_steps(batch))

    trainer.register_module("policy_exploration", policy)
    trainer.register_op("batch_process", anneal)


def _annealed_modules(module: nn.Module) -> Iterator[Any]:
    """The outermost modules with a method ``step(frames)``."""
    step = getattr(type(module), "step", None)  # not the instance's: wrappers forward attributes
    if callable(step) and "frames" in inspect.signature(step).parameters:
        yield module
    else:
        for child in module.children():
            yield from _annealed_modules(child)


def _register_evaluations(
    trainer: Trainer, environment: Any, policy: Policy | None, config: TrainerConfig
) -> None:
    if policy is None and (policy := getattr(trainer.collector, "policy", None)) is None:
        raise ValueError("a recorder needs policy_exploration, the policy to evaluate")
    if environment is getattr(trainer.collector, "env", None):
        raise ValueError("the recorder must be another environment than the collector's")
    for kind, suffix in (
        (InteractionType.DETERMINISTIC, None),
        (InteractionType.RANDOM, "exploring"),
    ):
        LogValidationReward(
            record_interval=config.record_interval,
            record_frames=config.record_frames,
            record_episodes=config.record_episodes,
            frame_skip=config.frame_skip,
            policy_exploration=policy,
            environment=environment,
            exploration_type=kind,
            log_keys=config.recorder_log_keys,
            suffix=suffix,
            log_pbar=suffix is None,
        ).register(trainer)


def _register_logs(trainer: Trainer, config: TrainerConfig) -> None:
    if yields_rewards(trainer.collector):
        LogScalar(logname="train_reward").register(trainer)
    CountFramesLog(config.frame_skip).register(trainer)
    optimizer = trainer.optimizer
    trainer.register_op("pre_steps_log", lambda batch: {"lr": optimizer.param_groups[0]["lr"]})
