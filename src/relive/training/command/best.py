"""The best policy of a run, which no resume replaces with a worse one."""

import copy
import csv
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from relive.training.algorithms.config import RunConfig
from relive.training.command.curve import Score
from relive.training.command.policy_file import read_policy, save_policy


class _Candidate(NamedTuple):
    score: Score
    max_steps: int  # scores compare only if their episodes were cut alike
    weights: dict[str, Any]


class BestPolicy:
    """Keeps the policy file. The file has its own score, since it may be ahead of the checkpoint.

    Args:
        recipe: the ``algorithm`` and the policy's ``architecture``.
        evaluate: scores a policy on the episodes of the evaluation at a frame.
        earlier: the config with which the run went until now.
    """

    def __init__(
        self,
        file: Path,
        recipe: dict[str, Any],
        evaluate: Callable[[nn.Module, int], Score],
        config: RunConfig,
        earlier: RunConfig,
    ) -> None:
        self._file, self._recipe, self._evaluate = file, recipe, evaluate
        self._max_steps, self._earlier = config.eval_max_steps, earlier
        self._best: _Candidate | None = None

    @property
    def score(self) -> Score | None:
        return None if self._best is None else self._best.score

    def offer(self, policy: nn.Module, score: Score) -> Score:
        """Save ``policy`` unless a better one is saved, and return the best score."""
        # Of equal scores the later wins: it has trained for longer.
        if self._best is not None and score.mean < self._best.score.mean:
            return self._best.score
        self._keep(_Candidate(score, self._max_steps, _copy_to_host(policy.state_dict())))
        return score

    def recover(self, policy: nn.Module, scores: Sequence[Score], metrics: Path) -> None:
        """Go on with the better of the file's policy and the checkpoint's.

        Args:
            policy: one of the run's architecture; it is left as it is.
            scores: the evaluations that the checkpoint knows.
        """
        spare = copy.deepcopy(policy).cpu()
        found = (self._in_file(spare, scores, metrics), self._best)
        candidates = [self._comparable(one, spare) for one in found if one is not None]
        if candidates := [one for one in candidates if math.isfinite(one.score.mean)]:
            self._keep(max(candidates, key=lambda one: one.score.mean))

    def state_dict(self) -> dict[str, Any]:
        if self._best is None:
            return {"best": None, "best_weights": {}}
        score, max_steps, weights = self._best
        return {"best": list(score), "best_max_steps": max_steps, "best_weights": weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best = None
        if state["best"] is not None:
            max_steps = state.get("best_max_steps", self._earlier.eval_max_steps)
            self._best = _Candidate(Score(*state["best"]), max_steps, state["best_weights"])

    def _keep(self, best: _Candidate) -> None:
        evaluation = {"score": list(best.score), "max_steps": best.max_steps}
        save_policy(self._file, best.weights, self._recipe | {"evaluation": evaluation})
        self._best = best

    def _comparable(self, candidate: _Candidate, spare: nn.Module) -> _Candidate:
        if candidate.max_steps == self._max_steps:
            return candidate
        spare.load_state_dict(candidate.weights)
        score = self._evaluate(spare, candidate.score.frames)
        return _Candidate(score, self._max_steps, candidate.weights)

    def _in_file(
        self, spare: nn.Module, scores: Sequence[Score], metrics: Path
    ) -> _Candidate | None:
        try:
            policy, recipe = read_policy(self._file)
        except FileNotFoundError:
            return None
        except ValueError as error:
            if type(error) is not ValueError:  # a signal handler's
                raise
            return None  # damaged, so the checkpoint's takes its place
        weights = policy.state_dict()
        if _shapes(weights) != _shapes(spare.state_dict()):
            raise ValueError(f"{self._file} is the policy of another run; move it away to resume")
        if (evaluation := recipe.get("evaluation")) is not None:
            return _Candidate(Score(*evaluation["score"]), evaluation["max_steps"], weights)
        if self._best is not None and all(
            torch.equal(weights[name], saved) for name, saved in self._best.weights.items()
        ):
            return None
        score = self._lost_score(policy, [*scores, *_logged_scores(metrics)])
        return _Candidate(score, self._max_steps, weights)

    def _lost_score(self, policy: nn.Module, known: list[Score]) -> Score:
        """For a file with none. It is that of the best evaluation known, or of the one after."""
        config = self._earlier
        last = max((score.frames for score in known), default=0)
        due = (last // config.eval_interval + 1) * config.eval_interval
        batches = math.ceil(due / config.frames_per_batch)
        following = min(batches * config.frames_per_batch, config.total_frames)
        if not known:
            return self._evaluate(policy, following)
        best = max(known, key=lambda score: (score.mean, score.frames))
        if math.isclose((again := self._evaluate(policy, best.frames)).mean, best.mean):
            return again
        score = self._evaluate(policy, following)
        is_in_checkpoint = self.score is not None and self.score.mean >= best.mean
        if is_in_checkpoint or config.eval_max_steps != self._max_steps:
            return score
        # Only the file has a policy that reached that score, though episodes may not repeat.
        return max(best, score, key=lambda score: score.mean)


def _copy_to_host(weights: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}


def _shapes(weights: dict[str, Any]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in weights.items()}


def _logged_scores(metrics: Path) -> list[Score]:
    """The evaluations in whole lines of the file, which does not keep their spread."""
    if not metrics.exists():
        return []
    text = metrics.read_bytes().decode().removeprefix("\ufeff")
    lines = csv.DictReader(text[: text.rfind("\n") + 1].splitlines())
    return [
        Score(int(line["frames"]), float(line["eval_return"]), 0.0)
        for line in lines
        if line.get("eval_return") and line.get("frames", "").isdecimal()
    ]
