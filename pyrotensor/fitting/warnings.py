"""What a fit that has just ended should warn of."""

from pyrotensor.data import Observations
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.infer.mcmc.mixing import PROBED, verdict
from pyrotensor.posterior.posterior import Posterior


def warnings_about(
    posterior: Posterior, data: Observations, reader: ModelReader, is_default: bool
) -> list[str]:
    fitted, found = posterior._fitted, []
    if data.times is not None and fitted.clock is None:
        found.append(f"{type(fitted.model).__name__} ignores the data's times, in column {data._time_name!r}")
    check = fitted.check
    excused = is_default and fitted.sampled and check.cells and not (check.is_doubted or check.is_rough)
    if not posterior.converged and not excused:  # the default's short chains are judged by their predictions
        found.append(unfinished(posterior, data, is_default))
    return found + posterior._warnings(data, reader)


def unfinished(posterior: Posterior, data: Observations, is_default: bool) -> str:
    method, history = posterior.method, posterior.history
    message = f"{method} has not converged in {len(history):,} {history.index.name}s"
    if "r_hat" not in history:
        return f"{message}; allow it more"
    if history["r_hat"].isna().all():
        return f"{message}: each chain needs at least four stored draws to show it"
    message += f": R-hat is {history['r_hat'].iloc[-1]:.2f} or more on a twentieth of the predictions"
    if is_default:
        return (
            f"{message}. The cells leave several fits plausible, and predictions average over a few of them. "
            "A lower rank has fewer, and method=pt.infer.Gibbs(chains=8) averages over more"
        )
    chains = posterior._by_chain(data._spread(PROBED))
    alone = min(verdict(chain[None])[0]["r_hat"] for chain in chains)
    if len(chains) == 1 or alone > (1 + history["r_hat"].iloc[-1]) / 2:
        return f"{message}. The chains are still moving: give them more warmup and draws"
    return (
        f"{message}. The chains have settled in different modes, which more draws will not join. Predictions "
        "average over them, so chains=8 makes those surer. A lower rank has fewer modes"
    )
