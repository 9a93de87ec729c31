"""What a fit that has just ended should warn of."""

from pyrotensor.data import Observations
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.tracing.reader import ModelReader


def warnings_about(posterior: Posterior, data: Observations, reader: ModelReader, is_default: bool) -> list[str]:
    fitted, found = posterior._fitted, []
    if data.times is not None and fitted.clock is None:
        found.append(f"{type(fitted.model).__name__} ignores the data's times, in column {data._time_name!r}")
    excused = is_default and fitted.sampled and fitted.check.cells and not fitted.check.doubts()
    if not posterior.converged and not excused:  # the default's short chains are judged by their predictions
        found.append(_unfinished(posterior))
    return found + posterior._warnings(data, reader)


def _unfinished(posterior: Posterior) -> str:
    method, history = posterior.method, posterior.history
    message = f"{method} has not converged in {len(history):,} {history.index.name}s"
    if "r_hat" not in history:
        return f"{message}; allow it more"
    if history["r_hat"].isna().all():
        return f"{message}: each chain needs at least four stored draws to show it"
    return (
        f"{message}: R-hat is {history['r_hat'].iloc[-1]:.2f} or more on a twentieth of the predictions. They "
        "average over the chains, which may be in different modes; more draws or chains make that surer"
    )
