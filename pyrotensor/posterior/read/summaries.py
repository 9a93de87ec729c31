"""A fit's factors, biases and core, as people read them."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.frames.labels import locate
from pyrotensor.data.time.timing import bin_labels
from pyrotensor.errors import DataError, unknown
from pyrotensor.models.base import Estimate
from pyrotensor.models.rows import read_times
from pyrotensor.predict.fitted import Fitted
from pyrotensor.priors.base import bias_site, factor_site, part_prefix, weights_site


class Summary(NamedTuple):
    mean: Any
    std: Any


class Selection(NamedTuple):
    """Under spike-and-slab: each number's `probability` of not being 0, and whether that is at least 1/2."""

    mean: Any
    std: Any
    probability: Any
    selected: Any


class Parts:
    """The parts at each of `times`, or with None at the latest time that the fit has seen.

    They are the model's own, or those of a `part` of its likelihood.
    """

    def __init__(self, fitted: Fitted, times: Any = None, part: str | None = None) -> None:
        self.fitted, self.labels, self.asked = fitted, dict(fitted.labels), times
        self.model = fitted.model if part is None else fitted.model._parts[part]
        self.prefix = "" if part is None else part_prefix(part)
        self.scale = fitted.units.common_scale if part is None else 1.0
        self.times = fitted.latest if times is None else torch.cat([fitted.latest, read_times(fitted, times)])
        if fitted.clock is not None and self.model.time_bins is not None:
            self.labels[fitted.clock.name] = bin_labels(fitted.clock, self.model.time_bins)

    def factor(self, mode: Hashable) -> Summary | Selection:
        """With NaN for a label that is at its prior, whose mean would look like a finding."""
        summary = self.every_row(mode)
        blank = np.resize(self._is_unknown(mode), len(summary.mean))
        for part in summary[:2] if blank.any() else ():
            part.iloc[blank] = np.nan
        return summary

    def every_row(self, mode: Hashable) -> Summary | Selection:
        index, (factors, _) = self._index(mode), self.arranged()
        if mode not in factors:
            raise DataError(f"{self.model!r} has no factor for mode {mode!r}")
        return self._summary(factors[mode], 1.0, lambda x: pd.DataFrame(x.reshape(-1, x.shape[-1]), index))

    def bias(self, mode: Hashable) -> Summary | Selection:
        index, moments = self._index(mode), self._moments(bias_site(mode), self.model._bias_prior(mode), mode)
        if moments is None:
            raise DataError(f"{self.model!r} has no biases")
        return self._summary(moments, self.scale, lambda part: pd.Series(part.ravel(), index))

    def core(self) -> Summary | Selection:
        _, core = self.arranged()
        if core is None:
            raise DataError(f"{self.model!r} has no site named 'core'")
        return self._summary(core, self.scale, np.asarray)

    def weights(self) -> list[Summary | Selection]:
        prior = getattr(self.model, "weights", None)
        layers: list[Summary | Selection] = []
        while (moments := self._moments(weights_site(len(layers)), prior)) is not None:
            layers.append(self._summary(moments, 1.0, np.asarray))
        if not layers:
            raise DataError(f"{self.model!r} has no network")
        return layers

    def arranged(self) -> tuple[dict[Hashable, Estimate], Estimate | None]:
        factors = {}
        for mode, labels in self.labels.items():
            prior = self.model._factor_prior(mode, binned=mode not in self.fitted.labels)
            if (moments := self._moments(factor_site(mode), prior, mode)) is not None:
                factors[mode] = moments.map(lambda part, size=len(labels): part.reshape(len(part), size, -1))  # noqa: B008
        core = self._moments("core", getattr(self.model, "core", None))
        order, seen = None if self.prefix else self.fitted.order, list(map(self.seen, factors))
        arranged, core = self.model._arrange(list(factors.values()), core, order, seen)
        return dict(zip(factors, arranged, strict=True)), core

    def seen(self, mode: Hashable) -> Any:
        """What picks the rows of the labels that have had an entry."""
        return self.fitted.seen_labels(mode) if mode in self.fitted.labels else slice(None)

    def _is_unknown(self, mode: Hashable) -> np.ndarray:
        """Whether each label has had no entry, and has no features or neighbours to go by."""
        found = np.full(len(self.labels[mode]), not self.fitted.interpolates(mode))
        found[self.seen(mode)] = False
        if (features := self.fitted.units.side.features.get(mode)) is not None:
            found &= locate(features.features.labels, self.labels[mode]) < 0
        return found

    def _moments(self, site: str, prior: Any, *modes: Hashable) -> Estimate | None:
        """With a first axis of times, or of 1 for a part that is constant."""
        belief: Any = self.fitted.shown.get(self.prefix + site)
        if belief is None:
            return None
        data = self.fitted.grid({mode: self.labels[mode] for mode in modes}, self.times)
        if not prior or (varying := prior.moments_at(belief, site, data)) is None:
            moments = Estimate(belief.mean, belief.variance.sqrt(), getattr(belief, "probability", None))
            return moments.map(lambda part: part[None])
        moments = Estimate(varying[0], varying[1].sqrt())
        return moments.map(lambda part: part.unflatten(0, (-1, *data.size.values())))

    def _index(self, mode: Hashable) -> pd.Index:
        if mode not in self.labels:
            raise unknown("mode", mode, self.labels)
        labels, clock = self.labels[mode].rename(mode), self.fitted.clock
        if self.asked is None:
            return labels
        times = clock.show(self.times[1:].cpu()) if clock else np.ravel(self.asked)
        return pd.MultiIndex.from_product([times, labels])

    def _summary(
        self, moments: Estimate, scale: float, shaped: Callable[[np.ndarray], Any]
    ) -> Summary | Selection:
        def asked(part: Tensor, factor: float = 1.0) -> Any:
            every = part.expand(len(self.times), *part.shape[1:]).cpu().numpy()
            return shaped(factor * (every[0] if self.asked is None else every[1:]))

        mean, std = asked(moments.mean, scale), asked(moments.std, scale)
        if moments.probability is None:
            return Summary(mean, std)
        probability = asked(moments.probability)
        return Selection(mean, std, probability, probability >= 0.5)
