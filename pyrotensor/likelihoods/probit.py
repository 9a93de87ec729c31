"""Yes/no values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import scipy
import torch
from torch import Tensor

from pyrotensor import distributions
from pyrotensor.data.entries import Entries
from pyrotensor.data.kinds.kind import Kind
from pyrotensor.data.kinds.levelled import Levelled
from pyrotensor.engine.latents.belief import Known
from pyrotensor.likelihoods.base import Gaussians, Likelihood
from pyrotensor.likelihoods.predictive import Predictive


@dataclass(frozen=True)
class Probit(Likelihood):
    """P(y = 1) = Phi(f). The values are 0/1, -1/1 or booleans."""

    def distribution(self, predictor: Tensor) -> Any:
        return distributions.Probit(predictor)

    @property
    def offset_std(self) -> float:
        """Every share of yes is then as likely as any other."""
        return 1.0

    def kinds(self, values: Tensor, words: Sequence[str]) -> Sequence[Kind]:
        """Any two values will do."""
        if self != Probit():
            return []
        if words:
            return [replace(Levelled.of_words(words[:2], ordered=True), is_given=True)]
        two = values.unique().tolist()
        return [Levelled(tuple(two) if len(two) == 2 else (0.0, 1.0), is_given=True)]

    def predictive(self, predictors: Gaussians, beliefs: Known, data: Entries) -> Predictive:
        if type(self).distribution is not Probit.distribution:
            return super().predictive(predictors, beliefs, data)
        return YesNo(*predictors[0])


class YesNo(Predictive):
    """E[Phi(f)] = Phi(h) with h = m / sqrt(1 + s), and E[Phi(f)^2] = Phi(h) - 2 T(h, 1 / sqrt(1 + 2 s))."""

    support = torch.distributions.constraints.boolean

    def __init__(self, mean: Tensor, variance: Tensor) -> None:
        self.marginal = distributions.Probit(mean * (1 + variance).rsqrt())
        self.mean, self.variance = self.marginal.mean, self.marginal.variance
        h, slope = self.marginal.predictor, (1 + 2 * variance).rsqrt()
        owen = scipy.special.owens_t(h.cpu().numpy(), slope.cpu().numpy())
        self.mean_variance = (self.variance - 2 * mean.new_tensor(owen)).clamp(min=0)

    def quantile(self, probability: float) -> Tensor:
        return (1 - self.mean < probability).to(self.mean)

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return (1 - self.mean) * value, 1 - self.mean * (1 - value)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.marginal.log_prob(value)
