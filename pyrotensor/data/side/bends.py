"""Further columns through which a number acts as a broken line, and not as a straight one."""

from collections.abc import Hashable

import numpy as np
import scipy

from pyrotensor.data.side.variables import Variables

Bends = dict[Hashable, np.ndarray]  # by column, the values at which its slope may change


def bends_of(variables: Variables, count: int) -> Bends:
    """At so many quantiles of each column, as far as those differ and lie within its range."""
    found, numbers = {}, variables.numbers.tocsc()
    for k, name in enumerate(variables.numeric if count else ()):
        values = numbers[:, [k]].toarray().ravel()
        if len(values := values[~np.isnan(values)]):
            places = np.unique(np.quantile(values, np.arange(1, count + 1) / (count + 1), method="lower"))
            if len(places := places[(values.min() < places) & (places < values.max())]):
                found[name] = places
    return found


def bent(variables: Variables, bends: Bends) -> Variables:
    """With each number's excess over each of its bends, whose coefficient is the change of slope there."""
    if not bends:
        return variables
    numbers = variables.numbers[:, [variables.numeric.index(name) for name in bends]].toarray()
    excesses = [(numbers[:, [k]] - places).clip(min=0) for k, places in enumerate(bends.values())]
    names = (f"{name} above {place:.15g}" for name, places in bends.items() for place in places)
    further = scipy.sparse.csr_array(np.hstack(excesses))
    matrix = scipy.sparse.hstack([variables.numbers, further], format="csr")
    return Variables((*variables.columns, *names), matrix, variables.codes, variables.levels)
