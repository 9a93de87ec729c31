"""Rows under a spike-and-slab prior, in which each number may be exactly 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from pyro.distributions import constraints
from torch import Tensor

from pyrotensor.distributions import SpikeAndSlab
from pyrotensor.distributions.rebuilding import rows_of, tensors_of, with_tensors
from pyrotensor.engine.latents.base import Natural, Parameter, Role, detached
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.prior_sites import WIDEST, SiteBlocks, Tilted
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import unbroadcast
from pyrotensor.errors import unsupported
from pyrotensor.ops.gaussian import Message
from pyrotensor.ops.metropolis import metropolis, near_entries
from pyrotensor.ops.random import Random
from pyrotensor.ops.sites import dot
from pyrotensor.ops.slices import Entries


@dataclass(frozen=True, eq=False)
class SparseBelief(GaussianBelief):
    """Each number has a `probability` of not being 0, and a site that stands for its prior."""

    family = "sparse"

    probability: Tensor
    site_precision: Tensor
    site_shift: Tensor

    def distribution(self, dtype: torch.dtype = torch.float64) -> Any:
        gaussian = super().distribution(dtype)
        gaussian.probability = self.probability.to(dtype, copy=True)
        return gaussian

    def guide_parameters(self) -> dict[str, Tensor]:
        probability = self.probability.clamp(0.01, 0.99)  # from where a gradient can still move it
        loc = self.mean / self.probability.clamp(min=0.01)
        variance = (self.variance / probability - (1 - probability) * loc**2).maximum(self.variance / 10)
        return {"logits": probability.logit(), "loc": loc, "std": variance.sqrt()}


class SparseBlocks(SiteBlocks):
    """The distribution's method `tilted` gives its product with a cavity in closed form."""

    believes = SparseBelief
    selects, turns = True, False
    lacks: Mapping[str, str] = {"gradient": "its prior has a point mass"}

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        if site.parents:
            raise unsupported(site.name, f"its {type(site.base).__name__} prior depends on another latent")
        self.fn = with_tensors(site.base, (unbroadcast(tensor).double() for tensor in site.tensors))

    def prior(self, beliefs: Known) -> SparseBelief:
        nothing = self.fn.mean.new_zeros(())
        _, mean, variance, probability = (x.expand(self.shape) for x in self.fn.tilted(nothing, nothing))
        covariance = GaussianBelief.independent(mean, variance, self.block_dims).covariance
        return SparseBelief(mean, covariance, probability, 1 / variance, mean / variance)

    def prior_variance(self, beliefs: Known) -> Tensor:
        return self.fn.variance

    def tilt(self, cavity: Natural, gaussian: GaussianBelief, sites: Natural, beliefs: Known) -> Tilted:
        log_integral, mean, variance, on = self.fn.tilted(*cavity)
        return log_integral, mean, variance, SparseBelief(gaussian.mean, gaussian.covariance, on, *sites)

    def matching(self, belief: Belief, beliefs: Known) -> SparseBelief:
        """Every number of another family is on, or the factors would collapse."""
        if isinstance(belief, SparseBelief):
            return belief
        gaussian = GaussianBelief.like(belief, self.block_dims)
        prior, on = self.prior(beliefs), torch.full_like(gaussian.mean, 0.99)
        return replace(prior, mean=gaussian.mean, covariance=gaussian.covariance, probability=on)

    def draw_given(
        self, evidence: Message | None, entries: Sequence[Entries], beliefs: Known, random: Random
    ) -> Belief:
        """Each number in turn, given the others. With `entries`, that is a proposal."""
        rows = beliefs[self.name].mean.reshape(-1, self.d)
        evidence = evidence or self._as_message(torch.zeros_like(rows), torch.zeros_like(rows))
        columns = range(self.d)[:: 1 if random.uniform(rows[0, 0]) < 0.5 else -1]

        def propose(gaussian: Message, start: Tensor, end: Tensor | None = None) -> tuple[Tensor, Tensor]:
            return self._scan(gaussian, start, end, columns if end is None else columns[::-1], random)

        def near(at: Tensor) -> tuple[Tensor, Message]:
            height, gaussian = near_entries(rows, evidence, entries)(at)
            return height + self.fn.log_prob(at.reshape(self.shape)).reshape(at.shape).sum(1), gaussian

        drawn = metropolis(rows, near, propose, random) if entries else propose(evidence, rows)[0]
        return beliefs[self.name].drawn(drawn.reshape(self.shape))

    def summary(self, draws: Tensor, beliefs: Known) -> Belief:
        gaussian = GaussianBelief.of_draws(draws, self.site)
        belief = self.matching(gaussian, beliefs)
        return replace(belief, probability=(draws != 0).to(draws).mean(0))

    def _scan(
        self, gaussian: Message, start: Tensor, end: Tensor | None, columns: range, random: Random
    ) -> tuple[Tensor, Tensor]:
        """The rows after one pass, which leads to `end` if that is given, and its log probability."""
        rows, log_prob = start.clone(), torch.zeros_like(start[:, 0])
        tensors = [tensor.expand(self.shape).reshape(start.shape) for tensor in tensors_of(self.fn)]
        for k in columns:
            fn = with_tensors(self.fn, (tensor[:, k] for tensor in tensors))
            precision = gaussian.precision[:, k, k]
            shift = gaussian.shift[:, k] - dot(gaussian.precision[:, k], rows) + precision * rows[:, k]
            log_evidence, mean, variance, on = fn.tilted(precision, shift)
            if end is None:
                std = (variance / on - (1 - on) * (mean / on) ** 2).clamp(min=0).sqrt()
                slab = mean / on + std * random.normal(on)
                rows[:, k] = torch.where(random.uniform(on) < on, slab, 0.0)
            else:
                rows[:, k] = end[:, k]
            w = rows[:, k]
            log_prob += fn.log_prob(w) + w * (shift - precision * w / 2) - log_evidence
        return rows, log_prob

    def take(self, rows: Tensor) -> Self:
        taken = super().take(rows)
        taken.fn = rows_of(self.fn, rows, self.shape)
        return taken

    def guide(self, param: Parameter, values: Mapping[str, Tensor]) -> Any:
        return _SparseGuide(self, param("logits"), param("loc"), param("std", constraints.positive))

    def guide_start(self, beliefs: Known, role: Role) -> Belief:
        return self.matching(self.prior(beliefs).narrowed(role), beliefs)


class _SparseGuide(SpikeAndSlab):
    """Each number has its own selector and slab."""

    def __init__(self, latent: SparseBlocks, logits: Tensor, loc: Tensor, std: Tensor) -> None:
        super().__init__(std=std, loc=loc, logits=logits)
        self.latent = latent

    def belief(self, beliefs: Known) -> Belief:
        """Its sites are the moments without the evidence, which is the slab divided by its prior."""
        prior, mean, variance = self.latent.fn, detached(self.mean), detached(self.variance).clamp(min=1e-12)
        precision = detached(self.std**-2 - prior.std**-2).clamp(min=0)
        shift = detached(self.loc / self.std**2 - prior.loc / prior.std**2)
        site = (1 / variance - precision).maximum(prior.std**-2 / WIDEST)
        covariance = GaussianBelief.independent(mean, variance, self.latent.block_dims).covariance
        site_shift = mean * (site + precision) - shift
        return SparseBelief(mean, covariance, detached(self.probability), site, site_shift)
