"""The additive terms of a predictor as one linear regression, in which no term is given the others."""

from typing import Any

import numpy as np
import scipy
import torch
from torch import Tensor

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.likelihood import Link
from pyrotensor.engine.latents.belief import Known
from pyrotensor.ops import shards
from pyrotensor.ops.design import Matrix
from pyrotensor.ops.gaussian import matvec
from pyrotensor.ops.iterative import conjugate_gradients

TOLERANCE, STEPS = 1e-8, 200  # of conjugate gradients


class Additive:
    """Its numbers are those of the blocks in `spans`, one after another. All else stays at its mean."""

    def __init__(self, graph: Graph, link: Link, beliefs: Known) -> None:
        predictor, others = link.linear.predictor(beliefs), {*link.linear.factors(), *graph.chains}
        read = {name for term in link.linear.terms for name in term.axes}
        names = [name for name in graph.operands if name in read - others]
        precision, shift = link.likelihood.at_a_point(predictor, beliefs)
        weights = precision.clamp(min=0).cpu().numpy().reshape(-1, 1)
        pulls = (shift - precision * predictor.mean()).cpu().numpy()
        design = scipy.sparse.hstack([_columns(predictor, name) for name in names], format="csr")
        parts = shards.each((design.T @ design.multiply(weights), design.T @ pulls))
        heard, pull = map(sum, zip(*parts, strict=True))
        diagonals, slopes = [], []
        for name in names:
            prior = graph.before_data(name, beliefs)
            diagonals.append(prior.precision.diagonal(dim1=1, dim2=2).flatten())
            slopes.append((prior.shift - matvec(prior.precision, predictor.blocks[name].mean)).flatten())
        shrinkage = scipy.sparse.diags_array(torch.cat(diagonals).cpu().numpy())
        self.precision = scipy.sparse.csr_array(heard + shrinkage)
        self.slope = torch.tensor(pull) + torch.cat(slopes).cpu()
        ends = np.cumsum([0, *map(len, diagonals)])
        self.spans = {name: slice(*ends[k : k + 2]) for k, name in enumerate(names)}

    def solve(self, targets: Tensor) -> Tensor:
        """The covariance times each column of `targets`."""
        diagonal = torch.tensor(self.precision.diagonal())[:, None]
        norms = (targets**2 / diagonal).sum(0).sqrt().clamp(min=1e-300)
        times = Matrix(self.precision, torch.device("cpu")).times
        solved = conjugate_gradients(times, targets / norms, lambda rows: rows / diagonal, TOLERANCE, STEPS)
        return norms * solved

    def steps(self) -> dict[str, Tensor]:
        """Newton's, of each block's flattened means."""
        step = self.solve(self.slope[:, None])[:, 0]
        return {name: step[span] for name, span in self.spans.items()}


def _columns(predictor: Any, name: str) -> Any:
    """The predictor's slope in each number of a block, as a sparse matrix with a row for each entry."""
    slopes, block = predictor.gradient(name).cpu().numpy(), predictor.blocks[name]
    (count, d), rows = slopes.shape, 0 if block.index is None else block.index.rows.cpu().numpy()[:, None]
    columns = np.broadcast_to(rows * d + np.arange(d), slopes.shape)
    parts = slopes.ravel(), columns.ravel(), d * np.arange(count + 1)
    return scipy.sparse.csr_array(parts, shape=(count, block.mean.numel()))
