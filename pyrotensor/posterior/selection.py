"""What it says of a new label that it comes up in a row at all.

Rows are not drawn at random: good films are rated more often, and some users choose better than others. So
the part of a label that its features leave open does not average to zero over the rows. The fit's own rows
show by how much, in all and for each label of the other modes.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import torch

from pyrotensor.data import Observations
from pyrotensor.data.side.features import FittedFeatures
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.ops import shards
from pyrotensor.ops.offsets import shrunken_offsets
from pyrotensor.posterior.read.confounding import confounding
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.query import Query
from pyrotensor.priors.base import bias_site, factor_site
from pyrotensor.priors.regression import features_site

MOST = 2**19  # entries that are looked at


def with_side_settled(fitted: Fitted, data: Observations) -> Fitted:
    """With all that only `data`, the entries just fitted, can say about the side information."""
    side = fitted.units.side
    if side.covariates is None and not side.features:
        return fitted
    with Isolated(0, fitted.device), torch.no_grad():
        some = data._spread(MOST // shards.processes())
        features = {m: _selected(fitted, some, m) for m in side.features if is_informed(fitted, m)}
        side = replace(side, features=side.features | features, confounding=confounding(fitted, data))
    return replace(fitted, units=replace(fitted.units, side=side))


def is_informed(fitted: Fitted, mode: Hashable) -> bool:
    """Whether the model regresses on a mode's features at all."""
    tables = tuple(features_site(site(mode)) for site in (factor_site, bias_site))
    return any(name.endswith(tables) for name in fitted.beliefs)


def _selected(fitted: Fitted, data: Observations, mode: Hashable) -> FittedFeatures:
    """The features of `mode`, with offsets for what each predictor would lose if its labels were new."""
    side = fitted.units.side
    features = replace(side.features[mode], selection={})
    units = replace(fitted.units, side=replace(side, features=side.features | {mode: features}))
    empty = fitted.empty | {mode: torch.ones(data.size[mode], dtype=torch.bool)}
    blind = replace(fitted, units=units, empty=empty)
    others, each = [other for other in data.modes if other != mode], []
    for known, new in zip(*(Query(fit, data, warn=False).means() for fit in (fitted, blind)), strict=True):
        level, offsets = shrunken_offsets(known - new, [(data.index[m], data.size[m]) for m in others])
        each.append([np.array([level]), *(table.cpu().numpy() for table in offsets)])
    tables = map(np.stack, zip(*each, strict=True))
    return replace(features, selection=dict(zip([mode, *others], tables, strict=True)))
