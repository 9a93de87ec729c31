"""The handlers on plain Pyro models: their distance from Pyro's NUTS, and their time beside NUTS and SVI."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any

import programs
import pyro
import torch
from joblib import Memory
from programs import Case, logistic, poisson, probit
from pyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide
from report import OUT, Row, as_measured
from torch import Tensor

import pyrotensor as pt

Summary = dict[str, tuple[Tensor, Tensor]]  # each latent's means and standard deviations
Maker = Callable[[], Case]
MEANS, STDS = 0.2, 0.2  # the accuracy at which a method is timed
STEPS = 5000  # of SVI
RATES = {autoguide.AutoNormal: 0.1, autoguide.AutoMultivariateNormal: 0.01}  # the second diverges at 0.1


def made(maker: Maker, seed: int) -> Case:
    pyro.set_rng_seed(seed)
    return maker()


def summary(draws: dict[str, Tensor]) -> Summary:
    return {name: (own.mean(0), own.std(0)) for name, own in draws.items()}


def distance(found: Summary, reference: Summary) -> tuple[float, float]:
    """The largest error of a mean, in standard deviations, and the largest relative error of one of those."""
    pairs = [(found[name], reference[name]) for name in found.keys() & reference.keys()]
    means = max(float(((own[0] - true[0]) / true[1]).abs().max()) for own, true in pairs)
    return means, max(float((own[1] / true[1] - 1).abs().max()) for own, true in pairs)


def nuts(case: Case, draws: int, warmup: int = 500, **options: Any) -> dict[str, Tensor]:
    run = MCMC(NUTS(case[0], **options), draws, warmup, disable_progbar=True)
    run.run(*case[1])
    return run.get_samples()


@Memory(OUT / "references", verbose=0).cache
def reference_of(name: str, seed: int) -> Summary:
    """A long run of NUTS, which is kept in out/. Delete it there after a change to a model."""
    case, options = made((REFERRED | LARGE)[name], seed), {"jit_compile": True, "ignore_jit_warnings": True}
    return summary(nuts(case, 2000 if name in LARGE else 4000, target_accept_prob=0.85, **options))


def sweeps(method: str, case: Case) -> Iterator[Summary]:
    beliefs = pt.Beliefs()
    sweep = getattr(pt.poutine, method)(case[0], beliefs)
    batches = zip(*(own.chunk(8) for own in case[1]), strict=True)
    for arguments in batches if method == "adf" else (case[1] for _ in count()):
        sweep(*arguments)
        yield {name: (own.mean, own.variance.sqrt()) for name, own in beliefs.items()}


def fitted(method: str, case: Case, draws: int = 3000) -> Summary:
    """After 20 sweeps, 8 batches, or some `draws`."""
    found = list(islice(sweeps(method, case), draws if method == "gibbs" else 20))
    if method != "gibbs":
        return found[-1]
    return summary({name: torch.stack([own[name][0] for own in found]) for name in found[0]})


def accuracy(name: str, seed: int) -> dict[str, str]:
    reference = reference_of(name, seed)
    found = {
        method: distance(fitted(method, made(SMALL[name], seed)), reference)
        for method in ("ep", "gibbs", "cmm", "adf")
    }
    return {f"`{method}`": f"{means:.2f}, {stds:.0%}" for method, (means, stds) in found.items()}


def descent(guide_of: Any, rate: float, case: Case) -> Iterator[Summary]:
    """Every 100 steps of Adam, whose `rate` falls to a hundredth."""
    pyro.clear_param_store()
    guide = guide_of(case[0])
    svi = SVI(case[0], guide, pyro.optim.ClippedAdam({"lr": rate, "lrd": 0.01 ** (1 / STEPS)}), Trace_ELBO())
    for step in range(1, STEPS + 1):
        svi.step(*case[1])
        if step % 100 == 0:
            quantiles = guide.quantiles([0.5, 0.8413])
            yield {name: (own[0], own[1] - own[0]) for name, own in quantiles.items()}


def time_to_reach(run: Iterator[Summary], reference: Summary) -> tuple[float, tuple[float, float]]:
    """The seconds until the accuracy is reached, or until the run ends, and the distance then."""
    start = time.process_time()
    for found in run:
        if (last := distance(found, reference))[0] < MEANS and last[1] < STDS:
            break
    return time.process_time() - start, last


def speed(name: str, seed: int) -> dict[str, str]:
    """NUTS is timed for 200 draws after 200 of warm-up."""
    reference, case = reference_of(name, seed), made(LARGE[name], seed)
    small = made(SMALL["logistic regression"], seed)
    fitted("ep", small), nuts(small, 2, 2)  # torch loads parts of itself when they are first used
    start = time.process_time()
    short = summary(nuts(case, 200, 200))
    found = {"NUTS": (time.process_time() - start, distance(short, reference))}
    found = {"`ep`": time_to_reach(islice(sweeps("ep", case), 30), reference)} | found
    for guide, rate in RATES.items():
        found[f"`{guide.__name__}`"] = time_to_reach(descent(guide, rate, case), reference)
    return {
        name: f"{seconds:.2f} s ({means:.2f}, {stds:.0%})" for name, (seconds, (means, stds)) in found.items()
    }


def lowering(maker: Callable[[bool], Case], seed: int) -> dict[str, str]:
    """The plain version's time for 30 calls, over that of `pt.contract`. They take turns, in five fits."""
    cases, cells, differences = [made(partial(maker, is_plain), seed) for is_plain in (True, False)], {}, []
    for method in ("cmm", "ep", "adf", "gibbs"):
        seconds = torch.zeros(5, 2)
        for fit in seconds:
            plain, written = beliefs = pt.Beliefs(), pt.Beliefs()
            for k in [0, 1] * 30:
                start = time.process_time()
                getattr(pt.poutine, method)(cases[k][0], beliefs[k])(*cases[k][1])
                fit[k] += time.process_time() - start
        cells[f"`{method}`"] = f"{(seconds[:, 0] / seconds[:, 1]).median():.2f}"
        differences += [float((plain[name].mean - written[name].mean).abs().max()) for name in plain]
    return cells | {"largest difference of a mean": f"{max(differences):.0e}"}


SMALL: dict[str, Maker] = {
    "`a + b * x`, with x near 5 and learned noise": programs.line,
    "logistic regression": partial(programs.regression, logistic),
    "probit regression": partial(programs.regression, probit),
    "Poisson regression": partial(programs.regression, poisson),
    "varying intercepts and slopes": partial(programs.varying, None),
    "the same, logistic": partial(programs.varying, logistic),
    "the same, Poisson": partial(programs.varying, poisson),
    "TrueSkill": programs.trueskill,
    "the clutter problem": programs.clutter,
    "eight schools, not centred": partial(programs.schools, False),
    "eight schools, centred": partial(programs.schools, True),
}
REFERRED = SMALL | {
    "eight schools, centred": partial(programs.schools, False)
}  # NUTS misses the funnel's neck
LARGE: dict[str, Maker] = {
    "logistic regression, 10,000 rows and 10 columns": partial(programs.regression, logistic, 10_000, 10),
    "TrueSkill, 1,000 players and 10,000 games": partial(programs.trueskill, 1000, 10_000),
}
LOWERED = {
    "`(u[i] * v[j]).sum(-1)`, 1,500 entries": programs.factorisation,
    "the same, 100,000 entries": partial(
        programs.factorisation, rows=2000, columns=1000, rank=10, entries=10**5
    ),
    "`z @ w.T`, 100 by 12": programs.pca,
    "the same, 2,000 by 50": partial(programs.pca, rows=2000, columns=50, rank=5),
}
ACCURACY = {"textbook": [Row({"model": name}, partial(accuracy, name), as_measured) for name in SMALL]}
SPEED = {
    "handlers": [Row({"model": name}, partial(speed, name), as_measured) for name in LARGE],
    "lowering": [
        Row({"model": name}, partial(lowering, maker), as_measured) for name, maker in LOWERED.items()
    ],
}
