"""An observed site's likelihood as a function of one predictor f: what the sweeps ask of it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from torch import Tensor

from pyrotensor.engine.graph.predictor import LinearPredictor
from pyrotensor.engine.latents.base import Dependence, Natural
from pyrotensor.engine.latents.belief import Known
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.plan.layout import Intervals
from pyrotensor.ops.predictor import Moments, Predictor
from pyrotensor.ops.quadrature import LogDensity
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import Tilt


@dataclass(eq=False)
class LikelihoodFactor:
    """p(y | f) to the power `weight`, for each entry. `parents` are its parameters that are latents.

    A Gaussian in f is its precision and its shift: exp(shift f - precision f^2 / 2).
    """

    y: Tensor
    weight: Tensor
    parents: frozenset[str]

    is_gaussian = False
    is_tilted = False  # whether `tilt` is in closed form
    has_zeros = False  # whether it holds the absent cells too
    is_augmented = False  # whether `augment` has an answer

    @property
    def weights(self) -> Tensor | None:
        """One for each entry, or None where all are the same."""
        return None if self.weight.numel() == 1 else self.weight

    @property
    def intervals(self) -> Intervals | None:
        """Those in which some values lie, if given a draw of each it would be Gaussian noise."""
        return None

    @property
    def spread(self) -> float:
        """The variance of f that a start expects beside the offsets, where the values show it."""
        return math.inf

    def natural(self, predictor: Predictor, beliefs: Known, is_first: bool) -> Natural:
        """The Gaussian in f that has this likelihood's expected slope and curvature.

        If the sweep `is_first`, the predictor may be far from the data.
        """
        return self.at_a_point(predictor, beliefs)

    def at_a_point(self, predictor: Predictor, beliefs: Known) -> Natural:
        """The same, where f has no variance. A likelihood that is Gaussian in f needs no other."""
        raise NotImplementedError

    def trusted(self, predictor: Predictor, beliefs: Known, power: float) -> Natural:
        """That to a `power`, for a start at which nothing is known of the noise."""
        precision, shift = self.at_a_point(predictor, beliefs)
        return power * precision, power * shift

    def tilt(self, mean: Tensor, variance: Tensor, beliefs: Known) -> Tilt:
        """The integral against N(f | mean, variance), with its derivatives."""
        raise NotImplementedError

    def matched(self, cavity: Moments, beliefs: Known) -> Natural:
        """The Gaussian in f that takes the `cavity` to the moments that this likelihood would."""
        return self.tilt(cavity.mean, cavity.variance, beliefs).natural(cavity.mean, cavity.variance)

    def augment(self, predictor: Predictor, beliefs: Known, random: Random) -> Natural:
        """For a sampler: the Gaussian in f that is exact given a hidden draw, if it needs one."""
        return self.at_a_point(predictor, beliefs)

    def log_density(self, beliefs: Known, certain: bool = False) -> LogDensity:
        """f -> log p(y | f), at the parents' typical values. Other predictors may be taken as `certain`."""
        raise NotImplementedError

    def variance(self, values: Mapping[str, Tensor]) -> Tensor:
        """That of noise that `is_gaussian`, at some values of its parents."""
        raise NotImplementedError

    def log_likelihood(self, f: Moments, beliefs: Known) -> Tensor:
        """That at a sampler's values, summed over the entries."""
        raise NotImplementedError

    def expected_log_density(self, moments: Moments, beliefs: Known) -> Tensor:
        raise NotImplementedError

    def beside(self, name: str, beliefs: Known) -> list[Message]:
        """What it says about a block other than through the entries."""
        return []

    def is_conjugate_to(self, parent: str) -> bool:
        return False

    def message_to(self, parent: str, moments: Moments, beliefs: Known) -> Natural | None:
        return None

    def dependence_on(self, parent: str, moments: Moments, beliefs: Known) -> Dependence:
        raise NotImplementedError

    def once(self) -> Self:
        """This factor, with the weight 1 for each entry that has any."""
        return replace(self, weight=self.weight.sign())

    def reads(self, name: str) -> bool:
        """Whether a latent is in one of the site's other predictors."""
        return False

    def with_predictors(self, change: Callable[[LinearPredictor], LinearPredictor]) -> Self:
        """This factor, with each of the site's other predictors changed."""
        return self


class Seen(NamedTuple):
    """A likelihood, once its predictor's moments are known, as a child of its parameters."""

    likelihood: LikelihoodFactor
    moments: Moments

    def message_to(self, parent: str, beliefs: Known) -> Natural | None:
        return self.likelihood.message_to(parent, self.moments, beliefs)

    def dependence_on(self, parent: str, beliefs: Known) -> Dependence:
        return self.likelihood.dependence_on(parent, self.moments, beliefs)


@dataclass(frozen=True, eq=False)
class Link:
    """One predictor of an observed site, with the site's likelihood as a function of it."""

    name: str
    linear: LinearPredictor
    likelihood: LikelihoodFactor
    is_first: bool = True  # among the predictors of its likelihood
    constant: Tensor | float = 0.0  # what the site's log density adds to the likelihood's, for each entry
    is_yes_no: bool = False
    is_count: bool = False  # its values are whole numbers with no upper limit
    is_whole: bool = True  # its likelihood is that of the site's own values, and not one piece of it

    @property
    def site(self) -> str:
        return self.name.partition("\0")[0]
