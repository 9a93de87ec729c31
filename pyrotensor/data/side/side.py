"""Side information, as a fit has encoded it: the rows' covariates, and the labels' features."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations
from pyrotensor.data.side.encoding import Encoding
from pyrotensor.data.side.features import Features, FittedFeatures
from pyrotensor.data.side.variables import Variables
from pyrotensor.errors import DataError
from pyrotensor.ops import shards

MOST_NUMBERS = 2**28  # of the covariates that are no categories, in all rows


class Encoded(NamedTuple):
    """Each entry's `numbers`, and for each category its level and the count of levels."""

    numbers: Tensor
    categories: dict[Hashable, tuple[Tensor, int]]


@dataclass(frozen=True, eq=False)
class Side:
    """`confounding` has more variance for the coefficients in each site of the covariates.

    `slopes` are the part of the numbers' coefficients that is far beyond the unit, and taken as known.
    """

    covariates: Encoding | None = None
    features: dict[Hashable, FittedFeatures] = field(default_factory=dict)
    confounding: dict[str, np.ndarray] = field(default_factory=dict)
    slopes: np.ndarray | None = None

    def extended(self, data: Observations) -> "Side":
        """With the further features that `data` bring, and their covariates' new levels."""
        if self is NOTHING:
            return self
        covariates = self.covariates
        if covariates is not None and data._covariates is not None:
            covariates = covariates.extended(data._covariates)
        features = {mode: known.extended(data._features.get(mode)) for mode, known in self.features.items()}
        return replace(self, covariates=covariates, features=features)

    def encoded(self, data: Observations, centred: bool) -> Encoded:
        """Rows with no covariates get the average ones, and no category."""
        encoding, variables, like = self.covariates, data._covariates, data.values
        assert encoding is not None
        if (cells := len(data) * len(encoding.names)) > MOST_NUMBERS:
            raise DataError(
                f"the covariates have {cells:,} numbers, and the limit is {MOST_NUMBERS:,}: give those that "
                "describe a label as its features, and put columns of 0 and 1 back into one of categories"
            )
        mean = like.new_tensor(encoding.row(encoding.mean))
        origin = mean if centred else like.new_tensor(encoding.row(0.0))
        if variables is None:
            return Encoded((mean - origin).expand(len(data), -1), {})
        if variables.derived.get("key") != (key := (encoding, centred, like.device)):
            coded = encoding.coded(variables)
            codes = torch.tensor(coded.codes.T.copy(), device=like.device)
            categories = {name: (codes[k], len(coded.levels[name])) for k, name in enumerate(coded.levels)}
            numbers = like.new_tensor(encoding.numbers(coded).toarray()) - origin
            variables.derived.update(key=key, encoded=Encoded(numbers, categories))
        return variables.derived["encoded"]


NOTHING = Side()


@memoised
def side_of(data: Observations, bends: int) -> Side:
    """The encodings that these entries set."""
    if data._covariates is None and not data._features:
        return NOTHING
    features, covariates = {}, None
    for mode, given in data._features.items():
        counts = shards.total(data.index[mode].bincount(minlength=data.size[mode]))[0].cpu().numpy()
        every = reduce(Features.joined, shards.each(given))
        features[mode] = FittedFeatures.of(mode, every, data.labels[mode][counts > 0], bends)
    if data._covariates is not None:
        rows = reduce(Variables.joined, shards.each(data._covariates))
        covariates = Encoding.of(rows, shards.joined(data._weights_or_ones()).cpu().numpy())
    return Side(covariates, features)
