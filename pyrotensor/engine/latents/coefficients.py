"""The coefficients B of a regression on features, where another latent's prior is moved by X B.

Updated in turn with those rows, B would creep: a row with few entries follows its prior, and so only repeats
what B says already. So B moves just before them, with them integrated out. A row whose prior has the
precision S, and whose belief has the covariance V, is then heard with the precision S - S V S.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyrotensor.engine.latents.base import Blocks, Child
from pyrotensor.engine.latents.belief import Belief, Known, typical_values
from pyrotensor.engine.latents.gaussian import GaussianBlocks
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.ops.design import Regression
from pyrotensor.ops.gaussian import Message, cholesky, invert, matvec
from pyrotensor.ops.random import Random
from pyrotensor.ops.slices import elliptical_step

NEAR, EXACT = (1e-3, 25), (1e-8, 500)  # a solve's tolerance in squared standard deviations, and its steps


class Coefficients(GaussianBlocks):
    """A row for each feature. The means are found together, and each covariance is given the other rows."""

    def regress(self, rows: Blocks, evidence: Message | None, beliefs: Known) -> dict[str, Belief]:
        regression, slope = self._heard(rows, evidence, beliefs)
        step = regression.solve(slope, *NEAR)
        belief = GaussianBelief(beliefs[self.name].mean + step, regression.covariance)
        if rows.name not in beliefs:
            return {self.name: belief}
        return {self.name: belief, rows.name: rows.moved(beliefs[rows.name], regression.design.times(step))}

    def draw_regression(
        self, rows: Blocks, evidence: Message | None, beliefs: Known, random: Random
    ) -> dict[str, Belief]:
        """With no `evidence`, it is given the rows' present values."""
        now, collapsed = beliefs[self.name], rows.is_gaussian and evidence is not None
        regression, slope = self._heard(rows, evidence if collapsed else None, beliefs, given=not collapsed)
        weights, prior = regression.weights, regression.prior
        root = cholesky(weights + 1e-10 * rows.message(beliefs).precision)
        noise = regression.design.times(matvec(root, random.normal(root[..., 0])), transposed=True)
        noise = noise + matvec(cholesky(prior), random.normal(slope))
        if rows.is_gaussian:
            return {self.name: now.drawn(now.mean + regression.solve(slope + noise, *EXACT))}
        centre, step = (regression.solve(each, *EXACT) for each in (slope, noise))
        return {self.name: self._sliced(rows, now.mean + centre, step, beliefs, random)}

    def update(self, beliefs: Known, children: Sequence[Child]) -> Belief:
        return beliefs[self.name]

    def draw(self, beliefs: Known, children: Sequence[Child], random: Random) -> Belief:
        return beliefs[self.name]

    def message_to(self, parent: str, beliefs: Known) -> Any:
        """A precision that all share goes straight to MacKay's (1992) estimate, which it would creep to."""
        belief = self.belief(beliefs)
        message = super().message_to(parent, beliefs)
        if message is None or beliefs[parent].mean.numel() > 1 or not belief.variance.any():
            return message
        shape, precision = message[0], self.precision.mean(beliefs)[..., 0, 0]
        determined = (1 - precision * belief.variance).clamp(min=0).sum()
        squares = (precision * belief.mean**2).sum() / beliefs[parent].mean
        return (shape, shape * squares / determined) if determined > 1e-9 else message

    def _heard(
        self, rows: Blocks, evidence: Message | None, beliefs: Known, given: bool = False
    ) -> tuple[Regression, Tensor]:
        """The log posterior's curvature, and its slope at the present means."""
        prior, shrinkage = rows.message(beliefs), self.message(beliefs)
        if given:
            mean, weights = beliefs[rows.name].mean.reshape(prior.shift.shape), prior.precision
        else:
            curvature = prior.precision
            mean, covariance = (prior if evidence is None else prior + evidence).moments()
            if not rows.is_gaussian and evidence is not None:
                covariance = invert((curvature := rows.curvature(beliefs)) + evidence.precision)
            weights = curvature - curvature @ covariance @ curvature
        slope = rows.design.times(matvec(prior.precision, mean) - prior.shift, transposed=True)
        slope = slope + shrinkage.shift - matvec(shrinkage.precision, beliefs[self.name].mean)
        return Regression(rows.design, weights, shrinkage.precision), slope

    def _sliced(self, rows: Blocks, centre: Tensor, step: Tensor, beliefs: Known, random: Random) -> Belief:
        """Along an ellipse of the Gaussian that stands for the rows' prior, of which `step` is a draw."""
        now, values = beliefs[self.name], beliefs[rows.name].mean
        here = now.mean - centre

        def log_remainder(angle: Tensor) -> Tensor:
            known = {**beliefs, self.name: now.drawn(centre + angle.cos() * here + angle.sin() * step)}
            prior = rows.message(known)
            deviation = values.reshape(prior.shift.shape) - prior.moments()[0]
            squares = (deviation * matvec(prior.precision, deviation)).sum()
            log_prior = rows.site.at(typical_values(known, rows.parents)).log_prob(values).sum()
            return (log_prior + squares / 2).view_as(angle)

        together = centre.new_zeros(len(centre), dtype=torch.long)
        return now.drawn(elliptical_step(centre, (here, step), together, log_remainder, random, 1))


class RegressedBlocks(GaussianBlocks):
    """Gaussian rows whose prior's mean is moved by X B. Each row's belief is the one at B's mean."""

    def prior(self, beliefs: Known) -> GaussianBelief:
        """A new label is as unsure as B is, and as its own features are."""
        belief, mean = self.combine(None, beliefs), beliefs[self.regressor].mean
        more = (self._spread(beliefs) + self.design.unknown(mean)).reshape(belief.covariance.shape)
        return GaussianBelief(belief.mean, belief.covariance + more)

    def later_prior(self, beliefs: Known, first: int) -> Belief:
        return self.take(torch.arange(first, self.shape[0], device=self.site.value.device)).prior(beliefs)

    def divergence(self, beliefs: Known) -> Tensor:
        """With what B's variance costs here and in the likelihood, where the rows move with it."""
        precision, share = self._learned(beliefs)
        cost = ((precision @ share) * self._spread(beliefs)).sum() / 2
        plain = GaussianBlocks._statistics(self, beliefs)
        entropy = self.belief(beliefs).entropy()
        return cost - self.precision.expected_log_density(beliefs, *plain) - entropy

    def _explained(self, beliefs: Known) -> Tensor:
        return self.design.times(beliefs[self.regressor].mean).reshape(*self.events, self.e)

    def _statistics(self, beliefs: Known) -> tuple[Tensor, Tensor]:
        """Or many features would seem to leave the rows no scatter."""
        count, scatter = super()._statistics(beliefs)
        if not beliefs[self.regressor].variance.any():
            return count, scatter
        share = self._learned(beliefs)[1]
        more = self._by_events(share @ self._spread(beliefs) @ share.mT)
        return count, scatter + more.reshape(*self.events, self.e, self.e).sum_to_size(scatter.shape)

    def _spread(self, beliefs: Known) -> Tensor:
        """The covariance of each row of X B."""
        belief = GaussianBelief.like(beliefs[self.regressor], 1)
        return self.design.squares_times(belief.covariance)

    def _learned(self, beliefs: Known) -> tuple[Tensor, Tensor]:
        """S, and I - V S: the share of each row that comes from its entries."""
        precision, covariance = self.message(beliefs).precision, self.belief(beliefs).covariance
        return precision, torch.eye(self.d).to(precision) - covariance.reshape(-1, self.d, self.d) @ precision
