"""Features of the labels, from which cells have an entry and not from their values.

Cells are seldom observed at random: a film that many have rated is a better one, and the films that a user
chose to rate show a taste before any rating does.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from pyrotensor.data.memo import memoised
from pyrotensor.data.observations import Observations
from pyrotensor.data.side.features import Features

POWER_STEPS = 8  # toward the leading singular vectors


@memoised
def with_pattern(data: Observations, columns: int) -> Observations:
    """`data`, with so many features for each mode that has none."""
    found = {mode: _features(data, mode, columns) for mode in data.modes if mode not in data._features}
    return replace(data, _features={**found, **data._features})


def _features(data: Observations, mode: Hashable, columns: int) -> Features:
    """The log of a label's count of entries, and the principal components of the labels that it meets."""
    seen, positions, counts = np.unique(
        data.index[mode].cpu().numpy(), return_inverse=True, return_counts=True
    )
    table = pd.DataFrame({"log entries": np.log(counts)}, data.labels[mode][seen])
    meetings = [
        scipy.sparse.csr_array((np.ones(len(positions)), (positions, data.index[other].cpu().numpy())))
        for other in data.modes
        if other != mode
    ]
    if meetings and columns > 1:
        matrix = scipy.sparse.hstack(meetings, format="csr").sqrt() * counts[:, None] ** -0.5
        basis = np.random.default_rng(0).normal(size=(len(seen), columns - 1))
        for _ in range(POWER_STEPS):
            basis = np.linalg.qr(matrix @ (matrix.T @ basis))[0]
        table = table.join(pd.DataFrame(basis, table.index).add_prefix("pattern "))
    return Features.read(mode, table)
