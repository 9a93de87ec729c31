"""How right, and how slow, are the parts that are not conjugate? Arguments: "accuracy", "speed"."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from report import chosen, load, publish

import pyrotensor as pt
from pyrotensor.infer import CMM, EP, Gibbs

PRIORS = {
    "Laplace": lambda zero: dist.Laplace(zero, 1.0),
    "StudentT": lambda zero: dist.StudentT(3.0, zero, 1.0),
    "HalfNormal": lambda zero: dist.HalfNormal(zero + 1),
    "Exponential": lambda zero: dist.Exponential(zero + 1),
    "Gamma": lambda zero: dist.Gamma(zero + 2, 2.0),
    "Uniform": lambda zero: dist.Uniform(zero, 2.0),
}
DRAWS = 2000


def regression(prior: Any, x: torch.Tensor, y: torch.Tensor) -> None:
    w = pyro.sample("w", prior.to_event(1))
    pyro.sample("y", dist.Normal(pt.contract("nd,d->n", x, w), 2.0).to_event(1), obs=y)


def accuracy() -> Iterator[dict[str, Any]]:
    """Four weights and 60 rows. The noise is large and two weights are near 0, so the prior matters."""
    for name, make in PRIORS.items():
        pyro.set_rng_seed(0)
        x = torch.randn(60, 4) + 0.3
        arguments = make(torch.zeros(4)), x, x @ torch.tensor([1.5, 0.5, 0.0, -0.1]) + 2 * torch.randn(60)
        nuts = pyro.infer.MCMC(
            pyro.infer.NUTS(regression, jit_compile=True), DRAWS, 300, disable_progbar=True
        )
        nuts.run(*arguments)
        exact, row = nuts.get_samples()["w"], {"prior": name}
        for method, count in (("ep", 30), ("gibbs", DRAWS)):
            beliefs = pt.Beliefs()
            sweeps = getattr(pt.poutine, method)(None, beliefs).sweeps(regression, *arguments)
            means = torch.stack([beliefs["w"].mean for _ in zip(range(count), sweeps, strict=False)])
            mean, std = (
                (means[-1], beliefs["w"].variance.sqrt()) if method == "ep" else (means.mean(0), means.std(0))
            )
            row[f"{method}'s mean"] = f"{((mean - exact.mean(0)) / exact.std(0)).abs().max():.2f}"
            row[f"{method}'s std"] = f"{(std / exact.std(0) - 1).abs().max():.0%}"
        yield row


class Laplace(pt.priors.Prior):
    def sample(self, name: str, shape: tuple[int, ...], data: pt.Observations) -> torch.Tensor:
        return pyro.sample(name, PRIORS["Laplace"](data.values.new_zeros(shape)).to_event(len(shape)))


class Pointed(pt.likelihoods.Likelihood):
    def distribution(self, predictor: torch.Tensor) -> Any:
        return dist.Laplace(predictor, pyro.sample("scale", dist.LogNormal(0.0, 1.0)))


@dataclass(frozen=True)
class Noisy(pt.likelihoods.Likelihood):
    spread: pt.Decomposition = pt.Biases()

    def distribution(self, predictor: torch.Tensor, spread: torch.Tensor) -> Any:
        return dist.Normal(predictor, spread.exp())


def speed() -> Iterator[dict[str, Any]]:
    """A sweep of CP(5) on alog, as a multiple of that with Gaussian parts under the same method."""
    methods = {"cmm": CMM(sweeps=8), "ep": EP(sweeps=8), "gibbs": Gibbs(warmup=4, draws=4, chains=1)}
    parts: dict[str, Any] = {
        "a Laplace prior": {"factors": Laplace()},
        "a Laplace likelihood with a learned scale": {"likelihood": Pointed()},
        "a second predictor for the noise": {"likelihood": Noisy()},
    }
    train = load("alog")[0]

    def seconds(method: Any, **options: Any) -> float:
        return float(pt.fit(pt.CP(5, **options), train, method).history["seconds"].diff().median())

    for name, options in parts.items():
        yield {"part": name} | {
            key: f"{seconds(m, **options) / seconds(m):.0f}" for key, m in methods.items()
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    for table in chosen(["accuracy", "speed"]):
        publish(f"any_part.py {table}", globals()[table](), keys=0)
