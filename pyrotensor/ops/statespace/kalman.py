"""The Kalman filter and the RTS smoother, for d processes that share their dynamics.

A state has n = p d numbers: the d values f, and then each of their derivatives. Step k moves it by
x' = (A[k] kron I) x + offset[k] + N(0, noise[k]), and weighs it by the site exp(h.f - f' L f / 2), whose L
may be singular. Means and shifts have a last axis of columns, which are smoothed side by side.

These scans serve a GPU, gradients and large states. The rest go to `ops/compiled/kalman_loops.py`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.statespace.scan import Elements, affine, scan

SEGMENT = 12  # steps that are filtered one after another, in all segments at once


class Steps(NamedTuple):
    """A chain of K steps. The first one's `transition` is 0."""

    transition: Tensor  # (K, p, p)
    noise: Tensor  # (K, n, n)
    offset: Tensor  # (K, n, columns)
    precision: Tensor  # (K, d, d)
    shift: Tensor  # (K, d, columns)

    def started(self, first: Tensor, mean: Tensor, covariance: Tensor) -> "Steps":
        """With these moments for the states at the positions `first`, each of which begins a trajectory."""
        return self._replace(
            noise=self.noise.index_copy(0, first, covariance), offset=self.offset.index_copy(0, first, mean)
        )


class Filtered(NamedTuple):
    """Each state given the sites up to its own. With m and C the values' moments before that site:"""

    mean: Tensor
    covariance: Tensor
    predicted: Tensor  # m
    remaining: Tensor  # (I + L C)^-1
    alpha: Tensor  # d log Z / dm, for the site's integral Z
    beta: Tensor  # -d2 log Z / dm2
    segments: Elements = ()  # of a whole chain, for the smoother


class Smoothed(NamedTuple):
    """Each state's `mean`, and its values' `covariance`, given all sites.

    `alpha` and `beta` are the derivatives of the whole log evidence by each state's predicted mean.
    """

    mean: Tensor
    covariance: Tensor
    alpha: Tensor
    beta: Tensor


def steps(transition: Tensor, noise: Tensor, precision: Tensor, shift: Tensor) -> Steps:
    """Steps with no offset, from one process's `noise`, (K, p, p)."""
    (count, d, columns), p = shift.shape, transition.shape[-1]
    identity = torch.eye(d).to(noise)
    dense = (noise[:, :, None, :, None] * identity[:, None, :]).reshape(count, p * d, p * d)
    return Steps(transition, dense, shift.new_zeros(()).expand(count, p * d, columns), precision, shift)


def kalman_filter(chain: Steps) -> Filtered:
    """A scan over the segments gives the state before each, and then all are filtered at once."""
    count, n, columns = chain.offset.shape
    if dispatch.suits_chain(chain.noise, *chain):
        shapes = chain.offset.shape, chain.noise.shape, *[chain.shift.shape, chain.precision.shape] * 2
        d = chain.shift.shape[1]
        room = (n, n), (n, n), (d, d), (d, columns), (d, n)
        return Filtered._make([*dispatch.on_chain("filter_steps", [chain], shapes, room), ()])
    abreast = [Steps(*parts) for parts in _abreast(*chain)]
    mean, covariance = chain.noise.new_zeros(1, n, columns), chain.noise.new_zeros(1, n, n)
    segments = _segments(abreast) if count > SEGMENT else ()
    if segments:
        _, means, covariances, _, _ = scan(_compose, tuple(part[:-1] for part in segments))
        mean, covariance = torch.cat([mean, means]), torch.cat([covariance, covariances])
    results = []
    for step in abreast:
        results.append(_filter_step(mean, covariance, step))
        mean, covariance = results[-1][:2]
    return Filtered._make([*_in_line(results, count), segments])


def rts_smoother(chain: Steps, filtered: Filtered) -> Smoothed:
    """In Bryson and Frazier's form, which inverts no covariance, however small a step's noise is."""
    (count, n, columns), d = chain.offset.shape, chain.precision.shape[-1]
    if dispatch.suits_chain(chain.noise, *chain):
        given = (chain.transition, chain.precision), filtered[:6]
        shapes = chain.offset.shape, chain.precision.shape, chain.offset.shape, chain.noise.shape
        room = (n, columns), (n, n), (n, n), (d, n), (d, n)
        return Smoothed(*dispatch.on_chain("smoother_steps", given, shapes, room))
    alpha, beta = chain.noise.new_zeros(1, n, columns), chain.noise.new_zeros(1, n, n)
    if filtered.segments:  # all later segments are one site on a segment's last state
        later = scan(lambda a, b: _compose(b, a), tuple(part[1:].flip(0) for part in filtered.segments))
        shift, precision = later[3].flip(0), later[4].flip(0)
        mean, covariance = (part[SEGMENT - 1 : -1 : SEGMENT] for part in filtered[:2])
        remaining = torch.linalg.inv(torch.eye(n).to(mean).baddbmm(precision, covariance))
        alpha = torch.cat([remaining @ (shift - precision @ mean), alpha])
        beta = torch.cat([remaining @ precision, beta])
    results, sites = [], (filtered.remaining, filtered.alpha, filtered.beta)
    abreast = _abreast(chain.transition, chain.precision, filtered.mean, filtered.covariance, *sites)
    for transition, precision, mean, covariance, remaining, site_alpha, site_beta in reversed(abreast):
        values = covariance[:, :d].contiguous()
        mean, covariance = mean.baddbmm(covariance, alpha), values[..., :d] - values @ beta @ values.mT
        # Back through the site: d(filtered mean) / d(predicted mean) has these columns, and then I's.
        back = torch.cat([remaining, -precision @ values[..., d:]], -1)
        alpha, top = torch.cat([site_alpha.baddbmm(back, alpha), alpha[:, d:]], 1), back @ beta
        corner, side = site_beta.baddbmm(top, back.mT), top[..., d:]
        beta = _symmetric(torch.cat([corner, side], -1), beta[:, d:, d:])
        results.append((mean, (covariance + covariance.mT) / 2, alpha, beta))
        alpha, beta = _move(transition.mT, alpha), _move_twice(transition.mT, beta)
    return Smoothed(*_in_line(results[::-1], count))


def log_evidence(chain: Steps, filtered: Filtered) -> Tensor:
    """The log of the sites' integral under the chain, for each column."""
    after = filtered.mean[:, : chain.shift.shape[1]]
    quadratic = (chain.shift * after + filtered.alpha * filtered.predicted).sum((0, 1))
    return (quadratic + torch.linalg.slogdet(filtered.remaining)[1].sum()) / 2


def evidence_slopes(chain: Steps, filtered: Filtered, smoothed: Smoothed) -> tuple[Tensor, Tensor]:
    """The derivatives of the first column's log evidence by each step's A and Q, both (K, p, p)."""
    count, p, _ = chain.transition.shape
    if dispatch.suits_chain(chain.noise, *chain):
        given = chain.transition, filtered.covariance, smoothed.mean, smoothed.alpha, smoothed.beta
        slopes = dispatch.on_chain("slope_steps", [given], [(count, p, p)] * 2, [chain.noise.shape[1:]])
        return slopes[0], slopes[1]
    alpha = smoothed.alpha[..., 0].reshape(count, p, -1)
    before = smoothed.mean[..., 0].roll(1, 0).reshape(count, p, -1)
    moved = _move(chain.transition, filtered.covariance.roll(1, 0)).mT.reshape(count, p, -1)
    traces = smoothed.beta.reshape(count, p, -1, p, alpha.shape[-1]).diagonal(dim1=2, dim2=4).sum(-1)
    return alpha @ before.mT - smoothed.beta.reshape(count, p, -1) @ moved.mT, (alpha @ alpha.mT - traces) / 2


def conditioned(chain: Steps) -> tuple[Tensor, Tensor, Tensor]:
    """The chain times its sites, as a chain with none: x' = F x + b + R e, for standard normal e.

    Going backward, (`precision`, `shift`) is what a step's own site and all later ones say of its state.
    """
    n, d = chain.noise.shape[1], chain.shift.shape[1]
    identity, results = torch.eye(n).to(chain.noise), []
    precision, shift = 0 * identity, 0 * identity[:, :1]
    for step in reversed([Steps(*parts) for parts in zip(*chain, strict=True)]):
        precision = precision + pad(step.precision, (0, n - d, 0, n - d))
        shift = shift + pad(step.shift, (0, 0, 0, n - d))
        transition = torch.kron(step.transition.contiguous(), identity[:d, :d].contiguous())
        remaining = torch.linalg.inv(identity + step.noise @ precision)
        results.append((remaining @ transition, remaining @ step.noise @ shift, remaining @ step.noise))
        precision, shift = results[-1][0].T @ precision @ transition, results[-1][0].T @ shift
    transitions, offsets, covariances = map(torch.stack, zip(*results[::-1], strict=True))
    values, vectors = torch.linalg.eigh((covariances + covariances.mT) / 2)
    return transitions, offsets, vectors * values.clamp(min=0).sqrt()[:, None]


def deviations(chain: Steps, count: int) -> Tensor:
    """Draws of the values about their means, before any site, (K, d, count). The noise may be singular."""
    (_, n, _), d = chain.noise.shape, chain.shift.shape[1]
    values, vectors = torch.linalg.eigh(chain.noise)
    noise = vectors * values.clamp(min=0).sqrt()[:, None] @ torch.randn(len(values), n, count).to(values)
    states = scan(affine, (chain.transition, noise.reshape(len(noise), n // d, -1)))[1]
    return states[:, 0].reshape(len(states), d, count)


def _move(transition: Tensor, matrix: Tensor) -> Tensor:
    """(A kron I) matrix."""
    return (transition @ matrix.reshape(len(matrix), transition.shape[-1], -1)).reshape(matrix.shape)


def _move_twice(transition: Tensor, symmetric: Tensor) -> Tensor:
    return _move(transition, _move(transition, symmetric).mT)


def _symmetric(top: Tensor, corner: Tensor) -> Tensor:
    """The matrix with these first rows, and this last block of its diagonal."""
    return torch.cat([top, torch.cat([top[..., top.shape[1] :].mT, corner], -1)], 1)


def _abreast(*parts: Tensor) -> list[Elements]:
    """The first step of every segment, then the second, and so on. The last segment is padded with zeros."""
    length = min(len(parts[0]), SEGMENT)
    padded = (pad(part, (0, 0, 0, 0, 0, -len(part) % length)).unflatten(0, (-1, length)) for part in parts)
    return list(zip(*(part.unbind(1) for part in padded), strict=True))


def _in_line(abreast: Sequence[Elements], count: int) -> list[Tensor]:
    return [torch.stack(parts, 1).flatten(0, 1)[:count] for parts in zip(*abreast, strict=True)]


def _filter_step(mean: Tensor, covariance: Tensor, step: Steps) -> Elements:
    """The fields of `Filtered`."""
    d = step.precision.shape[-1]
    mean = _move(step.transition, mean) + step.offset
    covariance = _move_twice(step.transition, covariance) + step.noise
    values, predicted = covariance[:, :d], mean[:, :d]
    spread = torch.eye(d).to(mean).baddbmm(step.precision, values[..., :d])
    remaining = spread.reciprocal() if d == 1 else torch.linalg.inv(spread)
    alpha, beta = remaining @ (step.shift - step.precision @ predicted), remaining @ step.precision
    top = remaining.mT @ values  # no subtraction, so the values' variances stay positive
    rest = covariance[:, d:, d:] - values[..., d:].mT @ beta @ values[..., d:]
    return mean.baddbmm(values.mT, alpha), _symmetric(top, rest), predicted, remaining, alpha, beta


def _segments(abreast: list[Steps]) -> Elements:
    """(F, b, C, h, L): given the state x before a segment, its last is N(F x + b, C), and its sites are one
    site (h, L) on x. The filter finds them with a column for each number of x."""
    count, n, columns = abreast[0].offset.shape
    mean = torch.eye(n, n + columns).to(abreast[0].noise).expand(count, -1, -1)
    covariance, site = mean.new_zeros(count, n, n), mean.new_zeros(mean.shape)
    for step in abreast:
        wide = step._replace(offset=pad(step.offset, (n, 0)), shift=pad(step.shift, (n, 0)))
        mean, covariance, predicted, _, alpha, _ = _filter_step(mean, covariance, wide)
        site = site.baddbmm(predicted[..., :n].mT, alpha)
    return mean[..., :n], mean[..., n:], covariance, site[..., n:], -site[..., :n]


def _compose(earlier: Elements, later: Elements) -> Elements:
    (f, b, c, h, precision), (next_f, next_b, next_c, next_h, next_precision) = earlier, later
    remaining = torch.linalg.inv(torch.eye(c.shape[-1]).to(c).baddbmm(c, next_precision))
    forward, backward = next_f @ remaining, (remaining @ f).mT
    return (
        forward @ f,
        forward @ (b + c @ next_h) + next_b,
        forward @ c @ next_f.mT + next_c,
        backward @ (next_h - next_precision @ b) + h,
        backward @ next_precision @ f + precision,
    )
