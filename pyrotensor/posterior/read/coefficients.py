"""What one more unit of a covariate or of a feature adds to the predictor."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.side.encoding import Encoding
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.errors import DataError
from pyrotensor.ops.design import Design
from pyrotensor.ops.gaussian import invert
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.query import Query
from pyrotensor.priors.base import bias_site, factor_site, part_prefix
from pyrotensor.priors.regression import COVARIATES, category_site, features_site

MOST_TOGETHER = 4096  # features whose coefficients' covariance is worked out whole


def coefficients(fitted: Fitted, mode: Hashable | None, part: str | None = None) -> pd.DataFrame:
    fitted.require_finished()
    prefix, scale = ("", fitted.units.common_scale) if part is None else (part_prefix(part), 1.0)
    side, names, columns = fitted.units.side, list[Any](), []
    if mode is not None:
        fitted.require_mode(mode)
    encodings = {None: side.covariates} | {name: encoded.encoding for name, encoded in side.features.items()}
    if (encoding := encodings.get(mode)) is None:
        has = ["coefficients()"] * bool(side.covariates) + [f"coefficients({m!r})" for m in side.features]
        lacks = "covariates" if mode is None else f"features of {mode!r}"
        raise DataError(f"the fit has no {lacks}" + f"; it has {' and '.join(has)}" * bool(has))
    of_features = None if mode is None else _of_features(fitted, mode, prefix)
    for site, site_names, units, shares in covariate_sites(encoding):
        if of_features is None:
            mean, variance = moments_of(fitted, prefix + site, shares)
            if site == COVARIATES and part is None and side.slopes is not None:
                mean = mean + torch.tensor(side.slopes)
            more = side.confounding.get(prefix + site, np.empty(0))
            variance = variance + torch.tensor(np.pad(more, (0, len(variance) - len(more))))
        else:
            span = slice(len(names), len(names) + len(site_names))
            mean, covariance = of_features[0][span], of_features[1][(span,) * of_features[1].dim()]
            mean, variance = contrasts(mean, shares), _contrast_variances(covariance, shares)
        names += site_names
        columns.append(scale / units * np.stack([mean.numpy(), variance.clamp(min=0).sqrt().numpy()]))
    index = pd.Index(names, name="covariate" if mode is None else "feature", tupleize_cols=False)
    return pd.DataFrame(np.hstack(columns).T, index, ["mean", "std"])


def covariate_sites(encoding: Encoding) -> Iterator[tuple[str, list[Any], Any, Tensor | None]]:
    """Each site, its coefficients' names, their columns' scales, and for a category its levels' shares."""
    if encoding.names:
        yield COVARIATES, encoding.names, encoding.scales, None
    for column in encoding.levels:
        shares = torch.tensor(encoding.shares_of(column))
        yield category_site(column), encoding.level_names(column), 1.0, shares


def contrasts(values: Tensor, shares: Tensor | None) -> Tensor:
    """Each level's difference from the average row's, along the last axis. The offset takes the rest."""
    return values if shares is None else values - (values @ shares)[..., None]


def moments_of(fitted: Fitted, site: str, shares: Tensor | None) -> tuple[Tensor, Tensor]:
    """The mean and the variance of a site's coefficients."""
    if fitted.sampled:
        draws = contrasts(fitted.sampled.draws[site].flatten(0, 1).double().cpu(), shares)
        return draws.mean(0), draws.var(0, correction=0)
    belief = fitted.beliefs[site]
    return contrasts(belief.mean.cpu(), shares), _contrast_variances(belief.variance.cpu(), shares)


def _contrast_variances(covariance: Tensor, shares: Tensor | None) -> Tensor:
    """`covariance` is a matrix, or the diagonal of one."""
    variances = covariance.diagonal() if covariance.dim() > 1 else covariance
    if shares is None:
        return variances
    with_average = covariance @ shares if covariance.dim() > 1 else covariance * shares
    return variances - 2 * with_average + shares @ with_average


def _of_features(fitted: Fitted, mode: Hashable, prefix: str) -> tuple[Tensor, Tensor]:
    """Through a label's offset, and through its row times the average of what multiplies that."""
    with Isolated(0, fitted.device):
        query = Query(fitted, fitted.random_cells(), warn=False)
        sites = [prefix + site(mode) for site in (bias_site, factor_site)]
        parts = [_through(query, name) for name in sites if features_site(name) in query.beliefs]
    if not parts:
        raise DataError(f"{fitted.model!r} has no prior of {mode!r} that features can move")
    return sum(mean for mean, _ in parts).cpu(), sum(covariance for _, covariance in parts).cpu()  # type: ignore[union-attr]


def _through(query: Query, name: str) -> tuple[Tensor, Tensor]:
    """The regression of one table's rows along their average slope, with those rows integrated out."""
    latent: Any = query.known.latents[name]
    beliefs: Any = query.beliefs
    table, design = features_site(name), latent.design
    slope = query.slopes(name).mean(0)
    slope = slope if slope.norm() > 1e-100 else torch.full_like(slope, 1e-100)
    before = slope @ invert(latent.curvature(beliefs)) @ slope
    after = slope @ beliefs[name].block(None, latent.block_dims).covariance @ slope
    regressor: Any = query.known.latents[table]
    prior = regressor.message(beliefs).precision[:, 0, 0] / (slope @ slope)
    return beliefs[table].mean @ slope, _covariance(design, (1 - after / before).clamp(min=0) / before, prior)


def _covariance(design: Design, weights: Tensor, prior: Tensor) -> Tensor:
    if len(prior) > MOST_TOGETHER:
        return 1 / (design.squares_times(weights[:, None, None], transposed=True).flatten() + prior)
    return invert(design.gram(weights) + prior.diag())
