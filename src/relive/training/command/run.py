"""One run of ``relive train``: an algorithm, an environment and a folder of results."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from tensordict import TensorDictBase
from torch import nn

from relive.runtime.extras import library
from relive.runtime.interrupts import always
from relive.training.algorithms.devices import from_host
from relive.training.algorithms.environments import Environments
from relive.training.algorithms.observations import describe_observations
from relive.training.collecting.collector import Collector
from relive.training.collecting.evaluation import evaluate
from relive.training.command.best import BestPolicy
from relive.training.command.curve import Score, draw_curve
from relive.training.command.folder import (
    CHECKPOINT_FOLDER,
    CONFIG_FILE,
    CURVE_FILE,
    FolderLock,
    claim_folder,
    claim_numbered_folder,
    holds_run,
    saved_settings,
)
from relive.training.command.policy_file import POLICY_FILE
from relive.training.command.run_settings import RunSettings
from relive.training.files import full_path, replace_file
from relive.training.loggers import CSVLogger, Logger, TensorboardLogger
from relive.training.trainer import check_weights, interval_passed

_RUNS = Path("runs")


class Run:
    """Checks and builds everything first and claims its folder last, so a mistake leaves no files.

    It takes over the process's torch seed and thread count.

    Args:
        settings: the text of ``algorithm``, ``env`` and any other settings.
        resume: go on with the run in ``out``, whose own settings are the defaults. If there is
            none, and ``settings`` name an algorithm and an environment, start it.

    Attributes:
        folder: the run's, as it was typed.
        is_resumed: whether the folder held a run.
    """

    def __init__(self, settings: Mapping[str, str], out: Path | None, *, resume: bool) -> None:
        place = full_path(out or _RUNS)  # now, since an environment may change the directory
        can_start = {"algorithm", "env"} <= settings.keys()
        self.is_resumed = resume and (holds_run(place) or not can_start)
        saved = saved_settings(place) if self.is_resumed else {}
        self.settings = RunSettings(settings, saved, out or _RUNS)
        self.config = config = self.settings.config
        algorithm, example = self.settings.algorithm, self.settings.example
        self._scores: list[Score] = []
        self._started = time.perf_counter()
        self._closers: list[Callable[[], None]] = [example.close]
        try:
            recipe = {
                "algorithm": algorithm.name,
                "architecture": algorithm.describe_policy(example, config),
                "observations": describe_observations(example),
            }
            self._build(recipe["architecture"])
            self._claim(place, out)
            self._best = BestPolicy(
                self._place / POLICY_FILE, recipe, self._score, config, self.settings.earlier
            )
            self._open_files()
            if config != self.settings.earlier:
                replace_file(self._place / CONFIG_FILE, self.settings.text().encode())
        except BaseException:
            self.close()
            raise

    @property
    def title(self) -> str:
        return f"{self.settings.algorithm.name} on {self.settings.env.env_id}"

    @property
    def last(self) -> Score | None:
        return self._scores[-1] if self._scores else None

    @property
    def best(self) -> Score | None:
        return self._best.score

    def train(self) -> None:
        """Train. However it ends, the folder keeps the results up to the last evaluation."""
        trainer = self.trainer
        trainer.log_interval = self.config.eval_interval  # one line for each evaluation
        trainer.save_trainer_interval = self.config.checkpoint_interval
        trainer.register_op("post_steps_log", self._evaluate_if_due)
        trainer.register_op("post_steps_log", self._report_pace)
        trainer.register_op("post_steps_log", self._save_if_evaluated)
        with always(self.close):
            try:
                trainer.train()
            finally:
                if self.best is not None:
                    title = f"{self.title}, seed {self.config.seed}"
                    draw_curve(self._place / CURVE_FILE, title, self._scores, self.best)

    def close(self) -> None:
        """Close the environments and the logs, and let other runs have the folder."""
        _close_all(self._closers)

    def state_dict(self) -> dict[str, Any]:
        return {
            "scores": [list(score) for score in self._scores],
            **self._best.state_dict(),
            "seconds": time.perf_counter() - self._started,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._scores = [Score(*score) for score in state["scores"]]
        self._best.load_state_dict(state)
        self._started = time.perf_counter() - state["seconds"]

    def _build(self, architecture: Any) -> None:
        settings, config = self.settings, self.config
        _use_threads(config.threads)
        if config.tensorboard:
            library("tensorboard", "tensorboard", "tensorboard=true")
        torch.manual_seed(config.seed)
        self._policy = settings.algorithm.make_policy(**architecture)
        envs = Environments(settings.example, settings.env.make)
        self.trainer = settings.algorithm.make_trainer(envs, self._policy, config)
        self._closers.append(cast(Collector, self.trainer.collector).shutdown)
        self.trainer.register_module("run", self)

    def _claim(self, place: Path, out: Path | None) -> None:
        settings = self.settings
        if out is None:
            name = f"{settings.algorithm.name}-{settings.env.env_id}"
            place = claim_numbered_folder(place, name, settings.text())
        elif not self.is_resumed:
            claim_folder(place, settings.text())
        self.folder, self._place = _RUNS / place.name if out is None else out, place
        lock = FolderLock(place)
        self._closers.append(lock.close)
        lock.acquire()

    def _open_files(self) -> None:
        """A killed run's metrics go back to its checkpoint, but a better policy stays."""
        trainer, metrics = self.trainer, self._place / "metrics.csv"
        trainer.save_trainer_file = checkpoint = self._place / CHECKPOINT_FOLDER
        if self.is_resumed and checkpoint.exists():
            trainer.load_from_file(checkpoint)
        else:
            # Made whole before it gets its name, so that one that does not load is damaged.
            trainer.save_trainer_file = draft = checkpoint.with_suffix(".tmp")
            trainer.save_trainer(force_save=True)
            trainer.save_trainer_file = draft.rename(checkpoint)
        if self.is_resumed:  # before the logger drops lines, which may hold the policy's only score
            self._best.recover(self._policy, self._scores, metrics)
        logged = trainer.collected_frames if metrics.exists() else None
        loggers: list[Logger] = [CSVLogger("", self._place, resume_at=logged)]
        if self.config.tensorboard:
            loggers.append(board := TensorboardLogger("tensorboard", self._place, resume_at=logged))
            self._closers.append(board.close)
        trainer.logger = _Loggers(loggers)
        if self._just_evaluated():  # its line is written after its checkpoint
            trainer.flush_metrics()

    def _just_evaluated(self) -> bool:
        return bool(self._scores) and self._scores[-1].frames == self.trainer.collected_frames

    def _evaluate_if_due(self, batch: TensorDictBase) -> dict[str, float] | None:
        config, frames = self.config, self.trainer.collected_frames
        previous = self._scores[-1].frames if self._scores else 0
        finished = frames >= config.total_frames
        if not (finished or interval_passed(previous, frames, config.eval_interval)):
            return None
        score = self._score(self._policy, frames)
        if not math.isfinite(score.mean):
            raise FloatingPointError(f"the evaluation return is {score.mean} at frame {frames:,}")
        check_weights(self.trainer)
        self._scores.append(score)
        best = self._best.offer(self._policy, score)
        return {"eval_return": score.mean, "best_return": best.mean, "log_pbar": True}

    def _score(self, policy: nn.Module, frames: int) -> Score:
        returns = evaluate(
            from_host(policy, self.config.device) if policy is self._policy else policy,
            self.settings.example,
            episodes=self.config.eval_episodes,
            max_steps=self.config.eval_max_steps,
            seed=self.config.seed + frames,  # new episodes each time, and never the collector's
        )
        return Score(frames, returns.mean().item(), returns.std(correction=0).item())

    def _save_if_evaluated(self, batch: TensorDictBase) -> None:
        # At the end the trainer saves anyway.
        if self._just_evaluated() and self.trainer.collected_frames < self.config.total_frames:
            self.trainer.save_trainer(force_save=True)

    def _report_pace(self, batch: TensorDictBase) -> dict[str, float]:
        seconds = round(time.perf_counter() - self._started, 2)
        return {"optim_steps": self.trainer.optim_steps, "seconds": seconds}


class _Loggers(NamedTuple):
    members: list[Logger]

    def log_scalar(self, name: str, value: float, step: int | None = None) -> None:
        for logger in self.members:
            logger.log_scalar(name, value, step=step)


def _close_all(closers: Sequence[Callable[[], None]]) -> None:
    """In order, and each even if one before it raises."""
    if closers:
        with always(_close_all, closers[1:]):
            closers[0]()


def _use_threads(threads: int) -> None:
    # Not the config's own check, so that a run can resume on a machine with fewer CPUs.
    if threads > (cpus := os.cpu_count() or 1):
        raise ValueError(f"threads must be at most the {cpus} CPUs here, got {threads}")
    torch.set_num_threads(threads)
