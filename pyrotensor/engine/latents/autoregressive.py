"""Rows that follow earlier ones. Their means are solved together, and each has its own covariance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief, RealBlocks
from pyrotensor.engine.latents.precision import PrecisionBelief
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import reshaped_site
from pyrotensor.ops.autoregression import Steps, continued, lagged
from pyrotensor.ops.gaussian import Message, block_diagonal, matvec
from pyrotensor.ops.metropolis import draw_rows
from pyrotensor.ops.random import Random
from pyrotensor.ops.slices import Entries

FIRST_STEPS, FURTHER_STEPS = 500, 20  # of conjugate gradients: from nothing, and from the sweep before
TANGENTS = 6  # steps of Gauss and Newton, at most, where tanh makes the prior curved


@dataclass(frozen=True, eq=False)
class Forecast(GaussianBelief):
    """Later rows. Row j is its mean plus the sum over k of `responses[k]` times the noise of row j - k."""

    responses: Tensor

    def from_noise(self, noise: Tensor) -> Tensor:
        if noise.shape[-2] == 1:  # each row on its own
            return super().from_noise(noise)
        count = len(self.mean)
        moves = (
            torch.nn.functional.pad(noise[..., : count - k, :], (0, 0, k, 0)) @ self.responses[k].T
            for k in range(count)
        )
        return sum(moves, self.mean)


class AutoregressiveRows(RealBlocks):
    """Its parents are the `matrix`, the `offset` and the `precision` of the steps. tanh is linearised."""

    is_tied = True

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        fn = site.base
        self.lags, self.squashed = fn.lags, fn.squashed
        parents = fn.matrix, fn.offset, fn.precision
        self.matrix, self.offset, self.precision = (cast(str, reshaped_site(part)) for part in parents)
        self.lacks = {"conditional": "tanh leaves its rows no Gaussian conditional"} if fn.squashed else {}

    def later_prior(self, beliefs: Known, first: int) -> Belief:
        """New labels come in no order, but later times are forecast."""
        if not self.site.base.in_time:
            return super().later_prior(beliefs, first)
        known, matrix, offset = (beliefs[name] for name in (self.name, self.matrix, self.offset))
        means, responses = continued(known.mean, matrix.mean, offset.mean, self.lags, self.rows - first)
        last = GaussianBelief.like(known.take(slice(first - 1, first)), 1).covariance
        steps = responses[:-1] * beliefs[self.precision].mean.rsqrt()
        return Forecast(means, (steps @ steps.mT).cumsum(0) + responses[1:] @ last @ responses[1:].mT, steps)

    def message(self, beliefs: Known) -> Message:
        rows = self._present(beliefs)
        return self._steps(rows, beliefs).given_the_others(rows)

    def combine(self, evidence: Message | None, beliefs: Known) -> GaussianBelief:
        if evidence is None:
            return self.prior(beliefs)
        rows = self._present(beliefs)
        most = FURTHER_STEPS if rows.any() else FIRST_STEPS
        for _ in range(TANGENTS if self.squashed else 1):
            before, (rows, covariance) = rows, self._steps(rows, beliefs).solve(evidence, rows, most)
            if ((rows - before).square() < 0.01 * covariance.diagonal(dim1=1, dim2=2)).all():
                break
        return GaussianBelief(rows, covariance)

    def draw_given(
        self, evidence: Message | None, entries: Sequence[Entries], beliefs: Known, random: Random
    ) -> Belief:
        """Each row given the others, in a few classes that each move at once."""
        rows = first = self._present(beliefs)
        steps = self._steps(rows, beliefs)
        for chosen in steps.classes():
            prior = steps.given_the_others(rows)
            drawn = draw_rows(first, prior if evidence is None else prior + evidence, entries, random)
            rows = torch.where(chosen[:, None], drawn, rows)
        return beliefs[self.name].drawn(rows)

    def is_conjugate_to(self, parent: str) -> bool:
        return True

    def message_to(self, parent: str, beliefs: Known) -> Any:
        rows = self._present(beliefs)
        steps, count = self._steps(rows, beliefs), max(self.rows - max(self.lags), 0)
        if parent == self.precision:
            return rows.new_tensor(count * self.d / 2), self._squares(steps, beliefs) / 2
        residuals, precision = steps.residuals(rows), steps.precision
        if parent == self.offset:
            total = residuals.sum(0) + count * beliefs[parent].mean
            return Message(count * precision.expand(self.d, 1, 1), precision * total[:, None])
        past, weights = lagged(rows, self.lags), steps.slopes.square()
        spreads = lagged(self.belief(beliefs).covariance.flatten(1), self.lags)
        seen = (weights.T[:, None] * past.T) @ past
        unsure = block_diagonal((weights.T @ spreads).view(self.d, -1, self.d, self.d))
        shift = (steps.slopes * residuals).T @ past + matvec(seen, steps.matrix)
        return Message(precision * (seen + unsure), precision * shift)

    def divergence(self, beliefs: Known) -> Tensor:
        belief, precision = self.belief(beliefs), beliefs[self.precision]
        steps = self._steps(belief.mean, beliefs)
        first = (belief.mean.square() + belief.variance)[: steps.first].sum()
        logs = (self.rows - steps.first) * self.d * cast(PrecisionBelief, precision).geometric_mean.log()
        energy = first + precision.mean * self._squares(steps, beliefs) - logs
        return (energy + belief.mean.numel() * math.log(math.tau)) / 2 - belief.entropy()

    def _present(self, beliefs: Known) -> Tensor:
        """The rows' means, or zeros if they have no belief at hand."""
        belief = beliefs.get(self.name)
        known = belief is not None and belief.mean.shape == self.shape
        return belief.mean if belief and known else beliefs[self.offset].mean.new_zeros(self.shape)

    def _steps(self, rows: Tensor, beliefs: Known) -> Steps:
        """The prior, averaged over its parents, with tanh as its tangent at `rows`."""
        matrix = GaussianBelief.like(beliefs[self.matrix], 1)
        product = lagged(rows, self.lags) @ matrix.mean.T
        value = product.tanh() if self.squashed else product
        slopes = 1 - value.square() if self.squashed else torch.ones_like(product)
        offsets = value - slopes * product + beliefs[self.offset].mean
        spread = torch.tensordot(slopes.square().sum(0) / max(len(slopes), 1), matrix.covariance, 1)
        return Steps(self.rows, self.lags, matrix.mean, slopes, offsets, beliefs[self.precision].mean, spread)

    def _squares(self, steps: Steps, beliefs: Known) -> Tensor:
        """The expected sum of the steps' squared residuals."""
        belief = self.belief(beliefs)
        past = lagged(belief.mean, self.lags)
        spread = (steps.diagonal * belief.covariance).sum() - belief.variance[: steps.first].sum()
        parents = ((past @ steps.spread) * past).sum() + len(past) * beliefs[self.offset].variance.sum()
        return steps.residuals(belief.mean).square().sum() + spread / steps.precision + parents
