"""A state-space Gaussian process, given Gaussian evidence."""

from functools import cached_property
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor

from pyrotensor.distributions.chain import KernelChain, Origin
from pyrotensor.ops.gaussian import Message, matvec
from pyrotensor.ops.statespace import kalman, kernels
from pyrotensor.ops.statespace.knots import Knots, merged


class SmoothedChain(dist.TorchDistribution):
    """`prior` times a Gaussian site on each knot's values, normalised. It is a Markov chain too."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    has_rsample = True

    def __init__(self, prior: KernelChain, sites: Message) -> None:
        self.prior, self.sites = prior, sites
        super().__init__(torch.Size(), prior.event_shape)

    @property
    def support(self) -> Any:
        return self.prior.support

    @property
    def times(self) -> Tensor:
        return self.prior.knots.times

    @cached_property
    def steps(self) -> kalman.Steps:
        return self.prior.steps(self.sites)

    @cached_property
    def filtered(self) -> kalman.Filtered:
        return kalman.kalman_filter(self.steps)

    @cached_property
    def smoothed(self) -> kalman.Smoothed:
        return kalman.rts_smoother(self.steps, self.filtered)

    @cached_property
    def log_evidence(self) -> Tensor:
        """The log of the sites' integral under the prior."""
        return kalman.log_evidence(self.steps, self.filtered)[0]

    @property
    def mean(self) -> Tensor:
        return self.smoothed.mean[:, : self.prior.d].clone().reshape(self.event_shape)

    @property
    def covariance_matrix(self) -> Tensor:
        """That of each knot's flattened block."""
        return self.smoothed.covariance

    @property
    def variance(self) -> Tensor:
        return self.covariance_matrix.diagonal(dim1=1, dim2=2).reshape(self.event_shape)

    @property
    def ends(self) -> Origin:
        return Origin.at_ends(self.prior.knots, self.filtered)

    def slope(self) -> Tensor:
        """The log evidence's derivatives by the logs of all that is `learnable`, one number after another."""
        with torch.enable_grad():
            logs = [part.log().detach().requires_grad_() for part in self.prior.learnable]
            transition, noise = self.prior.given([part.exp() for part in logs]).transitions()
        if "steps" not in vars(self) and not any(part.requires_grad for part in self.prior.learnable):
            self.steps = self.prior.steps(self.sites, (transition.detach(), noise.detach()))
        slopes = kalman.evidence_slopes(self.steps, self.filtered, self.smoothed)
        with torch.enable_grad():
            total = (transition * slopes[0] + noise * slopes[1]).sum()
        return torch.cat([part.flatten() for part in torch.autograd.grad(total, logs)])

    def summands(self) -> Tensor:
        """The mean of each summand of the kernel, (knots, summands, *block)."""
        states = self.smoothed.mean.reshape(len(self.times), -1, self.prior.d)
        means = kernels.summands(self.prior.form).to(states) @ states
        return means.reshape(len(states), -1, *self.prior.block)

    def reaching(self, knots: Knots) -> tuple["SmoothedChain", Tensor]:
        """The trajectories of `knots`, held at those knots too, and where they are among all."""
        kept = self.prior.knots.shares_trajectory(knots)
        both, (old, new) = merged(self.prior.knots[kept], knots)
        return SmoothedChain(self.prior.on(both), self.sites.take(kept).placed(old, len(both))), new

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """A draw from the prior, moved by smoothing what the sites and their own noise say against it."""
        count, precision = torch.Size(sample_shape).numel(), self.sites.precision
        if self.prior.origin is None:
            draws = self.prior.rsample((count,)).reshape(count, -1, self.prior.d).permute(1, 2, 0)
        else:
            draws = kalman.deviations(self.steps, count)
        against = self.sites.root() @ torch.randn_like(draws) - precision @ draws
        shifts = torch.cat([torch.zeros_like(draws[..., :1]), against], -1)
        # The first column is the sites' own, which spares `log_prob` a filter.
        steps = self.steps._replace(
            shift=self.steps.shift + shifts, offset=self.steps.offset.expand(-1, -1, count + 1)
        )
        filtered = kalman.kalman_filter(steps)
        self.log_evidence = kalman.log_evidence(steps, filtered)[0]
        moves = kalman.rts_smoother(steps, filtered).mean[:, : self.prior.d, 1:]
        return (draws + moves).permute(2, 0, 1).reshape(self.shape(sample_shape))

    def log_sites(self, value: Tensor) -> Tensor:
        flat = value.reshape(*value.shape[: -self.event_dim], *self.sites.shift.shape)
        return (flat * (self.sites.shift - matvec(self.sites.precision, flat) / 2)).sum((-1, -2))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.prior.log_prob(value) + self.log_sites(value) - self.log_evidence
