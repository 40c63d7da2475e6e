"""Prefers the records of recent policies, and leaves out those that are too old."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from relive.indexes.groups import Floats
from relive.indexes.versions import Versions
from relive.records.convert import to_scores
from relive.records.structure import describe
from relive.runtime.seeds import Seeds
from relive.selectors.base import BuiltinSelector, Mass, Selection, Settings

STALENESS_KEY = "staleness"


class NoneEligible(RuntimeError):
    """There is no batch until a write or a new setting. The argument says what must come."""

    def __str__(self) -> str:
        return f"cannot sample without {self.args[0]}"


class _TooNew(NoneEligible):
    """One record is enough for that, whatever the others are."""


@dataclass(frozen=True)
class StalenessSettings(Settings):
    weigh: Callable[[Tensor], Tensor] | str | None  # a text stands for one that was not saved


class StalenessSelector(BuiltinSelector[StalenessSettings, Versions]):
    def select(self, size: int, seeds: Seeds) -> Selection:
        stored, versions = self.stored(), self.index()
        staleness, sizes = versions.within_bound()
        masses = (self._weights(versions, staleness)[0] * sizes).cumsum()
        rng = np.random.default_rng(seeds.next())
        chosen = (masses / masses[-1]).searchsorted(rng.random(size), "right")
        # The fresh versions are the last in the order, so their ranks count back from its end.
        ends = sizes.cumsum()
        ranks = stored - ends[-1] + ends[chosen] - 1 - rng.integers(sizes[chosen])
        slots = torch.from_numpy(versions.records.at(ranks)[2].copy())
        info = {STALENESS_KEY: torch.from_numpy(staleness[chosen].astype(np.float32))}
        return Selection(slots, info)

    def blocked_reason(self, size: int) -> str | None:
        if (reason := super().blocked_reason(size)) is not None:
            return reason
        versions = self.index()
        try:
            self._weights(versions, versions.within_bound()[0])
        except NoneEligible as error:
            return str(error.args[0])
        return None

    def mass(self, size: int) -> Mass:
        if super().blocked_reason(size) is not None:
            return Mass(0)
        staleness, sizes = (versions := self.index()).within_bound()
        try:
            weights, scale = self._weights(versions, staleness)
        except NoneEligible as error:
            return Mass(0, vetoes=isinstance(error, _TooNew))
        return Mass(float(weights @ sizes) * scale)

    def _weights(self, versions: Versions, staleness: Floats) -> tuple[Floats, float]:
        """Those of each version, and what they were divided by so that no sum overflows."""
        (consumer, bound), weigh = versions.settings.tolist(), self.settings.weigh
        if not len(staleness):
            raise NoneEligible(
                f"a record within max_staleness={bound} of consumer_version={consumer}"
            )
        if weigh is None:
            if staleness[-1] <= -1:
                raise _TooNew(
                    f"a consumer_version of at least {consumer - staleness[-1]:.15g}, "
                    f"the newest {describe(versions.watched[0])}; it is {consumer}"
                )
            return 1 / (staleness + 1), 1.0
        if isinstance(weigh, str):
            raise RuntimeError(
                "this buffer had a weight function, and functions are not saved; "
                "set buffer.sampler.staleness_weight_fn again"
            )
        result = weigh(torch.from_numpy(staleness.astype(np.float32)))
        weights: Floats = to_scores(result, ("staleness_weight_fn",)).double().numpy()
        if weights.shape != staleness.shape:
            raise ValueError(
                f"staleness_weight_fn must keep the shape {list(staleness.shape)}; "
                f"got {list(weights.shape)}"
            )
        if (invalid := ~np.isfinite(weights) | (weights < 0)).any():
            raise ValueError(
                "staleness_weight_fn must give finite weights that are not negative; "
                f"got {weights[invalid][0]} for staleness {staleness[invalid][0]}"
            )
        if not weights.any():
            raise NoneEligible("a record to which staleness_weight_fn gives a weight above zero")
        return weights / (scale := float(weights.max())), scale
