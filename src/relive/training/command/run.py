"""One run of ``relive train``: an algorithm, an environment and a folder of results."""

import copy
import dataclasses
import math
import os
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from tensordict import TensorDictBase

from relive.training.algorithms import find_algorithm
from relive.training.algorithms.environments import make_env
from relive.training.collecting.evaluation import evaluate
from relive.training.command.config_file import settings_text
from relive.training.command.curve import Score, draw_curve
from relive.training.command.folder import (
    CHECKPOINT_FOLDER,
    CONFIG_FILE,
    claim_folder,
    claim_numbered_folder,
    occupy,
    saved_settings,
)
from relive.training.command.policy_file import POLICY_FILE, save_policy
from relive.training.command.settings import check_resumable, parse_config
from relive.training.files import replace_file
from relive.training.loggers import CSVLogger
from relive.training.trainer import check_weights, interval_passed


class Run:
    """Checks and builds everything first and claims its folder last, so a mistake leaves no files.

    It takes over the process's torch seed and thread count.

    Args:
        settings: the text of ``algorithm``, ``env`` and any keys of the algorithm's config.
        resume: go on with the run in ``out``, whose own settings are the defaults.
    """

    def __init__(self, settings: Mapping[str, str], out: Path | None, *, resume: bool) -> None:
        saved = saved_settings(out) if resume and out is not None else {}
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

        self._architecture = algorithm.describe_policy(self._eval_env, config)
        _use_threads(config.threads)
        torch.manual_seed(config.seed)
        self._policy = algorithm.make_policy(**self._architecture)
        self.trainer = algorithm.make_trainer(lambda: make_env(self.env_id), self._policy, config)
        self.trainer.register_module("run", self)
        self._scores: list[Score] = []
        self.best: Score | None = None
        self._best_weights: dict[str, Any] = {}
        self._started = time.perf_counter()

        self.folder = out if resume and out is not None else self._claim(out)
        self._occupation = occupy(self.folder)
        try:
            self._open_files(resume)
            if config != saved_config:
                replace_file(self.folder / CONFIG_FILE, self._config_text().encode())
        except BaseException:
            self._occupation.close()
            raise

    def train(self) -> None:
        """Train. However it ends, the folder keeps the results up to the last evaluation."""
        trainer = self.trainer
        trainer.log_interval = self.config.eval_interval  # one line for each evaluation
        trainer.save_trainer_interval = self.config.checkpoint_interval
        trainer.register_op("post_steps_log", self._evaluate_if_due)
        trainer.register_op("post_steps_log", self._report_pace)
        with self._occupation, closing(self._eval_env):
            try:
                trainer.train()
            finally:
                if self.best is not None:
                    title = f"{self.algorithm_name} on {self.env_id}, seed {self.config.seed}"
                    draw_curve(self.folder / "curve.png", title, self._scores, self.best)

    def state_dict(self) -> dict[str, Any]:
        return {
            "scores": [list(score) for score in self._scores],
            "best": None if self.best is None else list(self.best),
            "best_weights": self._best_weights,
            "seconds": time.perf_counter() - self._started,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._scores = [Score(*score) for score in state["scores"]]
        self.best = None if state["best"] is None else Score(*state["best"])
        self._best_weights = state["best_weights"]
        self._started = time.perf_counter() - state["seconds"]

    def _config_text(self) -> str:
        names = {"algorithm": self.algorithm_name, "env": self.env_id}
        return settings_text(names | dataclasses.asdict(self.config))

    def _claim(self, out: Path | None) -> Path:
        if out is not None:
            return claim_folder(out, self._config_text())
        name = f"{self.algorithm_name}-{self.env_id}"
        return claim_numbered_folder(Path("runs"), name, self._config_text())

    def _open_files(self, resume: bool) -> None:
        """A killed run's metrics and policy may be ahead of its checkpoint, and are put back."""
        trainer = self.trainer
        trainer.save_trainer_file = checkpoint = self.folder / CHECKPOINT_FOLDER
        if resume and checkpoint.exists():
            trainer.load_from_file(checkpoint)
        else:
            # Made whole before it gets its name, so that one that does not load is damaged.
            trainer.save_trainer_file = draft = checkpoint.with_suffix(".tmp")
            trainer.save_trainer(force_save=True)
            trainer.save_trainer_file = draft.rename(checkpoint)
        folder = self.folder.resolve()
        logged = trainer.collected_frames if (folder / "metrics.csv").exists() else None
        trainer.logger = CSVLogger(folder.name, folder.parent, resume_at=logged)
        if self.best is not None:
            self._save_best()

    def _evaluate_if_due(self, batch: TensorDictBase) -> dict[str, float] | None:
        config, frames = self.config, self.trainer.collected_frames
        previous = self._scores[-1].frames if self._scores else 0
        finished = frames >= config.total_frames
        if not (finished or interval_passed(previous, frames, config.eval_interval)):
            return None
        returns = evaluate(
            self._policy,
            self._eval_env,
            episodes=config.eval_episodes,
            max_steps=config.eval_max_steps,
            seed=config.seed + frames,  # new episodes each time, and never the collector's
        )
        score = Score(frames, returns.mean().item(), returns.std(correction=0).item())
        if not math.isfinite(score.mean):
            raise FloatingPointError(f"the evaluation return is {score.mean} at frame {frames:,}")
        self._scores.append(score)
        # Of equal scores the later wins: it has trained for longer.
        if self.best is None or score.mean >= self.best.mean:
            check_weights(self.trainer)
            self.best, self._best_weights = score, copy.deepcopy(self._policy.state_dict())
            self._save_best()
        return {"eval_return": score.mean, "best_return": self.best.mean, "log_pbar": True}

    def _save_best(self) -> None:
        path = self.folder / POLICY_FILE
        save_policy(path, self._best_weights, self.algorithm_name, self._architecture)

    def _report_pace(self, batch: TensorDictBase) -> dict[str, float]:
        seconds = round(time.perf_counter() - self._started, 2)
        return {"optim_steps": self.trainer.optim_steps, "seconds": seconds}


def _use_threads(threads: int) -> None:
    # Not the config's own check, so that a run can resume on a machine with fewer CPUs.
    if threads > (cpus := os.cpu_count() or 1):
        raise ValueError(f"threads must be at most the {cpus} CPUs here, got {threads}")
    torch.set_num_threads(threads)
