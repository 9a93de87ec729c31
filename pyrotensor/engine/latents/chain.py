"""A chain in time: a Gaussian process whose evidence on each knot is one site of a Kalman smoother."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from torch import Tensor

from pyrotensor.distributions.chain import KernelChain, Origin
from pyrotensor.distributions.smoothed_chain import SmoothedChain
from pyrotensor.engine.latents.base import Blocks, Coordinates, Parameter, Role
from pyrotensor.engine.latents.belief import Belief, Known, typical_values
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief, guide_root
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import Site
from pyrotensor.engine.tracing.record import replay, reshaped_site
from pyrotensor.errors import unsupported
from pyrotensor.ops.gaussian import Message, invert, matvec
from pyrotensor.ops.random import Random
from pyrotensor.ops.slices import Entries, draw_tied_rows
from pyrotensor.ops.statespace import kalman
from pyrotensor.ops.statespace.kernels import state_size
from pyrotensor.ops.statespace.knots import Knots, merged
from pyrotensor.ops.statespace.scan import affine, scan

HELD = 2**20  # numbers in the states' covariances, at the new knots that are smoothed together


@dataclass(frozen=True, eq=False)
class ChainBelief(GaussianBelief):
    """The blocks at the knots of a `SmoothedChain`, and all that defines it.

    `kernel` is a lone Matern's nu, and then the parameters. Any other kernel has its `form` in JSON, and a 0
    for nu. `slope` and `log_evidence` are the chain's. Four fields are its `Origin`'s, if any.
    Its tables of `scales`, if any, follow each other, and have so many rows as `scale_rows` says.
    """

    family, over_time = "chain", True

    labels: Tensor
    times: Tensor
    site_precision: Tensor
    site_shift: Tensor
    kernel: Tensor
    slope: Tensor
    log_evidence: Tensor
    form: str = ""
    origin_labels: Tensor | None = None
    origin_times: Tensor | None = None
    origin_mean: Tensor | None = None
    origin_covariance: Tensor | None = None
    scales: Tensor | None = None
    scale_rows: Tensor | None = None

    @staticmethod
    def of(chain: SmoothedChain) -> "ChainBelief":
        prior, sites = chain.prior, chain.sites
        parts = prior.knots.labels, prior.knots.times, sites.precision, sites.shift, _kernel(prior)
        figures = chain.slope(), chain.log_evidence, _form(prior)
        belief = ChainBelief(chain.mean, chain.covariance_matrix, *parts, *figures, **_scales(prior))
        return belief._from(prior.origin)

    @staticmethod
    def before_data(prior: KernelChain) -> "ChainBelief":
        variance, kernel = prior.variance.reshape(len(prior.knots), -1), _kernel(prior)
        covariance = variance.diag_embed()
        parts = prior.knots.labels, prior.knots.times, 0 * covariance, 0 * variance, kernel
        figures = kernel.new_zeros(sum(map(torch.numel, prior.learnable))), 0 * kernel[0], _form(prior)
        return ChainBelief(prior.mean, covariance, *parts, *figures, **_scales(prior))

    @property
    def knots(self) -> Knots:
        return Knots(self.labels, self.times)

    def sites(self) -> Message:
        return Message(self.site_precision, self.site_shift)

    def distribution(self, dtype: torch.dtype = torch.float64) -> SmoothedChain:
        """It stays in float64, which the filter needs."""
        form = json.loads(self.form) if self.form else ("matern", float(self.kernel[0]))
        parts: Any = self.origin_labels, self.origin_times, self.origin_mean, self.origin_covariance
        origin = None if parts[0] is None else Origin(Knots(*parts[:2]), *parts[2:])
        scales = () if self.scale_rows is None else cast(Tensor, self.scales).split(self.scale_rows.tolist())
        parameters = self.kernel[1:].unbind()
        prior = KernelChain(self.knots, self.mean.shape[1:], form, parameters, origin=origin, scales=scales)
        return SmoothedChain(prior, self.sites())

    def from_its_ends(self) -> "ChainBelief":
        """The same at later times, with no knot but each trajectory's last, and no site."""
        last = self._at(self.knots.is_last)
        blank = replace(last, site_precision=0 * last.site_precision, site_shift=0 * last.site_shift)
        return blank._from(self.distribution().ends)

    def until(self, time: float) -> "ChainBelief":
        """As it would be without the sites of later times."""
        kept = (self.times <= time).to(self.mean)
        sites = Message(self.site_precision * kept[:, None, None], self.site_shift * kept[:, None])
        return ChainBelief.of(SmoothedChain(self.distribution().prior, sites))

    def guide_parameters(self) -> dict[str, Tensor]:
        """Its sites, as observations `loc` with a precision of full rank."""
        diagonal = self.site_precision.diagonal(dim1=1, dim2=2)
        floor = 0.01 * diagonal.mean(1, keepdim=True) + 1e-6 / self.kernel[2::2].max() ** 2
        precision = self.site_precision + floor.expand_as(diagonal).diag_embed()
        loc = matvec(invert(precision), self.site_shift + floor * self.block().mean)
        return GaussianBelief(loc, precision).guide_parameters()

    def fits(self, site: Site) -> bool:
        return isinstance(site.base, KernelChain)

    def at(self, site: Site) -> "ChainBelief":
        return self.on(site.base.knots)

    def sample_at(self, site: Site, count: int) -> Tensor:
        """At its own knots they lie around its own means, which a sampler may have found."""
        both, (old, asked) = merged(self.knots, site.base.knots)
        ends = old.new_full((len(both),), -1).scatter_reduce_(0, both.trajectory[old], old, "amax")
        are_later = bool((asked > ends[both.trajectory[asked]]).all())  # and so need no draw of the past
        chain, rows = (self.from_its_ends() if are_later else self).distribution().reaching(site.base.knots)
        draws = chain.sample((count,))[:, rows]
        if (known := torch.isin(asked, old)).any():
            draws[:, known] += self.mean[torch.searchsorted(old, asked[known])] - chain.mean[rows[known]]
        return draws

    def drawn(self, value: Tensor) -> Belief:
        return replace(self, mean=value, covariance=value.new_zeros(()).expand(self.covariance.shape))

    def draws_at(self, site: Site, draws: Tensor, joint: bool) -> Tensor:
        kept = self.knots.shares_trajectory(site.base.knots)
        both, (old, new) = merged(self.knots[kept], site.base.knots)
        prior, draws = self.distribution().prior.on(both), draws[:, kept].double()
        if len(both) == len(old):
            return draws[:, new]
        if joint:
            free = prior.sample((len(draws),))
            return (free + prior.given_values(old, draws - free[:, old])[0])[:, new]
        (means, variance), generator = prior.given_values(old, draws), torch.Generator().manual_seed(0)
        noise = torch.randn(len(draws), 1, *draws.shape[2:], generator=generator, device="cpu").to(means)
        noise = torch.stack([noise, -noise], 1).flatten(0, 1)[: len(draws)]
        return (means + variance.sqrt() * noise).index_copy_(1, old, draws)[:, new]

    def relabelled(self, prior: Belief, sources: Sequence[Tensor]) -> Belief:
        knots = cast(ChainBelief, prior).knots
        labels = knots.labels.clone()
        for k, source in enumerate(sources[: labels.shape[1]]):
            labels[:, k] = source[labels[:, k]]
        return replace(self.on(Knots(labels, knots.times)), labels=knots.labels)

    def on(self, knots: Knots) -> "ChainBelief":
        """The blocks, and the sites, at other knots. It is for reading: no chain goes on from it."""
        both, (old, rows) = merged(self.knots, knots)
        source = old.new_full((len(both),), -1).index_copy_(0, old, torch.arange(len(old)).to(old))
        there, new = self._at(source[rows]), (source < 0).nonzero()[:, 0]
        if not len(new):
            return there
        chain, means, covariances = self.distribution(), [], []
        state = state_size(chain.prior.form) * chain.prior.d
        # Each piece passes over its trajectories' past, which should not cost more than the piece does.
        for piece in new.split(max(HELD // state**2, int(self.knots.trajectory.bincount().max()))):
            reaching, positions = chain.reaching(both[piece])
            means.append(reaching.mean[positions])
            covariances.append(reaching.covariance_matrix[positions])
        is_new = source[rows] < 0
        found = torch.searchsorted(new, rows[is_new])
        there.mean[is_new], there.covariance[is_new] = torch.cat(means)[found], torch.cat(covariances)[found]
        there.site_precision[is_new] = there.site_shift[is_new] = 0.0
        return replace(there, labels=knots.labels, times=knots.times)

    def _at(self, rows: Tensor) -> "ChainBelief":
        by_knot = "mean", "covariance", "labels", "times", "site_precision", "site_shift"
        return replace(self, **{name: getattr(self, name)[rows] for name in by_knot})._from(None)

    def _from(self, origin: Origin | None) -> "ChainBelief":
        labels, times = (origin.knots.labels, origin.knots.times) if origin else (None, None)
        mean, covariance = origin[1:] if origin else (None, None)
        return replace(
            self, origin_labels=labels, origin_times=times, origin_mean=mean, origin_covariance=covariance
        )


def _kernel(prior: KernelChain) -> Tensor:
    nu = prior.form[1] if prior.form[0] == "matern" else 0.0
    return torch.stack([prior.knots.times.new_tensor(nu), *prior.parameters])


def _scales(prior: KernelChain) -> dict[str, Any]:
    rows = prior.knots.labels.new_tensor(list(map(len, prior.scales)))
    return {"scales": torch.cat([*prior.scales]), "scale_rows": rows} if prior.scales else {}


def _form(prior: KernelChain) -> str:
    return "" if prior.form[0] == "matern" else json.dumps(prior.form, default=lambda array: array.tolist())


class Chain(Blocks):
    """`kernel` names the latents that are its parameters, or has None for one that is given."""

    over_time = True

    lacks: Mapping[str, str] = {"shards": "a process in time needs all its entries in one process"}

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.knots, self.of_labels = site.base.knots, site.base.of_labels
        self.kernel = list(map(reshaped_site, site.base.learnable))
        if self.parents != set(self.kernel) - {None} or site.fn.batch_shape:
            raise unsupported(site.name, "its lengthscale and std must each be one constant or one latent")

    def belief(self, beliefs: Known) -> ChainBelief:
        return cast(ChainBelief, beliefs[self.name])

    def process(self, values: Mapping[str, Tensor]) -> KernelChain:
        """The prior, with its parents at `values`."""
        return self.site.base.given(replay(self.site.base.learnable, values))

    def slope_in(self, name: str, beliefs: Known) -> Tensor:
        """The log evidence's, in the logs of a parent's numbers. It is 0 in a belief from another kernel."""
        sizes, slope = [part.numel() for part in self.site.base.learnable], self.belief(beliefs).slope
        slope = slope if len(slope) == sum(sizes) else slope.new_zeros(sum(sizes))
        return slope.split(sizes)[self.kernel.index(name)].view_as(beliefs[name].mean)

    def combine(self, evidence: Message | None, beliefs: Known) -> ChainBelief:
        process = self.process(typical_values(beliefs, self.parents))
        if evidence is None:
            return ChainBelief.before_data(process)
        return ChainBelief.of(SmoothedChain(process, evidence))

    def draw_given(
        self, evidence: Message | None, entries: Sequence[Entries], beliefs: Known, random: Random
    ) -> Belief:
        """All knots at once, by the simulation smoother (Durbin and Koopman, 2002)."""
        process = self.process(typical_values(beliefs, self.parents))
        belief = beliefs[self.name]

        def mean_and_draw(sites: Message) -> tuple[Tensor, Tensor]:
            chain = SmoothedChain(process, sites)
            with Isolated(int(2**53 * random.uniform(process.parameters[0])), self.knots.times.device):
                drawn = chain.sample().reshape(-1, self.d)
            return chain.mean.reshape(-1, self.d) if entries else drawn, drawn

        rows = belief.mean.reshape(-1, self.d)
        rows = draw_tied_rows(rows, self.knots.trajectory, evidence, entries, mean_and_draw, random)
        return belief.drawn(rows.reshape(self.shape))

    def coordinates(self, beliefs: Known) -> Coordinates:
        """The innovations of its belief. The values are too close to each other to move one at a time."""
        sites = self.belief(beliefs).at(self.site).sites()
        chain = SmoothedChain(self.process(typical_values(beliefs, self.parents)), sites)
        transitions, offsets, roots = kalman.conditioned(chain.steps)

        def function(noise: Tensor) -> tuple[Tensor, Tensor]:
            states = scan(affine, (transitions, offsets + roots @ noise))[1]
            values = states[:, : self.d].reshape(self.shape)
            return values, -chain.log_sites(values)

        return Coordinates(tuple(offsets.shape), function)

    def summary(self, draws: Tensor, beliefs: Known) -> Belief:
        """Its sites, which only serve other times, are each knot's own moments."""
        belief = GaussianBelief.of_draws(draws, self.site)
        covariance = belief.covariance.reshape(-1, self.d, self.d)
        precision = invert(covariance)
        shift = matvec(precision, belief.block().mean)
        prior = self.combine(None, beliefs)
        return replace(
            prior, mean=belief.mean, covariance=covariance, site_precision=precision, site_shift=shift
        )

    def divergence(self, beliefs: Known) -> Tensor:
        """The belief is the prior times its sites over their integral, so the prior cancels."""
        belief = self.belief(beliefs)
        mean, precision = belief.block().mean, belief.site_precision
        linear = (mean * (belief.site_shift - matvec(precision, mean) / 2)).sum()
        return linear - (precision * belief.covariance).sum() / 2 - belief.log_evidence

    def guide(self, param: Parameter, values: Mapping[str, Tensor]) -> Any:
        loc, root = param("loc"), guide_root(param)
        precision = root @ root.mT
        shapes = dict(zip(self.kernel, (part.shape for part in self.site.base.learnable), strict=True))
        points = {
            name: values[name].reshape(-1, *shapes[name])[0] for name in self.parents
        }  # particles agree
        return _ChainGuide(self.process(points), Message(precision, matvec(precision, loc)))

    def guide_start(self, beliefs: Known, role: Role) -> Belief:
        prior = self.combine(None, beliefs)
        precision = invert(prior.covariance)
        level = prior.variance.sqrt() * torch.rand_like(prior.mean[0]) * role.multiplied
        shift = matvec(precision, level.reshape(prior.site_shift.shape))
        return role.warmed or replace(prior, site_precision=precision, site_shift=shift)


class _ChainGuide(SmoothedChain):
    def belief(self, beliefs: Known) -> Belief:
        return ChainBelief.of(self).map(Tensor.detach)
