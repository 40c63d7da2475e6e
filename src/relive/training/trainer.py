"""The training loop. All that is specific to an algorithm is hooked into it."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from tensordict import TensorDictBase

from relive.training.checks import check_choice, check_count, check_positive
from relive.training.loggers import Logger
from relive.training.progress import frame_progress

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
    """Alternates between collecting a batch and taking optimizer steps.

    Args:
        collector: an iterable of TensorDicts. If it has ``init_random_frames``, optimization
            waits for that many frames; if it has ``shutdown``, ``train`` ends by calling it.
        total_frames: training stops once this many frames are collected.
        optim_steps_per_batch: optimizer steps after each collected batch.
        loss_module: returns a TensorDict; its keys that start with ``loss`` are summed.
        optimizer: takes the steps.
        frame_skip: frames that one collected step stands for.
        logger: receives the newest value of each metric every ``log_interval`` frames, and at
            the end. Losses are averaged over the steps of a batch.
        clip_norm: the limit on gradients, or ``None`` for no clipping.
        clip_grad_norm: limit the gradients' joint norm if true, each value if false.
        progress_bar: show progress on stderr.
    """

    def __init__(
        self,
        *,
        collector: Iterable[TensorDictBase],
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
        self.collected_frames = 0
        self.optim_steps = 0
        self._ops: dict[str, list[Callable[..., Any]]] = {stage: [] for stage in STAGES}
        self._unlogged: dict[str, float] = {}
        self._logged_frames = 0
        self._on_bar: dict[str, float] = {}

    def register_op(self, dest: str, op: Callable[..., Any], **kwargs: Any) -> None:
        """Call ``op``, with ``kwargs``, at the stage ``dest``, after the ops already there.

        ``batch_process``, ``process_optim_batch`` and ``post_loss`` pass a batch, and the op may
        return a replacement. ``pre_steps_log`` and ``post_steps_log`` pass the collected batch,
        and the op may return a dict of metrics, with ``"log_pbar": True`` to show them on the
        progress bar. ``pre_optim_steps``, ``post_optim`` and ``post_steps`` pass nothing.
        """
        check_choice("stage", dest, STAGES)
        if not callable(op):
            raise TypeError(f"the op for {dest!r} must be callable, got {type(op).__name__}")
        self._ops[dest].append(functools.partial(op, **kwargs) if kwargs else op)

    def train(self) -> None:
        """Run until ``total_frames`` or the collector's end.

        Raises:
            FloatingPointError: a loss was NaN or infinite. It has not reached the weights.
        """
        try:
            with frame_progress(self.total_frames, visible=self.progress_bar) as show:
                for batch in self.collector:
                    self._train_on(batch)
                    show(self.collected_frames, self._on_bar)
                    if self.collected_frames >= self.total_frames:
                        break
            self._flush_metrics()
        finally:
            if hasattr(self.collector, "shutdown"):
                self.collector.shutdown()

    def _train_on(self, batch: TensorDictBase) -> None:
        self.collected_frames += batch.numel() * self.frame_skip
        batch = self._process("batch_process", batch)
        self._gather_metrics("pre_steps_log", batch)
        if self.collected_frames >= getattr(self.collector, "init_random_frames", 0):
            self._optimize(batch)
        self._notify("post_steps")
        self._gather_metrics("post_steps_log", batch)
        if interval_passed(self._logged_frames, self.collected_frames, self.log_interval):
            self._flush_metrics()

    def _optimize(self, collected: TensorDictBase) -> None:
        self._notify("pre_optim_steps")
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        sums: dict[str, float] = {}
        for _ in range(self.optim_steps_per_batch):
            batch = self._process("process_optim_batch", collected)
            loss = self._total_loss(self.loss_module(batch), sums)
            self._process("post_loss", batch)
            for parameter in parameters:
                parameter.grad = None  # zero_grad, without its profiler scope
            torch.autograd.backward(loss)
            self._clip_gradients(parameters)
            self.optimizer.step()
            self.optim_steps += 1
            self._notify("post_optim")
        for name, total in sums.items():
            self._unlogged[name] = total / self.optim_steps_per_batch

    def _total_loss(self, outputs: TensorDictBase, sums: dict[str, float]) -> torch.Tensor:
        """Add up the loss terms, and each one's value into ``sums``."""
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
            sums[name] = sums.get(name, 0.0) + value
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

    def _notify(self, stage: str) -> None:
        for op in self._ops[stage]:
            op()

    def _process(self, stage: str, batch: TensorDictBase) -> TensorDictBase:
        for op in self._ops[stage]:
            result = op(batch)
            if isinstance(result, TensorDictBase):
                batch = result
        return batch

    def _gather_metrics(self, stage: str, batch: TensorDictBase) -> None:
        for op in self._ops[stage]:
            result = op(batch)
            if result is None:
                continue
            metrics = {
                name: value if isinstance(value, int) else float(value)
                for name, value in result.items()
                if name != "log_pbar"
            }
            self._unlogged.update(metrics)
            if result.get("log_pbar", False):
                self._on_bar.update(metrics)

    def _flush_metrics(self) -> None:
        if self.logger is not None:
            for name, value in self._unlogged.items():
                self.logger.log_scalar(name, value, step=self.collected_frames)
        self._unlogged.clear()
        self._logged_frames = self.collected_frames


def interval_passed(before: int, now: int, interval: int) -> bool:
    """Whether a multiple of ``interval`` lies in ``(before, now]``. Always, for interval 0."""
    return interval == 0 or now // interval > before // interval
