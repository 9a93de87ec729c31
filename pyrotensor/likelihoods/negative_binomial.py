"""Counts that vary more than a Poisson's."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pyrotensor.data.entries import Entries
from pyrotensor.distributions import cumulative
from pyrotensor.engine.latents.belief import Known
from pyrotensor.likelihoods.base import Likelihood
from pyrotensor.likelihoods.poisson import MAX_LOG_MEAN
from pyrotensor.priors.gamma import Gamma, given_or_sampled, require_gamma_or_number

CONCENTRATION = "noise_concentration"


@dataclass(frozen=True)
class NegativeBinomial(Likelihood):
    """y has the mean m = exposure x exp(f), and the variance m + m^2 / `concentration`.

    That is a Gamma prior, or a number.
    """

    concentration: Gamma | float = Gamma(1.0, 0.1)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_gamma_or_number("concentration", self.concentration)

    def distribution(self, predictor: Tensor, exposure: Tensor | None = None) -> Any:
        concentration = given_or_sampled(CONCENTRATION, self.concentration, predictor)
        logits = predictor.clamp(max=MAX_LOG_MEAN) - concentration.log()
        logits = logits if exposure is None else logits + exposure.clamp(min=1e-300).log()
        return cumulative.NegativeBinomial(concentration, logits=logits)

    def describe(self, beliefs: Known, data: Entries) -> list[str]:
        return [f"concentration: {beliefs[CONCENTRATION].mean:.4g}"] if CONCENTRATION in beliefs else []
