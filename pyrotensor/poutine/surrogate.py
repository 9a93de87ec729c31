"""A likelihood as a Gaussian in f, exp(shift f - precision f^2 / 2), which is what `cmm` sends to blocks."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.quadrature import expected_derivatives
from pyrotensor.poutine.families import Belief
from pyrotensor.poutine.noise import AnyNoise, GaussianNoise


def surrogate(
    noise: GaussianNoise | AnyNoise, predictor: Predictor, beliefs: Mapping[str, Belief], caution: float
) -> tuple[Tensor, Tensor]:
    """Exact for Gaussian noise. Otherwise precision = -E[d2 log p] and shift = precision E[f] + E[d log p].

    Far from the answer that Newton step can overshoot by any amount, as with a large count. A
    `caution` of 1 raises each entry's precision until its own step gains what it promises. An
    entry whose density is not concave always gets that safe precision.
    """
    if isinstance(noise, GaussianNoise):
        return noise.natural(beliefs)
    log_density, mean = noise.at_means(beliefs), predictor.mean()
    _, slope, curvature = expected_derivatives(log_density, mean, predictor.variance())
    safe, here = torch.maximum(curvature, slope.abs() / 1e3).clamp(min=1e-12), log_density(mean)
    for _ in range(30):
        overshoots = ~(log_density(mean + slope / safe) >= here + slope**2 / safe / 2 - 1)
        if not overshoots.any():
            break
        safe = torch.where(overshoots, 2 * safe, safe)
    precision = torch.where(curvature > 0, curvature.lerp(safe, caution), safe)
    return precision, precision * mean + slope
