"""How each kind of model is fitted."""

from functools import partial, singledispatch
from typing import Any

from pyrotensor.fitting.call import Call
from pyrotensor.fitting.coupled import CoupledTask
from pyrotensor.fitting.driver import drive
from pyrotensor.fitting.ensemble import fit_ensemble
from pyrotensor.fitting.task import TableTask
from pyrotensor.models.coupled import Coupled
from pyrotensor.models.ensemble import Ensemble
from pyrotensor.posterior import Posterior


@singledispatch
def solve(model: Any, data: Any, call: Call) -> Posterior:
    """`data` are as the model has `_prepared` them."""
    return drive(TableTask, model, data, call)


solve.register(Coupled, partial(drive, CoupledTask))
solve.register(Ensemble, fit_ensemble)
