"""What a fit that has just ended should warn of."""

import torch

from pyrotensor.data import Observations
from pyrotensor.latents.families import ChainBelief
from pyrotensor.models.joint import Joint
from pyrotensor.posterior.density_posterior import DensityPosterior
from pyrotensor.posterior.predict.query import Query
from pyrotensor.posterior.result import Result
from pyrotensor.posterior.rows import read_rows
from pyrotensor.tracing.reader import ModelReader

NEGATIVE_MASS = 0.1


def doubts_about(posterior: Result, data: Observations, reader: ModelReader) -> list[str]:
    fitted, doubts = posterior._fitted, []
    if data.times is not None and fitted.clock is None:
        doubts.append(
            f"{type(fitted.model).__name__} ignores the data's times, in column {data._time_name!r}"
        )
    if isinstance(posterior, DensityPosterior) and posterior.negative_mass > NEGATIVE_MASS:
        doubts.append(
            f"the expansion has a mass of {posterior.negative_mass:.2f} below zero, which is cut off: the "
            "rows may be too few for the columns, or the density too sharp for the size of the basis"
        )
    if not posterior.converged:
        doubts.append(_unfinished(posterior))
    if isinstance(fitted.model, Joint):
        return doubts
    yes_no = reader.observed["y"].fn.support is torch.distributions.constraints.boolean
    chains = {name for name, belief in fitted.beliefs.items() if isinstance(belief, ChainBelief)}
    given = chains and not any(f"{name}.lengthscale" in fitted.beliefs for name in chains)
    if fitted.clock is not None and fitted.clock.start == fitted.clock.end and not given:
        doubts.append(
            "the data have only one time, which shows no rate of change; give a lengthscale, or more times"
        )
    if yes_no and len(data) == fitted.entries and bool((data.values == data.values[0]).all()):
        doubts.append("the yes/no data has one class only; with_negatives() adds zeros to a table of events")
    sample = data._spread(20_000 if fitted.linearised else 2000)
    if Query(fitted, read_rows(fitted, sample)).collapsed():
        doubts.append(
            "the factors have collapsed, and add less to the predictions than their own uncertainty: the "
            "data may have no interactions between modes, or too few entries a label to show them"
        )
    return doubts


def _unfinished(posterior: Result) -> str:
    method, history = posterior.method, posterior.history
    doubt = f"{method} has not converged in {len(history):,} {history.index.name}s"
    if "r_hat" not in history:
        return f"{doubt}; allow it more"
    if history["r_hat"].isna().all():
        return f"{doubt}: each chain needs at least four stored draws to show it"
    return (
        f"{doubt}: R-hat is {history['r_hat'].iloc[-1]:.2f} or more on a tenth of the predictions. They "
        "average over the chains, which may be in different modes; more draws or chains make that surer"
    )
