"""One run of ``relive train``: an algorithm, an environment and a folder of results."""

import dataclasses
import math
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import torch
from omegaconf import OmegaConf
from tensordict import TensorDictBase

from relive.training.algorithms import find_algorithm
from relive.training.config import parse_config
from relive.training.curve import Score, draw_curve
from relive.training.environments import make_flat_env
from relive.training.evaluation import evaluate
from relive.training.loggers import CSVLogger
from relive.training.policy_file import POLICY_FILE, save_policy
from relive.training.run_folder import claim_folder, claim_numbered_folder
from relive.training.trainer import interval_passed


class Run:
    """Checks and builds everything first and claims its folder last, so a mistake leaves no files.

    It takes over the process's torch seed and thread count.
    """

    def __init__(
        self, algorithm_name: str, env_id: str, overrides: Iterable[str], out: Path | None
    ) -> None:
        algorithm = find_algorithm(algorithm_name)
        self.config = config = parse_config(algorithm.config_class, overrides)
        self._algorithm_name = algorithm_name
        self._env_id = env_id
        self._eval_env = make_flat_env(env_id)
        self._architecture = algorithm.describe_policy(self._eval_env, config)
        torch.set_num_threads(config.threads)
        torch.manual_seed(config.seed)
        self._policy = algorithm.make_policy(**self._architecture)
        self._trainer = algorithm.make_trainer(lambda: make_flat_env(env_id), self._policy, config)
        self._scores: list[Score] = []
        self.best: Score | None = None

        settings = {"algorithm": algorithm_name, "env": env_id, **dataclasses.asdict(config)}
        text = OmegaConf.to_yaml(settings)
        if out is None:
            self.folder = claim_numbered_folder(Path("runs"), f"{algorithm_name}-{env_id}", text)
        else:
            self.folder = claim_folder(out, text)

    def train(self) -> None:
        """Train. However it ends, the folder keeps the results up to the last evaluation."""
        trainer = self._trainer
        trainer.logger = CSVLogger(self.folder.name, self.folder.parent)
        trainer.log_interval = self.config.eval_interval  # one line for each evaluation
        trainer.register_op("post_steps_log", self._evaluate_if_due)
        trainer.register_op("post_steps_log", self._report_pace, started=time.perf_counter())
        try:
            with closing(self._eval_env):
                trainer.train()
        finally:
            if self.best is not None:
                title = f"{self._algorithm_name} on {self._env_id}, seed {self.config.seed}"
                draw_curve(self.folder / "curve.png", title, self._scores, self.best)

    def _evaluate_if_due(self, batch: TensorDictBase) -> dict[str, float] | None:
        config, frames = self.config, self._trainer.collected_frames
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
            path = self.folder / POLICY_FILE
            save_policy(path, self._policy, self._algorithm_name, self._architecture)
            self.best = score
        return {"eval_return": score.mean, "best_return": self.best.mean, "log_pbar": True}

    def _report_pace(self, batch: TensorDictBase, started: float) -> dict[str, float]:
        seconds = round(time.perf_counter() - started, 2)
        return {"optim_steps": self._trainer.optim_steps, "seconds": seconds}
