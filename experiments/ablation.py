"""What does each constant of pyrotensor/settings.py gain? Each is switched off in turn. Arguments name some.

A constant is tried on the cases of its groups that read it. The error is the RMSE against the truth on a
planted table, and on a benchmark the RMSE, or one less the AUC, on a fifth of the training rows.
"""

import math
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from any_part import Pointed
from report import chosen, load, publish
from tables import Table, bent, in_time, planted, product, rippling, steep, with_offsets

import pyrotensor as pt
from pyrotensor import likelihoods, priors, settings
from pyrotensor.infer import ADF, CMM, NUTS, SVI
from pyrotensor.zoo import BASS, BCTT, POND, POST, SBDT

NEVER = 10**12
PROBIT = likelihoods.Probit()
USUAL = {name: value for name, value in vars(settings).items() if name.isupper()}


class Heavy(priors.Prior):
    def sample(self, name: str, shape: tuple[int, ...], data: pt.Observations) -> torch.Tensor:
        return pyro.sample(name, dist.StudentT(3.0, data.values.new_zeros(shape), 1.0).to_event(len(shape)))


class Distances(pt.Decomposition):
    def predictor(self, data: pt.Observations) -> torch.Tensor:
        rows = [(self.sample_factor(data, mode, (self.rank,)), data.index[mode]) for mode in data.modes]
        return pt.entrywise(lambda a, b: (a - b).square().sum().neg().exp() * 4, *rows)


Case = Callable[[], float]


def on_table(table: Table, kind: Any = pt.CP, method: Any = None, **options: Any) -> Case:
    def error() -> float:
        mean = pt.fit(kind(table.rank, **options), table.train, method).predict(table.test)["mean"]
        return float(((mean - table.test["truth"]) ** 2).mean() ** 0.5)

    return error


@cache
def benchmark(name: str) -> tuple[pt.Observations, pt.Observations]:
    train, held = load(name)[0].split()
    return train, held._spread(20_000)


def on_benchmark(name: str, model: pt.Decomposition, method: Any = None) -> Case:
    def error() -> float:
        scores = pt.fit(model, benchmark(name)[0], method).score(benchmark(name)[1])
        return 1 - scores["auc"] if "auc" in scores else scores["rmse"]

    return error


def extra_components(seed: int, method: str) -> Case:
    """One more than the number of components that are selected beyond the two that were planted."""

    def count() -> float:
        torch.manual_seed(seed)
        cells = torch.randint(15, (2000, 3))
        y = math.prod(torch.randn(15, 2)[labels] for labels in cells.T).sum(1) + 0.3 * torch.randn(2000)
        posterior = pt.fit(pt.CP(6, core=priors.SpikeAndSlab()), pt.Observations.from_coo(cells, y), method)
        return 1.0 + abs(posterior.core().selected.sum() - 2)

    return count


def classes(seed: int, events: int = 3000, labels: int = 15, method: Any = None) -> Case:
    """The perplexity of planted events, as a multiple of the truth's."""

    def perplexity() -> float:
        torch.manual_seed(seed)
        hidden, profiles = (
            torch.randint(8, (events,)),
            dist.Dirichlet(torch.full((3, 8, labels), 0.2)).sample(),
        )
        cells = torch.stack(
            [torch.multinomial(table, events, True)[hidden, torch.arange(events)] for table in profiles], 1
        )
        data = pt.Observations.from_coo(cells, torch.ones(events))
        truth = profiles[torch.arange(3), :, cells].prod(1).mean(1).log().mean()
        return math.exp(pt.fit(pt.LatentClass(8), data, method).score(data)["nll"] + truth)

    return perplexity


def collinear(seed: int) -> Case:
    """A regression on 20 columns that are nearly the same, with a sparse prior."""

    def model(x: torch.Tensor, y: torch.Tensor) -> None:
        w = pyro.sample("w", pt.distributions.SpikeAndSlab(0.2).expand([20]).to_event(1))
        pyro.sample("y", dist.Normal(pt.contract("nd,d->n", x, w), 0.5).to_event(1), obs=y)

    def error() -> float:
        torch.manual_seed(seed)
        x, beliefs = torch.randn(540, 1) + 0.3 * torch.randn(540, 20), pt.Beliefs()
        f = x[:, :3].sum(1)
        y = f[:40] + 0.5 * torch.randn(40)
        for _ in range(30):
            pt.poutine.ep(model, beliefs)(x[:40], y)
        return float((x[40:] @ beliefs["w"].mean - f[40:]).square().mean().sqrt())

    return error


SMALL = ADF(batch_size=500)
GROUPS: dict[str, list[Case]] = {
    "only batches": [
        on_table(planted(seed, values, most=4000), method="adf", likelihood=likelihood)
        for values, likelihood in (("counts", likelihoods.Poisson()), ("yes/no", PROBIT))
        for seed in range(4)
    ],
    "fits": [
        *(on_table(planted(seed)) for seed in range(10)),
        *(on_table(planted(seed, "outliers")) for seed in (10, 11)),
        on_table(planted(12, most=3000), pt.Tucker),
        on_benchmark("alog", pt.CP(5), "cmm"),
    ],
    "offsets": [on_table(with_offsets(planted(seed), std)) for seed, std in enumerate((20, 100))],
    "other priors": [
        *(collinear(seed) for seed in range(3)),
        *(on_table(planted(seed, most=2000), method=CMM(sweeps=20), factors=Heavy()) for seed in (30, 31)),
        *(on_table(planted(seed, most=2000), BASS, method) for seed in (32, 33) for method in ("cmm", SMALL)),
        on_benchmark("alog", BASS(5)),
    ],
    "other likelihoods": [
        on_table(planted(20, "yes/no", most=2000), method="cmm", likelihood=PROBIT),
        on_table(planted(21, "outliers", most=2000), method="cmm", likelihood=Pointed()),
        on_benchmark("alog", pt.CP(5, likelihood=Pointed()), CMM(sweeps=15)),
    ],
    "ranks": [extra_components(seed, method) for seed in range(2) for method in ("cmm", "ep")],
    "choice": [
        *(on_table(planted(seed, most=2500)) for seed in range(4)),
        on_benchmark("alog", pt.CP(10)),
        on_benchmark("dblp-temporal", pt.Tucker(2)),
    ],
    "streams": [
        *(on_table(planted(seed), POST, SMALL) for seed in range(4)),
        *(on_table(planted(seed), pt.CP, ADF()) for seed in (4, 5)),
        on_table(planted(6), POST, SMALL, factors=priors.Gaussian()),
        on_table(planted(7, "yes/no"), POST, SMALL, likelihood=PROBIT),
        on_benchmark("alog", POST(5)),
        on_benchmark("alog", POST(5, bias=True)),
        on_benchmark("alog", POST(5, factors=priors.Gaussian())),
    ],
    "long streams": [on_benchmark("acc", POST(8))],
    "large fits": [on_benchmark("acc", pt.CP(8), CMM(sweeps=3))],
    "networks": [on_table(bent(seed), pt.Neural, CMM(sweeps=15), widths=(20, 20)) for seed in (0, 1)],
    "small networks": [
        on_table(
            product(seed),
            pt.Neural,
            CMM(sweeps=8),
            widths=(8,),
            activation="tanh",
            factors=priors.Gaussian(),
            bias=False,
        )
        for seed in range(6)
    ],
    "network streams": [
        on_table(bent(2), SBDT, SMALL),
        on_table(bent(3, "yes/no"), SBDT, SMALL, likelihood=PROBIT),
        on_benchmark("alog", SBDT(8)),
    ],
    "large network streams": [
        on_benchmark("acc", SBDT(8)),
        on_benchmark("dblp-binary", SBDT(8, likelihood=PROBIT)),
    ],
    "steep functions": [
        on_table(steep(seed), Distances, method) for seed in (0, 1) for method in ("cmm", SMALL)
    ],
    "cycles": [on_table(rippling(seed), pt.Biases, series=priors.Matern()) for seed in range(2)],
    "time": [
        *(on_table(in_time(seed, cycles), BCTT) for seed, cycles in enumerate((1, 4, 10))),
        on_table(in_time(3, 0.3, drift=3.0), BCTT, bias=True),
    ],
    "drift": [on_benchmark("movielens", BCTT(3, bias=True))],
    "classes": [classes(seed) for seed in range(3)],
    "large classes": [classes(3, 400_000, 100, pt.infer.CMM(sweeps=5))],
    "svi": [on_table(planted(seed, most=2000), method=SVI(steps=150)) for seed in (0, 1)],
    "svi to the end": [on_table(planted(2, most=1500), method="svi", factors=priors.Gaussian(), bias=False)],
    "large svi": [on_benchmark("movielens", pt.CP(3), SVI(steps=40))],
    "processes": [on_table(bent(4), POND, SVI(steps=100), inducing=30)],
    "large processes": [on_table(bent(5, entries=60_000), POND, SVI(steps=20), inducing=30)],
    "nuts": [
        on_table(planted(2, most=500), method=NUTS(warmup=15, draws=10, chains=1), factors=priors.Gaussian())
    ],
}

# Each constant's value when it is off, or for a size the plainer choice, and the groups that it is tried on.
OFF: dict[str, tuple[Any, str]] = {
    "STARTS": (1, "fits"),
    "START_AGREEMENT": (0, "fits"),
    "WARM_SWEEPS": (1, "fits"),
    "WARM_CONFIDENCE": (1, "fits"),
    "SPECTRAL_ITERATIONS": (1, "fits"),
    "SPECTRAL_SAMPLE": (NEVER, "large fits"),
    "SPECTRAL_CLIP": (NEVER, "fits"),
    "MOMENTUM_LAG": (NEVER, "fits"),
    "TOLERANCE": (0.01, "fits"),
    "SURROGATE_STEP": (1.0, "other likelihoods"),
    "PRIOR_SITE_STEP": (1.0, "other priors"),
    "WIDEST_SITE": (1e12, "other priors"),
    "PRUNE_EVERY": (NEVER, "ranks"),
    "TRIAL_SWEEPS": (1, "ranks, time"),
    "OUTLIER_KURTOSIS": (NEVER, "choice"),
    "SMALL_TABLE": (0, "fits, choice"),
    "SEARCH_BUDGET": (0, "fits"),
    "WIDEST_UNIT": (NEVER, "offsets"),
    "FEW_ENTRIES": (0, "choice"),
    "EP_ENTRIES": (NEVER, "choice"),
    "ROW_STEP": ((-0.01, 0.01), "streams"),
    "MEAN_STEP": ((0.0, 0.0), "streams"),
    "ROW_PRECISION": (1.0, "streams"),
    "BIAS_PRECISION": (1.0, "streams"),
    "FIRST_NOISE_PRECISION": (1.0, "streams, svi"),
    "NOISE_FADING": (0, "streams"),
    "RICH_BATCH": (NEVER, "streams"),
    "WARM_MARGIN": (0.0, "streams"),
    "BATCH_TOLERANCE": (0.0, "streams"),
    "BATCH_SIZE": (NEVER, "streams"),
    "REVISITS": (0, "only batches"),
    "PRIOR_ROUNDS": (1, "streams, long streams"),
    "PRIOR_SAMPLE": (NEVER, "long streams"),
    "PRIOR_SPACING": (NEVER, "long streams"),
    "LONG_STREAM": (NEVER, "long streams"),
    "BATCH_SHARE": (1, "long streams"),
    "LONG_STREAM_TOLERANCE": (1, "long streams"),
    "RICH_ENTRIES": (0, "choice, network streams"),
    "DESCENT_STEPS": (0, "networks, steep functions, processes"),
    "DESCENT_BUDGET": (NEVER, "large processes"),
    "TANGENT_MISS": (NEVER, "networks, small networks, steep functions"),
    "NEWTON_ITERATIONS": (20, "network streams"),
    "WEIGHT_STEP": (0.01, "network streams"),
    "LINKED_WEIGHT_STEP": (0.9, "network streams, large network streams"),
    "NETWORK_MEAN_STEP": ((0.2, 0.6), "network streams, large network streams"),
    "NETWORK_NOISE_PRECISION": (10.0, "network streams"),
    "NETWORK_SWEEPS": (NEVER, "network streams, large network streams"),
    "FIRST_LENGTHSCALE": (0, "time, drift"),
    "UNEXPLAINED": (NEVER, "time, drift"),
    "HELD_BIAS_VARIANCE": (1.0, "time, drift"),
    "KERNEL_STEP": (10.0, "time"),
    "KERNEL_STEP_GROWTH": (1.0, "time, cycles, drift"),
    "MIXTURE_STARTS": (1, "classes"),
    "MIXTURE_BUDGET": (NEVER, "large classes"),
    "MIXTURE_FIRST_STEPS": (1, "classes"),
    "GUIDE_WIDTH": (1.0, "svi"),
    "SVI_STEP": (0.001, "svi"),
    "SVI_WINDOW": (10, "svi to the end"),
    "SVI_HALVINGS": (0, "svi to the end"),
    "SVI_BATCH": (NEVER, "large svi"),
    "POINT_STEP": (0.0, "processes"),
    "LOCAL_DRAWS": (1, "processes"),
    "FUNCTION_SAMPLE": (NEVER, "large processes"),
    "SVI_FUNCTION_BATCH": (2**15, "large processes"),
    "NUTS_DEPTH": (10, "nuts"),
}


def look_up(values: dict[str, Any], read: set[str], name: str) -> Any:
    if name not in values:
        raise AttributeError(name)
    read.add(name)
    return values[name]


def run(case: Case, changed: dict[str, Any]) -> tuple[float, float, set[str]]:
    """The error, the processor's seconds, and the constants that were read."""
    read: set[str] = set()
    vars(settings)["__getattr__"] = partial(look_up, USUAL | changed, read)
    for name in USUAL:
        vars(settings).pop(name, None)
    began = time.process_time()
    try:
        error = case()
    except (pt.DataError, torch.linalg.LinAlgError):
        error = math.inf
    return error if error >= 0 else math.inf, time.process_time() - began, read


@cache
def usual(case: Case) -> tuple[float, float, set[str]]:
    """The second run, since the first may load data and compile loops."""
    run(case, {})
    return run(case, {})


def rows() -> Iterator[dict[str, Any]]:
    for name in chosen(OFF):
        value, groups = OFF[name]
        cases = [case for group in groups.split(", ") for case in GROUPS[group] if name in usual(case)[2]]
        before, after = list(map(usual, cases)), list(map(partial(run, changed={name: value}), cases))
        ratios = [new[0] / old[0] for old, new in zip(before, after, strict=True)]
        yield {
            "constant": f"`{name}`",
            "off": {NEVER: "no limit"}.get(value, str(value)),
            "cases": f"{len(cases)} {groups}",
            "error": statistics.geometric_mean(ratios),
            "at best": min(ratios),
            "at worst": max(ratios),
            "time": f"{sum(new[1] for new in after) / sum(old[1] for old in before):.2f}",
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    publish("ablation.py", rows(), keys=1)
