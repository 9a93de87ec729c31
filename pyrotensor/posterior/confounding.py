"""What independent beliefs leave out of the doubt about a covariate's coefficient.

A price that hardly varies within an item says much the same as the items' offsets. Its belief is given those
offsets, and so is far too narrow. The additive terms' joint precision has the right variance.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.errors import UnsupportedError
from pyrotensor.graph.graph import Graph
from pyrotensor.graph.likelihood import Link
from pyrotensor.graph.predictor import IndexCache
from pyrotensor.ops import shards
from pyrotensor.ops.design import Matrix, solve
from pyrotensor.posterior.coefficients import contrasts, covariate_sites, moments_of
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.priors.base import part_prefix
from pyrotensor.tracing.reader import read_model

MOST_WORK = 2**26  # a site's coefficients, times the numbers in the joint precision


def confounding(fitted: Fitted, data: Observations) -> dict[str, np.ndarray]:
    """For each site of the covariates, the variance to add to each of its coefficients."""
    if (encoding := fitted.units.side.covariates) is None:
        return {}
    try:
        graph = Graph(read_model(fitted.model.model, data), IndexCache())
    except UnsupportedError:
        return {}
    found = {}
    for prefix in ["", *map(part_prefix, fitted.model._parts)]:
        sites = {prefix + site: shares for site, _, _, shares in covariate_sites(encoding)}
        for link in (link for link in graph.links if sites.keys() & link.linear.indexes):
            for name, variance in _joint_variances(graph, link, fitted.beliefs, sites).items():
                found[name] = (variance - moments_of(fitted, name, sites[name])[1]).clamp(min=0).numpy()
    return found


def _joint_variances(graph: Graph, link: Link, beliefs: Any, sites: Mapping[str, Any]) -> dict[str, Tensor]:
    predictor, others = link.linear.predictor(beliefs), {*link.linear.factors(), *graph.chains}
    names = [name for term in link.linear.terms for name in term.axes if name in graph.blocks]
    names = [name for name in dict.fromkeys(names) if name not in others]
    design = sparse.hstack([_columns(predictor, name) for name in names], format="csr")
    weights = link.likelihood.natural(predictor, beliefs, is_first=False)[0].clamp(min=0).cpu().numpy()
    priors = [
        graph.blocks[name].message(beliefs).precision.diagonal(dim1=1, dim2=2).flatten() for name in names
    ]
    heard = sum(shards.each(design.T @ design.multiply(weights.reshape(-1, 1))))
    joint = sparse.csr_array(heard + sparse.diags_array(torch.cat(priors).cpu().numpy()))
    precision, diagonal = Matrix(joint, torch.device("cpu")), torch.tensor(joint.diagonal())[:, None]
    found, ends = {}, np.cumsum(list(map(len, priors)))
    for name, size, end in zip(names, map(len, priors), ends, strict=True):
        if name in sites and size * joint.nnz <= MOST_WORK:
            target = torch.zeros(len(diagonal), size, dtype=torch.float64)
            target[end - size : end] = contrasts(torch.eye(size, dtype=torch.float64), sites[name])
            norms = (target**2 / diagonal).sum(0).sqrt().clamp(min=1e-300)
            solution = solve(precision.times, target / norms, lambda rows: rows / diagonal, 1e-8, 200)
            found[name] = (solution * target).sum(0) * norms
    return found


def _columns(predictor: Any, name: str) -> Any:
    """The predictor's slope in each number of a latent, as a sparse matrix with a row for each entry."""
    slopes, block = predictor.gradient(name).cpu().numpy(), predictor.blocks[name]
    (count, d), rows = slopes.shape, 0 if block.index is None else block.index.rows.cpu().numpy()[:, None]
    columns = np.broadcast_to(rows * d + np.arange(d), slopes.shape)
    parts = slopes.ravel(), columns.ravel(), d * np.arange(count + 1)
    return sparse.csr_array(parts, shape=(count, block.mean.numel()))
