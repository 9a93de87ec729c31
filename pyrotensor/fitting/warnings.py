"""What a fit that has just ended should warn of."""

from pyrotensor.data import Observations
from pyrotensor.posterior.posterior import Posterior
from pyrotensor.tracing.reader import ModelReader


def warnings_about(posterior: Posterior, data: Observations, reader: ModelReader, is_default: bool) -> list[str]:
    fitted, found = posterior._fitted, []
    if data.times is not None and fitted.clock is None:
        found.append(f"{type(fitted.model).__name__} ignores the data's times, in column {data._time_name!r}")
    check = fitted.check  # the default's chains are short, and need not mix if their predictions have held
    if not posterior.converged and not (is_default and fitted.sampled and check.beats_biases and not check.doubts()):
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
