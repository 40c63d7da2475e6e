"""The training loop. All that is specific to an algorithm is hooked into it."""

import functools
import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from typing_extensions import Self

from relive import CheckpointGroup
from relive.runtime import callers
from relive.runtime.interrupts import always
from relive.training.checks import check_choice, check_count, check_positive
from relive.training.collector_info import batch_steps_of, checkpoint_member_of, random_steps_of
from relive.training.files import full_path, real_path
from relive.training.keys import count_steps
from relive.training.loggers import Logger
from relive.training.progress import frame_progress
from relive.training.trainer_state import GlobalRandomState, TrainerProgress

STAGES = (
    "batch_process",
    "pre_steps_log",
    "pre_optim_steps",
    "process_optim_batch",
    "post_loss",
    "post_optim",
    "post_steps",
    "post_steps_log",
)


class Trainer:
    """A training loop that alternates between collecting a batch and taking optimizer steps.

    Everything specific to an algorithm, such as replay or target updates, is an op: a function
    that the loop calls at a named stage. See ``register_op``.

    Args:
        collector: an iterable of TensorDicts. If it has ``init_random_frames``, optimization
            waits for that many steps; if it has ``shutdown``, ``train`` ends by calling it.
            ``None``, which TorchRL's collectors yield when they write to a buffer, stands for a
            batch of ``frames_per_batch`` steps with no keys.
        total_frames: training stops once this many frames are collected.
        optim_steps_per_batch: optimizer steps after each collected batch.
        loss_module: takes a batch and returns a TensorDict. The entries whose keys start with
            ``loss`` are summed and minimized.
        optimizer: a torch optimizer over the parameters to train.
        frame_skip: frames that one collected step stands for.
        logger: any object with ``log_scalar(name, value, step)``, or ``None`` to log nothing.
        clip_grad_norm: whether ``clip_norm`` limits the gradients' joint norm, or else each value.
        clip_norm: the limit on gradients, or ``None`` for no clipping.
        progress_bar: whether to show progress on stderr.
        log_interval: frames between writes to the logger, which gets the newest value of each
            metric; 0 writes after every batch. Losses are averaged over the steps of a batch.
        save_trainer_file: the folder of the checkpoint, or ``None`` to save nothing.
        save_trainer_interval: frames between saves; 0 saves after every batch. The trainer also
            saves when training ends without an error.

    Raises:
        ValueError: a count or ``clip_norm`` is out of range.

    Examples:
        >>> import gymnasium as gym
        >>> from relive import training
        >>> actor = training.QValueActor(torch.nn.Linear(4, 2))
        >>> collector = training.Collector(
        ...     lambda: gym.make("CartPole-v1"), actor, frames_per_batch=10, total_frames=20
        ... )
        >>> trainer = Trainer(
        ...     collector=collector,
        ...     total_frames=20,
        ...     optim_steps_per_batch=3,
        ...     loss_module=training.DQNLoss(actor),
        ...     optimizer=torch.optim.Adam(actor.parameters()),
        ...     progress_bar=False,
        ... )
        >>> trainer.train()
        >>> trainer.collected_frames, trainer.optim_steps
        (20, 6)
    """

    def __init__(
        self,
        *,
        collector: Iterable[TensorDictBase | None],
        total_frames: int,
        optim_steps_per_batch: int,
        loss_module: Callable[[TensorDictBase], TensorDictBase],
        optimizer: torch.optim.Optimizer,
        frame_skip: int = 1,
        logger: Logger | None = None,
        clip_grad_norm: bool = True,
        clip_norm: float | None = None,
        progress_bar: bool = True,
        log_interval: int = 10_000,
        save_trainer_file: str | os.PathLike[str] | None = None,
        save_trainer_interval: int = 10_000,
    ) -> None:
        self.collector = collector
        self.total_frames = check_count("total_frames", total_frames)
        self.optim_steps_per_batch = check_count("optim_steps_per_batch", optim_steps_per_batch)
        self.loss_module = loss_module
        self.optimizer = optimizer
        self.frame_skip = check_count("frame_skip", frame_skip)
        self.logger = logger
        self.clip_grad_norm = clip_grad_norm
        self.clip_norm = None if clip_norm is None else check_positive("clip_norm", clip_norm)
        self.progress_bar = progress_bar
        self.log_interval = check_count("log_interval", log_interval, minimum=0)
        self.save_trainer_file = save_trainer_file
        self.save_trainer_interval = check_count(
            "save_trainer_interval", save_trainer_interval, minimum=0
        )
        self._ops: dict[str, list[Callable[..., Any]]] = {stage: [] for stage in STAGES}
        self._modules: dict[str, Any] = {}
        self._progress = TrainerProgress()
        self._saved_frames = 0
        self._stopping = False

    @property
    def collected_frames(self) -> int:
        """The frames collected so far: steps times ``frame_skip``."""
        return self._progress.frames

    @property
    def optim_steps(self) -> int:
        """The optimizer steps taken so far."""
        return self._progress.optim_steps

    @property
    def save_trainer_file(self) -> str | os.PathLike[str] | None:
        """The checkpoint's folder. A relative path is resolved when it is set."""
        return self._given_file

    @save_trainer_file.setter
    def save_trainer_file(self, file: str | os.PathLike[str] | None) -> None:
        self._given_file, self._file = file, None if file is None else full_path(file)

    def register_module(self, module_name: str, module: Any) -> None:
        """Include an object in the trainer's checkpoints.

        The collector, the loss module, the optimizer and the global random state are always
        included. Registering the same object again does nothing.

        Args:
            module_name: its name in the checkpoint. A name that is taken gets a number appended.
            module: a replay buffer, a dict of counters, or anything with ``state_dict`` and
                ``load_state_dict``.

        Raises:
            TypeError: ``module`` cannot be saved.
        """
        CheckpointGroup({module_name: module})  # validates it now, not at the first save
        if not (isinstance(module, dict) or hasattr(module, "state_dict")):
            raise TypeError(f"a load cannot change the number {module_name!r}; put it in a dict")
        if any(module is other for other in self._modules.values()):
            return
        names = (f"{module_name}_{n}" if n > 1 else module_name for n in itertools.count(1))
        taken = self._builtin_members() | self._modules
        self._modules[next(name for name in names if name not in taken)] = module

    def register_op(self, dest: str, op: Callable[..., Any], **kwargs: Any) -> None:
        """Call a function at one stage of the loop, after the ops already registered there.

        For each collected batch, the stages run in this order. Those marked * repeat for each
        optimizer step.

        | Stage | The op receives | It may return |
        |---|---|---|
        | ``batch_process`` | the collected batch | a replacement |
        | ``pre_steps_log`` | the collected batch | metrics |
        | ``pre_optim_steps`` | nothing | |
        | ``process_optim_batch`` * | the collected batch | the batch for the loss |
        | ``post_loss`` * | the batch that the loss got | a replacement |
        | ``post_optim`` * | nothing | |
        | ``post_steps`` | nothing | |
        | ``post_steps_log`` | the collected batch | metrics |

        Metrics are a dict of numbers. With ``"log_pbar": True`` they also show on the progress bar.

        Args:
            dest: the name of the stage.
            op: the function. It receives the replacement that an earlier op returned, if any.
            **kwargs: passed to ``op`` on every call.

        Raises:
            ValueError: there is no such stage.
            TypeError: ``op`` is not callable.
        """
        check_choice("stage", dest, STAGES)
        if not callable(op):
            raise TypeError(f"the op for {dest!r} must be callable, got {type(op).__name__}")
        self._ops[dest].append(functools.partial(op, **kwargs) if kwargs else op)

    def train(self) -> None:
        """Run until ``total_frames``, the collector's end or ``request_stop``.

        However it ends, it shuts the collector down.

        Raises:
            FloatingPointError: a loss or a weight was NaN or infinite. The last checkpoint stays.
            ValueError: the loss module returned no key that starts with ``loss``, or a loss that
                is not a scalar.
        """
        with always(self._end_training):
            with frame_progress(self.total_frames, visible=self.progress_bar) as show:
                show(self.collected_frames, self._progress.on_bar)
                for batch in self.collector if self.collected_frames < self.total_frames else ():
                    self._train_on(batch)
                    show(self.collected_frames, self._progress.on_bar)
                    if self._stopping or self.collected_frames >= self.total_frames:
                        break
                    self.save_trainer()
            # A run that will be resumed logs when its interval is over, as if it had not stopped.
            paused = self._stopping and self.collected_frames < self.total_frames
            if not (paused and self._file is not None):
                self.flush_metrics()
            if self._file is not None:
                self.save_trainer(force_save=True)

    def request_stop(self) -> None:
        """Make ``train`` save and return after the current batch. Safe in a signal handler."""
        self._stopping = True

    def save_trainer(self, force_save: bool = False) -> None:
        """Write the checkpoint to ``save_trainer_file``, if there is one and a save is due.

        Args:
            force_save: save even if ``save_trainer_interval`` has not passed. It warns if
                ``save_trainer_file`` is ``None``.

        Raises:
            FloatingPointError: a weight is NaN or infinite. The last checkpoint stays.
        """
        frames = self.collected_frames
        due = interval_passed(self._saved_frames, frames, self.save_trainer_interval)
        if self._file is None:
            if force_save:
                callers.warn("nothing is saved, since save_trainer_file is None")
        elif due or force_save:
            check_weights(self)
            self._group().dumps(real_path(self._file))
            self._saved_frames = frames

    def flush_metrics(self) -> None:
        """Give the logger the newest value of each metric now, without waiting for the interval."""
        if self.logger is not None:
            for name, value in self._progress.unlogged.items():
                self.logger.log_scalar(name, value, step=self.collected_frames)
        self._progress.unlogged.clear()
        self._progress.logged_frames = self.collected_frames

    def load_from_file(self, file: str | os.PathLike[str], *, allow_pickle: bool = False) -> Self:
        """Load a checkpoint, so that ``train`` continues from it.

        Args:
            file: the ``save_trainer_file`` of a trainer that was set up like this one.
            allow_pickle: also load objects that were saved by pickle, which can run code. Set it
                only for a checkpoint that you trust.

        Returns:
            This trainer.

        Raises:
            FileNotFoundError: there is no checkpoint at ``file``.
        """
        self._group().loads(full_path(file), allow_pickle=allow_pickle)
        self._saved_frames = self.collected_frames
        return self

    def state_dict(self) -> dict[str, Any]:
        """Copy all that a checkpoint holds into memory.

        Returns:
            The state of the trainer's counters, its parts and each registered module.
        """
        return self._group().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore a state, so that ``train`` continues from it.

        Args:
            state_dict: from ``state_dict`` of a trainer that was set up like this one.
        """
        self._group().load_state_dict(state_dict)
        self._saved_frames = self.collected_frames

    def _end_training(self) -> None:
        self._stopping = False
        if hasattr(self.collector, "shutdown"):
            self.collector.shutdown()

    def _builtin_members(self) -> dict[str, Any]:
        return {
            "progress": self._progress,
            "collector": checkpoint_member_of(self.collector),
            "loss_module": self.loss_module,
            "optimizer": self.optimizer,
            "random": GlobalRandomState(),
        }

    def _group(self) -> CheckpointGroup:
        own = {
            n: part for n, part in self._builtin_members().items() if hasattr(part, "state_dict")
        }
        return CheckpointGroup(own | self._modules)

    def _train_on(self, batch: TensorDictBase | None) -> None:
        if batch is None:
            if (steps := batch_steps_of(self.collector)) is None:
                raise TypeError("the collector yielded None, and has no frames_per_batch")
            batch = TensorDict(batch_size=[steps])
        self._progress.frames += count_steps(batch) * self.frame_skip
        batch = self._run_batch_ops("batch_process", batch)
        self._run_log_ops("pre_steps_log", batch)
        if self.collected_frames >= random_steps_of(self.collector) * self.frame_skip:
            self._optimize(batch)
        self._run_ops("post_steps")
        self._run_log_ops("post_steps_log", batch)
        if interval_passed(self._progress.logged_frames, self.collected_frames, self.log_interval):
            self.flush_metrics()

    def _optimize(self, collected: TensorDictBase) -> None:
        self._run_ops("pre_optim_steps")
        parameters = _parameters_of(self.optimizer)
        values: dict[str, list[float]] = defaultdict(list)
        for _ in range(self.optim_steps_per_batch):
            batch = self._run_batch_ops("process_optim_batch", collected)
            loss = self._total_loss(self.loss_module(batch), values)
            self._run_batch_ops("post_loss", batch)
            for parameter in parameters:
                parameter.grad = None  # zero_grad, without its profiler scope
            torch.autograd.backward(loss)
            self._clip_gradients(parameters)
            self.optimizer.step()
            self._progress.optim_steps += 1
            self._run_ops("post_optim")
        for name, seen in values.items():
            self._progress.unlogged[name] = sum(seen) / len(seen)

    def _total_loss(self, outputs: TensorDictBase, values: dict[str, list[float]]) -> torch.Tensor:
        """Add up the loss terms, and note each one's value in ``values``."""
        total: torch.Tensor | None = None
        for name, term in outputs.items():
            if not name.startswith("loss"):
                continue
            if term.numel() != 1:
                raise ValueError(f"{name!r} must be a scalar, got shape {tuple(term.shape)}")
            value = term.item()
            if not math.isfinite(value):
                raise FloatingPointError(
                    f"{name!r} is {value} at frame {self.collected_frames:,}; "
                    "lower the learning rate, or check the rewards and observations"
                )
            values[name].append(value)
            total = term if total is None else total + term
        if total is None:
            raise ValueError(
                f"the loss module must return a key starting with 'loss', got {[*outputs.keys()]}"
            )
        return total

    def _clip_gradients(self, parameters: list[torch.Tensor]) -> None:
        if self.clip_norm is None:
            return
        if self.clip_grad_norm:
            torch.nn.utils.clip_grad_norm_(parameters, self.clip_norm, foreach=True)
        else:
            torch.nn.utils.clip_grad_value_(parameters, self.clip_norm, foreach=True)

    def _run_ops(self, stage: str) -> None:
        for op in self._ops[stage]:
            op()

    def _run_batch_ops(self, stage: str, batch: TensorDictBase) -> TensorDictBase:
        for op in self._ops[stage]:
            result = op(batch)
            if isinstance(result, TensorDictBase):
                batch = result
        return batch

    def _run_log_ops(self, stage: str, batch: TensorDictBase) -> None:
        for op in self._ops[stage]:
            result = op(batch)
            if result is None:
                continue
            metrics = {
                name: value if isinstance(value, int) else float(value)
                for name, value in result.items()
                if name != "log_pbar"
            }
            self._progress.unlogged.update(metrics)
            if result.get("log_pbar", False):
                self._progress.on_bar.update(metrics)


def check_weights(trainer: Trainer) -> None:
    """Raise ``FloatingPointError`` unless every optimized weight is finite."""
    if not all(weight.isfinite().all() for weight in _parameters_of(trainer.optimizer)):
        raise FloatingPointError(
            f"a weight is not finite at frame {trainer.collected_frames:,}; lower the learning rate"
        )


def _parameters_of(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def interval_passed(before: int, now: int, interval: int) -> bool:
    """Whether a multiple of ``interval`` lies in ``(before, now]``. Always, for interval 0."""
    return interval == 0 or now // interval > before // interval
