"""Nesterov's acceleration, for sweeps that update one block at a time.

Such sweeps creep along the narrow valleys that products of factors make, each in nearly the same
direction as the last. Starting a sweep further along that direction saves most of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

from pyrotensor.latents.families import Belief, GaussianBelief

LAG = 3  # sweep k goes on by k / (k + LAG) of the last step


@dataclass
class Momentum:
    """The means before the last sweep, and the number of sweeps since the last restart."""

    means: dict[str, Tensor] = field(default_factory=dict)
    run: int = 0

    def ahead(self, beliefs: Mapping[str, Belief]) -> dict[str, Belief]:
        """`beliefs`, with each Gaussian's mean moved on by a growing share of its last step."""
        share, before = self.run / (self.run + LAG), self.means
        gaussians = {name: b for name, b in beliefs.items() if isinstance(b, GaussianBelief)}
        self.means, self.run = {name: b.mean for name, b in gaussians.items()}, self.run + 1
        return dict(beliefs) | {
            name: replace(b, mean=b.mean.lerp(before[name], -share))
            for name, b in gaussians.items()
            if share and name in before
        }

    def restart(self) -> None:
        self.run = 1
