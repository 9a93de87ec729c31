"""When a sequence of log likelihoods has stopped improving."""

from collections.abc import Sequence

import numpy as np

from pyrotensor import settings


def levelled_off(scores: Sequence[float], entries: int) -> bool:
    """Whether the last fifth of the sweeps, and at least ten, all lie within the tolerance.

    One small step proves nothing: a large fit creeps on for many sweeps.
    """
    window = max(10, len(scores) // 5)
    recent = scores[-window - 1 :]
    return len(scores) > window and max(recent) - min(recent) < settings.TOLERANCE * entries


def settled(scores: Sequence[float], weight: float) -> bool:
    """The same for a tensor with no unknown cell, which starts near its end. All cells weigh `weight`."""
    return len(scores) > 2 and max(scores[-3:]) - min(scores[-3:]) < settings.TOLERANCE * weight


def only_wavering(scores: Sequence[float], entries: int) -> bool:
    """Whether the last ten sweeps have no trend beyond their own small jitter, which outliers keep up."""
    if len(scores) <= 10:
        return False
    recent = np.array(scores[-10:])
    jitter = np.sqrt(np.mean(np.diff(recent, 2) ** 2))
    return bool(abs(recent[5:].mean() - recent[:5].mean()) < jitter < 10 * settings.TOLERANCE * entries)
