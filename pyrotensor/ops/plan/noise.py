"""The Gamma beliefs of the precisions of a plan's `Noise`."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from pyrotensor.ops.plan.layout import Noise
from pyrotensor.ops.plan.rows import log_gamma_ratio


class NoisePrecisions:
    """Their `shapes`, `rates` and `means`, where each component's precisions are one of the `spans`.

    Entries whose variance has the same parts form a group, and only sums over the groups count.
    """

    def __init__(self, noise: Noise, spans: Sequence[slice]) -> None:
        self.noise, self.spans, (self.y, self.weights) = noise, spans, noise.data[:, :2].T.copy()
        keys = np.concatenate([noise.data[:, 2:], noise.places], 1)
        order = np.lexsort(keys.T)
        is_first = np.append(True, np.diff(keys[order], axis=0).any(1))
        self.groups = np.empty(len(order), np.int64)
        self.groups[order] = is_first.cumsum() - 1
        self.multiples, self.places = (
            noise.data[order[is_first], 2:].T,
            noise.places[order[is_first]].T.astype(int),
        )
        self.counts = np.bincount(self.groups, self.weights)
        self.shapes, self.rates, self.means = (
            noise.shapes.copy(),
            noise.rates.copy(),
            noise.shapes / noise.rates,
        )
        self.squares = np.zeros_like(self.counts)

    def hear(self, mean: np.ndarray, variance: np.ndarray) -> None:
        """The moments of the entries' f."""
        squares = self.weights * ((self.y - mean) ** 2 + variance)
        self.squares = (
            np.bincount(self.groups, squares) if len(self.counts) > 1 else squares.sum(keepdims=True)
        )

    def update(self, k: int) -> None:
        """Component k takes its share of each entry. If it is the only one, that is conjugate."""
        parts, noise, span = self.multiples / self.means[self.places], self.noise, self.spans[k]
        total = np.add.reduce(parts)
        share = parts[k] / total / 2
        count, squares = (
            np.bincount(self.places[k], share * each, span.stop)[span]
            for each in (self.counts, self.squares / total)
        )
        self.shapes[span], self.rates[span] = (
            noise.shapes[span] + count,
            noise.rates[span] + squares / self.means[span],
        )
        self.means[span] = self.shapes[span] / self.rates[span]

    def elbo(self) -> float:
        """What they and the entries add to it."""
        parts, noise, shapes = self.multiples / self.means[self.places], self.noise, self.shapes
        total, digamma = np.add.reduce(parts), torch.from_numpy(shapes).digamma().numpy()
        gaps = np.add.reduce((digamma - np.log(shapes))[self.places] * parts)
        entries = self.counts * (gaps / total - np.log(math.tau * total)) - self.squares / total
        divergences = (shapes - noise.shapes) * digamma + noise.shapes * np.log(self.rates / noise.rates)
        divergences += self.means * noise.rates - shapes
        return float(entries.sum() / 2 - divergences.sum()) + log_gamma_ratio(shapes, noise.shapes)
