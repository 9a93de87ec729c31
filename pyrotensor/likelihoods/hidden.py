"""The distribution of a new value that is a function of a hidden one, which is a mixture of Gaussians."""

import math
from functools import cached_property

import torch
from torch import Tensor

from pyrotensor.distributions.warped import Warp
from pyrotensor.likelihoods.predictive import Predictive
from pyrotensor.ops import cumulative
from pyrotensor.ops.cumulative import EVERY, Cumulative, Normals, Point, Rows
from pyrotensor.ops.intervals import FAR, NARROW, log_between
from pyrotensor.ops.quadrature import gauss_hermite

RARE = 1e-3  # a value that was thought impossible is scored as this share of the nearest that is not
NODES = 9  # of an uncertain predictor, for the variance of the mean


class Hidden(Predictive):
    """The `warp` of z = f + noise. Under each of some equally likely draws, f ~ N(`loc`, `doubt`).

    `loc`, `doubt` and the `noise` broadcast to (draws, rows). The last two are variances.
    """

    def __init__(self, warp: Warp, loc: Tensor, doubt: Tensor, noise: Tensor) -> None:
        self.warp, self.support, self.atoms = warp, warp.support, warp.atoms
        self.loc, self.doubt, self.noise = torch.atleast_2d(loc), doubt, noise
        self.scale = torch.atleast_2d((doubt + noise).sqrt())
        means, variances = warp.moments(self.loc, self.scale)
        self.mean = means.mean(0).clamp(self.support.lower_bound, self.support.upper_bound)
        self.between = (means - self.mean).square_().mean(0)
        self.variance = self.between + variances.mean(0)

    @cached_property
    def mean_variance(self) -> Tensor:  # type: ignore[override]
        if not self.doubt.any():
            return self.between
        nodes, weights = gauss_hermite(NODES, self.loc.dtype, self.loc.device)
        means = self.warp.moments(self.loc + self.doubt.sqrt() * nodes[:, None], self.noise.sqrt())[0]
        return (weights @ (means - weights @ means).square()).minimum(self.variance)

    def quantile(self, probability: float) -> Tensor:
        z = float(torch.special.ndtri(self.loc.new_tensor(probability)))
        each = self.loc + z * self.scale
        if len(each) == 1:
            hidden = each[0]
        else:
            centre = self.loc.mean(0)
            std = ((self.loc - centre).square() + self.scale.square()).mean(0).sqrt()
            ends = each.amin(0), each.amax(0)
            hidden = cumulative.quantile(self._normals, probability, centre + z * std, std, *ends)
        found = self.warp.value(hidden)
        for rows, levels, through in self._unordered:
            found[rows] = levels[(through[:-1] < probability).sum(0)]
        return found

    def log_prob(self, value: Tensor) -> Tensor:
        nearest, z, low, high, log_slope = self.warp.hidden(value)
        mass = log_between((low - self.loc) / self.scale, (high - self.loc) / self.scale)
        density = log_slope - (((z - self.loc) / self.scale) ** 2 + (math.tau * self.scale**2).log()) / 2
        each = density.where(high - low < NARROW, mass)
        return each.logsumexp(0) - math.log(len(each)) + math.log(RARE) * (nearest != value).to(value)

    def has_mass(self, value: Tensor) -> Tensor:
        _, _, low, high, _ = self.warp.hidden(value)
        return self.support.whole | (low < high)

    def ranks(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return self.cumulative.ranks(value)

    @property
    def cumulative(self) -> Cumulative:
        return _OfHidden(self)

    @cached_property
    def _normals(self) -> Normals:
        return Normals(self.loc.mT, self.scale.mT, self.loc.new_full((1, 1), 1 / len(self.loc)))

    @cached_property
    def _unordered(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each kind whose values do not rise with z: its rows, its values, and their cdf at each row."""
        found, warp = [], self.warp
        for kind, rows in ((kind, rows) for kind, rows in warp.groups if not kind.rises):
            levels = self.loc.new_tensor(list(kind.listed))
            edges = torch.stack(kind.interval(levels))[..., None] - warp.offset[rows]
            edges = (edges / warp.unit[rows]).clamp(-FAR, FAR)
            low, high = (torch.stack([self._normals.at(z, rows).through for z in each]) for each in edges)
            found.append((rows, levels, (high - low).cumsum(0)))
        return found


class _OfHidden(Cumulative):
    def __init__(self, of: Hidden) -> None:
        self.of, self.atoms, self.is_whole = of, of.atoms, of.support.whole

    def at(self, value: Tensor, rows: Rows = EVERY) -> Point:
        every = self.of.mean.clone()
        every[rows] = value
        nearest, _, low, high, log_slope = (each[rows] for each in self.of.warp.hidden(every))
        through, _, density = self.of._normals.at(high, rows)
        below = through if torch.equal(low, high) else self.of._normals.at(low, rows).through
        is_possible = nearest == value
        density = density * log_slope.exp() * (is_possible & (low == high))
        through, mass = through.where(nearest <= value, below), (through - below) * is_possible
        for own, levels, table in self.of._unordered:
            table, asked = torch.nn.functional.pad(table, (0, 0, 1, 0)), every[own].contiguous()
            under, upto = (
                table.gather(0, torch.bucketize(asked, levels, right=x)[None])[0] for x in (False, True)
            )
            through, mass = (
                _put(x, rows, own, new, every) for x, new in ((through, upto), (mass, upto - under))
            )
        return Point(through, mass, density)


def _put(part: Tensor, rows: Rows, own: Tensor, new: Tensor, like: Tensor) -> Tensor:
    """The numbers of some `rows`, with `new` ones for those that are among the `own`."""
    every = like.clone()
    every[rows] = part
    return every.index_copy_(0, own, new)[rows]
