"""Sums and products of kernels as one Markov chain.

A kernel's form is ("matern", nu), ("linear", drift, diffusion), ("periodic", period, harmonics, has_level),
("trend" | "damped", origin, span), or ("sum" | "product", form, form, ...). Each but the last takes a
lengthscale and a std, in that order. `linear.py` says what a drift and a diffusion mean. `scales` has a table
for each column of the knots' labels, whose rows multiply those parameters on a label's trajectories.
A sum stacks its parts' states, and a product takes their Kronecker product.
A periodic form that ends with a time zone turns with that zone's wall clock.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyrotensor.errors import DataError
from pyrotensor.ops.statespace import linear, matern, trend
from pyrotensor.ops.statespace.knots import Knots

Form = Sequence[Any]
TRENDS = {"trend": trend.walking, "damped": trend.damped}


class Dynamics(NamedTuple):
    """x' = `transition` x + N(0, `noise`) at each step, after which x has the covariance `marginal`."""

    transition: Tensor
    noise: Tensor
    marginal: Tensor


def transitions(
    form: Form, parameters: Sequence[Tensor], knots: Knots, scales: Sequence[Tensor] = ()
) -> tuple[Tensor, Tensor]:
    """A and Q of each step, in a basis whose first number is the value. Equal steps are worked out once."""
    origin = next((atom[1] for atom in atoms(form) if atom[0] in TRENDS), None)
    origin = math.inf if origin is not None and _multiplies(form) else origin  # it reads their variances
    zone = next((atom[4] for atom in atoms(form) if atom[4:]), None)
    first, kind, jumps = knots.distinct_steps(origin, zone, by_trajectory=bool(scales))
    each = _at(knots[first], parameters, scales)
    transition, noise, _ = _dynamics(form, each, knots.gaps[first], knots.times[first], jumps)
    forth, back = (basis.to(noise) for basis in _bases(form))
    return (forth @ transition @ back).index_select(0, kind), (forth @ noise @ forth.T).index_select(0, kind)


def variances(
    form: Form, parameters: Sequence[Tensor], knots: Knots, scales: Sequence[Tensor] = ()
) -> Tensor:
    """The prior's, at each knot."""
    each, times = _at(knots, parameters, scales), knots.times

    def variance(form: Form) -> Tensor:
        if form[0] in ("sum", "product"):
            return reduce(torch.add if form[0] == "sum" else torch.mul, map(variance, form[1:]))
        if form[0] in TRENDS:
            return _trend(times * 0, times, form, next(each), next(each)).marginal[:, 0, 0]
        return (next(each), next(each))[1].square()

    return variance(form)


def _at(knots: Knots, parameters: Sequence[Tensor], scales: Sequence[Tensor]) -> Iterator[Tensor]:
    """Each parameter at each knot. A label that has no row of `scales` leaves them as they are."""
    table = torch.stack([*parameters]).expand(len(knots), -1)
    for labels, rows in zip(knots.labels.T, scales, strict=False):
        table = table * torch.nn.functional.pad(rows, (0, 0, 0, 1), value=1.0)[labels.clamp(max=len(rows))]
    return iter(table.unbind(1))


def summands(form: Form) -> Tensor:
    """A row for each summand, which reads its value off a state."""
    parts = form[1:] if form[0] == "sum" else [form]
    return torch.block_diag(*map(_reading, parts)) @ _bases(form)[1]


def atoms(form: Form) -> list[Form]:
    return [atom for part in form[1:] for atom in atoms(part)] if form[0] in ("sum", "product") else [form]


def state_size(form: Form) -> int:
    match form:
        case "matern", nu if nu > 0 and nu % 1 == 0.5:
            return round(nu + 0.5)
        case "linear", drift, diffusion:
            return len(linear.system(drift, diffusion).drift)
        case "trend" | "damped", _, _:
            return 2
        case "periodic", _, harmonics, has_level, *_:
            return 2 * harmonics + has_level
        case "sum" | "product" as join, *parts:
            return (sum if join == "sum" else math.prod)(map(state_size, parts))
    raise DataError(f"{form!r} is no kernel's form, such as ('matern', 1.5) or ('linear', drift, diffusion)")


def _multiplies(form: Form) -> bool:
    """Whether a product has a trend in it."""
    if form[0] == "product":
        return any(atom[0] in TRENDS for atom in atoms(form))
    return form[0] == "sum" and any(map(_multiplies, form[1:]))


def _reading(form: Form) -> Tensor:
    """The value is this vector times the state. Its first number is 1."""
    if form[0] in ("sum", "product"):
        parts = list(map(_reading, form[1:]))
        return torch.cat(parts) if form[0] == "sum" else reduce(torch.kron, parts)
    position = torch.arange(state_size(form), device="cpu")
    return (position < (form[2] + form[3] if form[0] == "periodic" else 1)).double()


def _bases(form: Form) -> tuple[Tensor, Tensor]:
    """The matrix that puts the value in place of a state's first number, and its inverse."""
    identity = torch.eye(state_size(form), dtype=torch.float64, device="cpu")
    others = identity[0].outer(_reading(form) - identity[0])
    return identity + others, identity - others


def _dynamics(
    form: Form, parameters: Iterator[Tensor], gaps: Tensor, times: Tensor, jumps: Tensor
) -> Dynamics:
    """Each parameter has a number for each gap. The wall clock `jumps` by so much within each."""
    if form[0] in ("sum", "product"):
        parts = [_dynamics(part, parameters, gaps, times, jumps) for part in form[1:]]
        return reduce(_added if form[0] == "sum" else _multiplied, parts)
    lengthscale, std = next(parameters), next(parameters)
    if form[0] == "matern":
        marginal = std[:, None, None] ** 2 * matern.stationary(form[1]).to(gaps)
        return Dynamics(*matern.transitions(gaps, form[1], lengthscale, std), marginal)
    first, steps = gaps.isinf()[:, None, None], gaps.nan_to_num(posinf=0.0)
    if form[0] == "linear":
        dynamics = Dynamics(*linear.system(*form[1:]).steps(steps, lengthscale, std))
    elif form[0] in TRENDS:
        dynamics = _trend(steps, times, form, lengthscale, std)
    else:
        dynamics = _periodic(steps + jumps if form[4:] else steps, form, lengthscale, std)
    noise = torch.where(first, dynamics.marginal, dynamics.noise)
    return Dynamics(dynamics.transition * ~first, noise, dynamics.marginal)


def _periodic(gaps: Tensor, form: Form, lengthscale: Tensor, std: Tensor) -> Dynamics:
    """Undamped rotations (Solin and Sarkka, 2014). The state has their cosines, and then their sines."""
    period, harmonics, has_level = form[1:4]
    order = torch.arange(1 - has_level, harmonics + 1).to(gaps)
    angles = math.tau * (gaps / period % 1)[:, None] * order
    cos, sin = angles.cos().diag_embed(), angles.sin().diag_embed()
    rotation = torch.cat([torch.cat([cos, -sin], 2), torch.cat([sin, cos], 2)], 1)
    weights = (1 + lengthscale.outer(order) ** 2) ** -2
    weights = (std[:, None] ** 2 * weights / weights.sum(1, keepdim=True)).repeat(1, 2)
    kept = [k for k in range(2 * len(order)) if not has_level or k != len(order)]  # a level has no sine
    marginal = weights[:, kept].diag_embed()
    return Dynamics(rotation[:, kept][:, :, kept], torch.zeros_like(marginal), marginal)


def _trend(gaps: Tensor, times: Tensor, form: Form, lengthscale: Tensor, std: Tensor) -> Dynamics:
    """A straight line up to the origin, from which its slope wanders. The state is both, in spans."""
    name, origin, span = form
    move, length, variance = TRENDS[name], lengthscale / span, std[:, None, None] ** 2

    def over(start: Tensor, stop: Tensor) -> tuple[Tensor, Tensor]:
        """A, and Q for a std of 1. Only what comes before the origin may go backward."""
        transition, noise = move(stop.clamp(min=0) - start.clamp(min=0), length)
        return transition @ trend.line(stop.clamp(max=0) - start.clamp(max=0)), noise

    elapsed = (times - origin) / span
    (transition, noise), (whole, gained) = over(elapsed - gaps / span, elapsed), over(0 * elapsed, elapsed)
    level = gaps.new_tensor([[name == "damped", 0], [0, 0]])  # a flat series has one too
    return Dynamics(transition, variance * noise, variance * (whole @ whole.mT + gained) + level)


def _added(left: Dynamics, right: Dynamics) -> Dynamics:
    p, q, pad = left.noise.shape[-1], right.noise.shape[-1], torch.nn.functional.pad
    return Dynamics(*(pad(a, (0, q, 0, q)) + pad(b, (p, 0, p, 0)) for a, b in zip(left, right, strict=True)))


def _multiplied(left: Dynamics, right: Dynamics) -> Dynamics:
    def kron(a: Tensor, b: Tensor) -> Tensor:
        return (a[:, :, None, :, None] * b[:, None, :, None, :]).flatten(3).flatten(1, 2)

    noise = kron(left.noise, right.marginal) + kron(left.marginal - left.noise, right.noise)
    return Dynamics(kron(left.transition, right.transition), noise, kron(left.marginal, right.marginal))
