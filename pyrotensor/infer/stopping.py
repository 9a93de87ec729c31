"""When a sequence of log likelihoods has stopped improving."""

from collections.abc import Sequence

TOLERANCE = 1e-3  # nats an entry


def levelled_off(scores: Sequence[float], entries: int) -> bool:
    """Whether the last fifth of the sweeps, and at least ten, all lie within the tolerance.

    One small step proves nothing: a large fit creeps on for many sweeps.
    """
    window = max(10, len(scores) // 5)
    recent = scores[-window - 1 :]
    return len(scores) > window and max(recent) - min(recent) < TOLERANCE * entries
