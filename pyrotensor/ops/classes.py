"""Splitting counts over hidden classes, at a cost that follows the cells that are not zero.

Tables are lists: the class weights (classes,), and then (classes, labels) for each observed label.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from pyrotensor import settings
from pyrotensor.ops.random import Random, uniform_like

Tables = list[Tensor]
LEAST = 1e-12  # of a count, whose log must be finite


class Cells:
    """Cell n has the label `labels[k][n]`, one of `sizes[k]`, and stands for `counts[n]` events."""

    def __init__(self, labels: Sequence[Tensor], sizes: Sequence[int], counts: Tensor) -> None:
        self.labels, self.sizes, self.counts = labels, list(sizes), counts
        starts = [1 + sum(sizes[:k]) for k in range(len(sizes))]  # in one table, after the weights' row
        shifted = [labels + start for labels, start in zip(labels, starts, strict=True)]
        self.rows = torch.stack([torch.zeros_like(labels[0]), *shifted], dim=1)
        flat = self.rows.flatten()
        self.by_row = flat.argsort(stable=True) // self.rows.shape[1]
        members = flat.bincount(minlength=1 + sum(sizes))
        self.offsets = members.cumsum(0) - members

    def log_joint(self, logs: Tables) -> Tensor:
        """The log probability of each cell and class, (cells, classes)."""
        stacked = torch.cat([logs[0][None], *(table.T for table in logs[1:])])
        return embedding_bag(self.rows, stacked, mode="sum")

    def expected_counts(self, logs: Tables) -> tuple[Tables, float]:
        """Each cell's events shared out by responsibility and summed by label, and the log likelihood."""
        shares, total, log_likelihood = self._shares(logs)
        return self._by_label(shares.mul_(self.counts[:, None] / total)), float(log_likelihood)

    def drawn_counts(self, logs: Tables, random: Random) -> tuple[Tables, Tensor]:
        """The same, where each event goes whole to one class."""
        shares, _, log_likelihood = self._shares(logs)
        return self._by_label(random.split(self.counts, shares)), log_likelihood

    def _shares(self, logs: Tables) -> tuple[Tensor, Tensor, Tensor]:
        """A multiple of each cell's responsibilities, their sum, and the log likelihood."""
        joint = self.log_joint(logs)
        peak = joint.amax(1, keepdim=True)
        total = joint.sub_(peak).clamp_(min=-600).exp_() @ joint.new_ones(joint.shape[1], 1)
        return joint, total, self.counts @ (peak + total.log())[:, 0]

    def _by_label(self, counts: Tensor) -> Tables:
        sums = embedding_bag(self.by_row, counts, self.offsets, mode="sum")
        return [sums[0], *(table.T for table in sums[1:].split(self.sizes))]


def expected_logs(concentration: Tensor) -> Tensor:
    return concentration.digamma() - concentration.sum(-1, keepdim=True).digamma()


def log_means(concentration: Tensor) -> Tensor:
    return concentration.log() - concentration.sum(-1, keepdim=True).log()


def divergence(concentration: Tensor, prior: Tensor) -> Tensor:
    """KL(Dirichlet(concentration) || Dirichlet(prior)), summed over the rows."""
    normalisers = [table.sum(-1).lgamma().sum() - table.lgamma().sum() for table in (concentration, prior)]
    return normalisers[0] - normalisers[1] + ((concentration - prior) * expected_logs(concentration)).sum()


@dataclass
class Ascent:
    """EM, or with `priors` its variational form. `tables` are the concentrations that scored `objective`.

    Each step goes on a little along the last, and is redone without that if the objective would fall.
    """

    cells: Cells
    priors: Tables | None
    tables: Tables
    objective: float = -torch.inf
    _plain: Tables = field(default_factory=list)  # where a step with no momentum would go
    _before: Tables = field(default_factory=list)
    _run: int = 0

    def step(self) -> None:
        plain, share = self._plain or self.tables, self._run / (self._run + settings.MOMENTUM_LAG)
        before = self._before or plain
        tables = [a * (a / b).clamp(0.1, 10) ** share for a, b in zip(plain, before, strict=True)]
        following, objective = self._score(tables)
        if share and not objective >= self.objective:
            tables, self._run = plain, 0
            following, objective = self._score(tables)
        self.tables, self.objective, self._plain, self._before = tables, objective, following, plain
        self._run += 1

    @property
    def is_fixed(self) -> bool:
        return all(torch.allclose(a, b, 1e-12, 0) for a, b in zip(self.tables, self._plain, strict=True))

    def _score(self, tables: Tables) -> tuple[Tables, float]:
        logs = expected_logs if self.priors else log_means
        counts, total = self.cells.expected_counts([logs(table) for table in tables])
        if self.priors is None:
            return [table.clamp(min=LEAST) for table in counts], total
        total -= float(sum(map(divergence, tables, self.priors)))
        return [*map(torch.add, counts, self.priors)], total


def best_start(
    cells: Cells, classes: int, priors: Tables | None, starts: int, generator: torch.Generator
) -> Tables:
    """The winner of a knock-out among random starts. One class needs none: its optimum is the marginals."""

    def first() -> Ascent:
        shapes = [(classes,), *((classes, size) for size in cells.sizes)]
        weights, *logs = (uniform_like(cells.counts.new_empty(shape), generator) for shape in shapes)
        counts = cells.expected_counts([0 * weights, *logs])[0]
        return Ascent(cells, None, [table.clamp(min=LEAST) for table in counts])

    field, steps = [first() for _ in range(starts if classes > 1 else 1)], settings.MIXTURE_FIRST_STEPS
    while classes > 1:
        for ascent in field:
            for _ in range(steps):
                ascent.step()
        field.sort(key=lambda ascent: -ascent.objective)
        if len(field) <= 2:
            break
        field, steps = field[: (len(field) + 1) // 2], 2 * steps
    return field[0].tables if priors is None else [*map(torch.add, field[0].tables, priors)]
