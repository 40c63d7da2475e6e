"""One run of ``relive train``: an algorithm, an environment and a folder of results."""

import dataclasses
import math
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import nn

from relive.runtime.interrupts import always
from relive.training.algorithms import find_algorithm
from relive.training.algorithms.environments import make_env
from relive.training.collecting.evaluation import evaluate
from relive.training.command.best import BestPolicy
from relive.training.command.config_file import settings_text
from relive.training.command.curve import Score, draw_curve
from relive.training.command.folder import (
    CHECKPOINT_FOLDER,
    CONFIG_FILE,
    Occupation,
    claim_folder,
    claim_numbered_folder,
    saved_settings,
)
from relive.training.command.policy_file import POLICY_FILE
from relive.training.command.settings import check_resumable, parse_config
from relive.training.files import full_path, replace_file
from relive.training.loggers import CSVLogger
from relive.training.trainer import check_weights, interval_passed

_RUNS = Path("runs")


class Run:
    """Checks and builds everything first and claims its folder last, so a mistake leaves no files.

    It takes over the process's torch seed and thread count.

    Args:
        settings: the text of ``algorithm``, ``env`` and any keys of the algorithm's config.
        resume: go on with the run in ``out``, whose own settings are the defaults.

    Attributes:
        folder: the run's, as it was typed.
        notes: what the user should know of the settings.
    """

    def __init__(self, settings: Mapping[str, str], out: Path | None, *, resume: bool) -> None:
        place = full_path(out or _RUNS)  # now, since an environment may change the directory
        saved = saved_settings(place) if resume and out is not None else {}
        given = saved | dict(settings)
        self.algorithm_name, self.env_id = given.pop("algorithm"), given.pop("env")
        for key, value in (("algorithm", self.algorithm_name), ("env", self.env_id)):
            if (before := saved.pop(key, value)) != value:
                raise ValueError(f"the run in {out} has {key} {before}, not {value}")
        algorithm = find_algorithm(self.algorithm_name)
        self._eval_env = make_env(self.env_id)
        defaults = algorithm.config_class.defaults_for(self._eval_env)
        self.config = config = parse_config(algorithm.config_class, defaults, given)
        saved_config = parse_config(algorithm.config_class, defaults, saved) if resume else config
        check_resumable(saved_config, config)
        usual = algorithm.config_class(**defaults)
        self.notes = [
            f"{key} has no effect with {cause}"
            for key, cause in config.idle_keys().items()
            if getattr(config, key) != getattr(usual, key)
        ]

        architecture = algorithm.describe_policy(self._eval_env, config)
        _use_threads(config.threads)
        torch.manual_seed(config.seed)
        self._policy = algorithm.make_policy(**architecture)
        self.trainer = algorithm.make_trainer(lambda: make_env(self.env_id), self._policy, config)
        self.trainer.register_module("run", self)
        self._scores: list[Score] = []
        self._started = time.perf_counter()

        if out is None:
            name = f"{self.algorithm_name}-{self.env_id}"
            place = claim_numbered_folder(place, name, self._config_text())
        elif not resume:
            claim_folder(place, self._config_text())
        self.folder, self._place = _RUNS / place.name if out is None else out, place
        recipe = {"algorithm": self.algorithm_name, "architecture": architecture}
        self._best = BestPolicy(place / POLICY_FILE, recipe, self._score, config, saved_config)
        self._occupation = Occupation(place)
        try:
            self._occupation.begin()
            self._open_files(resume)
            if config != saved_config:
                replace_file(place / CONFIG_FILE, self._config_text().encode())
        except BaseException:
            self.close()
            raise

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
                    title = f"{self.algorithm_name} on {self.env_id}, seed {self.config.seed}"
                    draw_curve(self._place / "curve.png", title, self._scores, self.best)

    def close(self) -> None:
        """Let other runs have the folder."""
        with always(self._occupation.close):
            self._eval_env.close()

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

    def _config_text(self) -> str:
        names = {"algorithm": self.algorithm_name, "env": self.env_id}
        return settings_text(names | dataclasses.asdict(self.config))

    def _open_files(self, resume: bool) -> None:
        """A killed run's metrics go back to its checkpoint, but a better policy stays."""
        trainer, metrics = self.trainer, self._place / "metrics.csv"
        trainer.save_trainer_file = checkpoint = self._place / CHECKPOINT_FOLDER
        if resume and checkpoint.exists():
            trainer.load_from_file(checkpoint)
        else:
            # Made whole before it gets its name, so that one that does not load is damaged.
            trainer.save_trainer_file = draft = checkpoint.with_suffix(".tmp")
            trainer.save_trainer(force_save=True)
            trainer.save_trainer_file = draft.rename(checkpoint)
        if resume:  # before the logger drops lines, which may hold the policy's only score
            self._best.recover(self._policy, self._scores, metrics)
        logged = trainer.collected_frames if metrics.exists() else None
        trainer.logger = CSVLogger("", self._place, resume_at=logged)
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
            policy,
            self._eval_env,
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


def _use_threads(threads: int) -> None:
    # Not the config's own check, so that a run can resume on a machine with fewer CPUs.
    if threads > (cpus := os.cpu_count() or 1):
        raise ValueError(f"threads must be at most the {cpus} CPUs here, got {threads}")
    torch.set_num_threads(threads)
