"""Every continuous distribution of single numbers, as a prior and as a likelihood, against quadrature.

Each problem has one unknown. The model holds independent copies of it, so a few sweeps give many draws.
"""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints, transforms

import pyrotensor as pt
from pyrotensor.infer.mcmc.taped import taped
from tests.helpers import quick_fit
from tests.scalars import ENDS, OF_PYRO, OTHERS, SCALARS, candidates

pytestmark = pytest.mark.usefixtures("float64")

HANDLERS = ["cmm", "ep", "adf", "gibbs"]
BOTH = pytest.mark.usefixtures("either_engine")
COPIES = 48
SLOW = {"Stable", "StableWithLogProb"}  # each density is an integral
NO_PARAMETER = {"ImproperUniform", "TruncatedPolyaGamma"}  # through which a predictor could act
REFUSED = dict.fromkeys(SLOW, HANDLERS) | {"Uniform": ["cmm", "gibbs"]}  # as a likelihood


def cases(names):
    """One in eleven is quick, which goes through the handlers in turn."""
    pairs = [(name, method) for name in names for method in HANDLERS]
    is_quick = (name == "Gumbel" or (k % 11 == 0 and name not in SLOW) for k, (name, _) in enumerate(pairs))
    return [
        pytest.param(*pair, marks=() if quick else pytest.mark.long)
        for pair, quick in zip(pairs, is_quick, strict=True)
    ]


def log_density(fn, value, ends=(-torch.inf, torch.inf)):
    with pyro.validation_enabled(False):
        fn = fn()
        is_inside = fn.support.check(value) & (ends[0] < value) & (value < ends[1])
        return fn.log_prob(value).where(is_inside, -torch.inf).nan_to_num(-torch.inf)


@cache
def prior_on_a_grid(name):
    grid = torch.linspace(-12, 12, 600 if name in SLOW else 4800)
    ends = ENDS.get(name, (-torch.inf, torch.inf))
    return grid, log_density(lambda: SCALARS[name](0 * grid), grid, ends)


def moments(grid, log_weights):
    weights = log_weights.softmax(0)
    return (mean := weights @ grid), (weights @ (grid - mean) ** 2).sqrt()


def fitted(method, model, y, copies=COPIES, draws=24):
    """The mean and the std of w. Each copy has all of `y`, of which a stream gets a third at a time."""
    beliefs, data = pt.Beliefs(), (torch.arange(copies).repeat(len(y)), y.repeat_interleave(copies))
    if method == "adf":
        for batch in zip(*(part.chunk(3) for part in data), strict=True):
            pt.poutine.adf(model, beliefs)(*batch)
    else:
        sweeps, kept = getattr(pt.poutine, method)(None, beliefs).sweeps(model, *data), []
        for _ in range(draws if method == "gibbs" else 6):
            next(sweeps)
            kept.append(beliefs["w"].mean)
    if method == "gibbs":
        return torch.stack(kept[3:]).mean(), torch.stack(kept[3:]).std()
    return beliefs["w"].mean[0], beliefs["w"].variance[0].sqrt()


def assert_near(found, exact, means, stds):
    assert abs(found[0] - exact[0]) < means * exact[1], (found, exact)
    assert abs(found[1] / exact[1] - 1) < stds, (found, exact)


def measured(prior, noise):
    def model(copy, y):
        w = pyro.sample("w", prior.to_event(1))
        pyro.sample("y", dist.Normal(pt.contract("n->n", (w, copy)), noise).to_event(1), obs=y)

    return model


def under(likelihood):
    def model(copy, y):
        w = pyro.sample("w", dist.Normal(torch.zeros(COPIES), 0.5).to_event(1))
        pyro.sample("y", likelihood(pt.contract("n->n", (w, copy))).to_event(1), obs=y)

    return model


def test_the_catalogue_has_all_that_pyro_has():
    assert set(candidates()) - set().union(*OTHERS.values()) == set(OF_PYRO)
    assert all(type(make(torch.zeros(2))).__name__ == name for name, make in OF_PYRO.items())


@BOTH
@pytest.mark.parametrize(("name", "method"), cases(SCALARS))
def test_as_the_prior_of_a_weight(name, method):
    y, (grid, log_prior) = torch.tensor([0.3, 1.5, 0.9]), prior_on_a_grid(name)
    copies = (17 if name in SLOW else COPIES) if method == "gibbs" else 2
    found = fitted(method, measured(SCALARS[name](torch.zeros(copies)), 1.5), y, copies)
    exact = moments(grid, log_prior + dist.Normal(grid[:, None], 1.5).log_prob(y).sum(1))
    assert_near(found, exact, *((0.2, 0.2) if method == "gibbs" else (0.02, 0.02)))


@BOTH
@pytest.mark.parametrize(("name", "method"), cases([name for name in SCALARS if name != "StableWithLogProb"]))
def test_as_the_prior_of_a_likelihoods_parameter(name, method):
    """That is the log of the noise's variance, on twelve values. A stream projects a skewed belief thrice."""
    y, (grid, log_prior) = 1.5 * torch.randn(12), prior_on_a_grid(name)
    copies = 32 if method == "gibbs" else 1

    def model(copy, y):
        w = pyro.sample("w", SCALARS[name](torch.zeros(copies)).to_event(1))
        known = pyro.sample("known", dist.Normal(torch.zeros(copies), 1e-3).to_event(1))
        pyro.sample(
            "y", dist.Normal(pt.contract("n->n", (known, copy)), (w[copy] / 2).exp()).to_event(1), obs=y
        )

    exact = moments(grid, log_prior + dist.Normal(0.0, (grid[:, None] / 2).exp()).log_prob(y).sum(1))
    is_gamma = name in ("Chi2", "Exponential", "Gamma")  # whose belief is a Gamma with two derivatives right
    errors = {"adf": (0.65, 0.35), "gibbs": (0.3, 0.25)}.get(method, (0.3 if is_gamma else 0.1, 0.1))
    assert_near(fitted(method, model, y, copies, draws=10), exact, *errors)


@BOTH
@pytest.mark.parametrize(("name", "method"), cases([name for name in SCALARS if name not in NO_PARAMETER]))
def test_as_a_likelihood(name, method):
    make, grid = SCALARS[name], torch.linspace(-3, 3, 1200)
    y = make(torch.full((12,), 0.3)).sample()
    if method in REFUSED.get(name, ()):
        with pytest.raises(pt.UnsupportedError, match=rf"^site 'w': .*\. {method} cannot interpret that"):
            fitted(method, under(make), y)
        return
    log_likelihood = log_density(lambda: make(grid[:, None].expand(-1, 12)), y).sum(1)
    exact = moments(grid, dist.Normal(0.0, 0.5).log_prob(grid) + log_likelihood)
    errors = (0.25, 0.15) if method in ("adf", "gibbs") else (0.05, 0.12)
    assert_near(fitted(method, under(make), y), exact, *errors)


def moved(base, loc, scale):
    return dist.TransformedDistribution(base, [transforms.AffineTransform(loc, scale)])


# Each with the values' centre, their noise, and a range that holds the posterior.
AWKWARD = {
    "flat": (lambda: dist.ImproperUniform(constraints.real, (), ()), 500, 150, (-200, 1200)),
    "flat above 0": (lambda: dist.ImproperUniform(constraints.positive, (), ()), 50, 150, (1e-3, 1200)),
    "masked": (lambda: dist.Normal(0.0, 1.0).mask(False), 500, 150, (-200, 1200)),
    "far in its tail": (lambda: dist.Cauchy(0.0, 1.0), 300, 30, (150, 450)),
    "far, and with no icdf": (lambda: moved(dist.StudentT(4.0), 100.0, 0.01), 100.02, 0.03, (99.8, 100.2)),
    "wide, and with no icdf": (lambda: moved(dist.Gamma(3.0, 1.0), 0.0, 1e4), 2e4, 3e4, (1, 2e5)),
    "beyond one turn": (lambda: dist.VonMises(4.0, 3.0), -2, 1, (-3.1415, 3.1415)),
    "bounded by its shape": (lambda: dist.GeneralizedPareto(0.0, 1.0, -0.4), 2, 1, (1e-3, 2.499)),
    "vague beside the values": (lambda: dist.Laplace(0.0, 1.0), 2, 1e-3, (1.99, 2.01)),
}


@BOTH
@pytest.mark.sampled(every=3)
@pytest.mark.parametrize("method", HANDLERS)
@pytest.mark.parametrize(("prior", "centre", "noise", "ends"), AWKWARD.values(), ids=AWKWARD)
def test_a_prior_that_is_not_of_size_one_around_the_values(prior, centre, noise, ends, method):
    y, grid = torch.full((3,), float(centre)), torch.linspace(*ends, 9000)
    exact = moments(grid, prior().log_prob(grid) + dist.Normal(grid[:, None], noise).log_prob(y).sum(1))
    found = fitted(method, measured(prior().expand([COPIES]), float(noise)), y, draws=60)
    assert_near(found, exact, *((0.2, 0.2) if method == "gibbs" else (0.03, 0.03)))


@pytest.mark.parametrize(
    ("prior", "reason"),
    [
        (lambda: dist.Delta(torch.ones(2)), "has no density"),
        (
            lambda: dist.TransformedDistribution(dist.Normal(torch.ones(2), 1), transforms.AbsTransform()),
            "no log",
        ),
    ],
)
def test_a_prior_with_no_density_is_refused_by_all(prior, reason):
    with pytest.raises(pt.UnsupportedError, match=f"site 'w': .*{reason}.*None of"):
        fitted("ep", measured(prior(), 1.0), torch.ones(3), 2)


def test_bounds_that_a_transform_moves_in_silence_are_refused_by_all():
    shifted = under(lambda f: moved(dist.Exponential(torch.ones(f.shape)), f, 1.0))
    with pytest.raises(pt.UnsupportedError, match="read by 'y', whose bounds depend on a latent"):
        fitted("ep", shifted, torch.ones(3))


@dataclass(frozen=True)
class Drawn(pt.priors.Prior):
    kind: str

    def sample(self, name, shape, data):
        return pyro.sample(name, SCALARS[self.kind](data.values.new_zeros(shape)).to_event(len(shape)))


@dataclass(frozen=True)
class Observed(pt.likelihoods.Likelihood):
    kind: str

    def distribution(self, predictor):
        return SCALARS[self.kind](predictor)


BRIEF = {
    "ep": pt.infer.EP(sweeps=2),
    "adf": pt.infer.ADF(),
    "svi": pt.infer.SVI(steps=3),
    "nuts": pt.infer.NUTS(draws=4, warmup=1, chains=1),
}


@pytest.mark.long
@pytest.mark.parametrize("name", ["Stable"])
def test_each_method_that_a_refusal_names_can_fit_the_model(name, monkeypatch):
    monkeypatch.setattr(pt.settings, "NUTS_DEPTH", 2)
    data = pt.Observations.from_dense(SCALARS[name](torch.zeros(2, 2)).sample().numpy())
    model = pt.CP(1, bias=False, factors=pt.priors.Gaussian(), likelihood=Observed(name))
    with pytest.raises(pt.UnsupportedError, match="cmm cannot") as refusal:
        pt.fit(model, data, "cmm")
    named = re.findall(r"\w+", str(refusal.value).splitlines()[0].rpartition(";")[2].replace(" and ", " "))[
        :-1
    ]
    assert named
    for method in named:
        assert quick_fit(model, data, BRIEF[method]).factor("mode0").mean.notna().all(axis=None)


@pytest.mark.sampled(every=5)
@pytest.mark.usefixtures("short_trajectories")
@pytest.mark.parametrize("method", ["svi", "nuts"])
@pytest.mark.parametrize("name", [*ENDS, "MixtureSameFamily", "GeneralizedPareto", "Gumbel"])
def test_the_gradient_methods_stay_where_a_prior_draws(name, method):
    data = pt.Observations.from_dense(np.array([[9.0, -9.0], [8.0, -7.0]]))
    posterior = quick_fit(pt.CP(1, bias=False, factors=Drawn(name)), data, BRIEF[method])
    low, high = ENDS.get(name, (-np.inf, np.inf))
    means = posterior._fitted.beliefs["factor_mode1"].mean
    assert ((low < means) & (means < high)).all()


def test_a_function_that_branches_on_its_values_is_not_replayed_from_one_branch():
    def huber(x):
        return x.square().sum() / 2 if x.abs().max() < 1 else x.abs().sum() - 0.5

    assert taped(huber, torch.tensor([0.5]))(torch.tensor([3.0])) == 2.5
