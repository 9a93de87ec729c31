"""What independent beliefs leave out of the doubt about a covariate's coefficient.

A price that hardly varies within an item says much the same as the items' offsets. Its belief is given those
offsets, and so is far too narrow. The additive terms' joint precision has the right variance.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.engine.graph.additive import Additive
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.tracing.reader import read_model
from pyrotensor.errors import UnsupportedError
from pyrotensor.posterior.read.coefficients import contrasts, covariate_sites, moments_of
from pyrotensor.predict.fitted import Fitted
from pyrotensor.priors.base import part_prefix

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
            for name, variance in _joint_variances(Additive(graph, link, fitted.beliefs), sites):
                found[name] = (variance - moments_of(fitted, name, sites[name])[1]).clamp(min=0).numpy()
    return found


def _joint_variances(additive: Additive, sites: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    for name in (name for name in sites if name in additive.spans):
        span = additive.spans[name]
        if (size := span.stop - span.start) * additive.precision.nnz <= MOST_WORK:
            targets = torch.zeros(len(additive.slope), size, dtype=torch.float64)
            targets[span] = contrasts(torch.eye(size, dtype=torch.float64), sites[name])
            yield name, (additive.solve(targets) * targets).sum(0)
