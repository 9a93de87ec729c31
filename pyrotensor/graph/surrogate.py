"""A likelihood as a Gaussian in f, exp(shift f - precision f^2 / 2), which is what `cmm` sends to blocks."""

from collections.abc import Mapping

import torch
from torch import Tensor

from pyrotensor.graph.likelihood import AnyNoise, GaussianNoise
from pyrotensor.latents.families import Belief
from pyrotensor.ops.compiled.dispatch import known_true
from pyrotensor.ops.predictor import Predictor

DOUBLINGS = 30  # of a precision, at most


def surrogate(
    noise: GaussianNoise | AnyNoise,
    predictor: Predictor,
    beliefs: Mapping[str, Belief],
    caution: float,
    certain: bool = False,
) -> tuple[Tensor, Tensor]:
    """Exact for Gaussian noise. Otherwise precision = -E[d2 log p] and shift = precision E[f] + E[d log p].

    Far from the answer that Newton step can overshoot by any amount, as with a large count. A
    `caution` of 1 raises each entry's precision until its own step gains what it promises. An
    entry whose density is not concave always gets that safe precision. `certain` says that f has no variance.
    """
    if isinstance(noise, GaussianNoise):
        return noise.natural(beliefs)
    log_density, mean = noise.at_means(beliefs), predictor.mean()
    variance = mean.new_zeros(()) if certain else predictor.variance()
    _, slope, curvature = noise.expected_derivatives(mean, variance, beliefs)
    safe, here = torch.maximum(curvature, slope.abs() / 1e3).clamp(min=1e-12), log_density(mean)
    for _ in range(DOUBLINGS):
        overshoots = ~(log_density(mean + slope / safe) >= here + slope**2 / safe / 2 - 1)
        if known_true(~overshoots):
            break
        safe = torch.where(overshoots, 2 * safe, safe)
    precision = torch.where(curvature > 0, curvature.lerp(safe, caution), safe)
    return precision, precision * mean + slope
