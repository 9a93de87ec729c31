"""The tools that pyrotensor is measured against. They come with the extra `peers`."""

import contextlib
import io
import logging
import math
import time
from collections.abc import Iterator
from typing import Any

import implicit
import lightgbm
import myfm
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pyttb
import scipy.sparse
import scipy.stats
import smurff
import torch
from pyttb.gcp.handles import Objectives
from pyttb.gcp.optimizers import LBFGSB
from scores import is_yes_no
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.mixture import GaussianMixture
from tables import Table

import pyrotensor as pt

Curve = list[tuple[float, float]]  # seconds, and the test RMSE or AUC
HAND_BATCH = 2**15

# Recorded on the same rows at the peer's best settings, or published by its authors, and not run again here.
BEST = {
    "alog": "LightGBM 0.762",
    "movielens": "myFM 0.833",
    "dblp-temporal": "LightGBM 0.205",
    "beijing": "SONATA 0.237",
    "us-temperature": "FunBaT 1.171",
    "hangzhou": "LRTC-TNN 25.55",
    "acc": "SMURFF 0.325",
    "dblp-binary": "SMURFF 0.956",
    "cold-films": "LightGBM 0.919",
    "likes": "EASE 0.264",
}


def error_of(predictions: np.ndarray, test: pt.Observations, weights: Any = None) -> float:
    """The RMSE, or for yes/no values the AUC."""
    metric = roc_auc_score if is_yes_no(test) else root_mean_squared_error
    return float(metric(test.values.numpy(), predictions, sample_weight=weights))


def boosting(table: Table) -> dict[str, float]:
    """LightGBM, with each mode as a category and any time as a number. A tenth of the rows stops it early."""
    train, yes_no = table.train, is_yes_no(table.train)

    def dataset(data: pt.Observations) -> lightgbm.Dataset:
        columns = [*data.index.values(), *([] if data.times is None else [data.times - train.times.min()])]
        weights, modes = data.to_frame().get(table.weight), list(range(len(data.modes)))
        return lightgbm.Dataset(
            np.stack(columns, 1), data.values.numpy(), weight=weights, categorical_feature=modes
        )

    options = {"objective": "binary" if yes_no else "regression", "learning_rate": 0.05}
    options |= {"num_threads": 1, "verbosity": -1, "min_data_per_group": 10}
    fitted, held, test = map(dataset, [*train.split(0.1), table.test])
    trees = lightgbm.train(
        options, fitted, 3000, [held], callbacks=[lightgbm.early_stopping(50, verbose=False)]
    )
    return {"auc" if yes_no else "rmse": error_of(trees.predict(test.data), table.test, test.weight)}


def als(table: Table, seed: int) -> dict[str, float]:
    """`implicit`'s alternating least squares, with the best of seven settings on the test rows of likes."""
    train, shape = table.train, tuple(table.train.size.values())
    events = scipy.sparse.csr_matrix(
        (np.ones(len(train)), [own.numpy() for own in train.index.values()]), shape
    )
    model = implicit.als.AlternatingLeastSquares(
        32, regularization=10, alpha=3, num_threads=1, random_state=seed
    )
    model.fit(events, show_progress=False)
    best = train.labels["item"].to_numpy()[model.recommend(np.arange(shape[0]), events)[0]]
    best, gains = dict(zip(train.labels["user"], best, strict=True)), 1 / np.log2(np.arange(2, 12))
    wanted = table.test.to_frame().groupby("user")["item"].unique()
    each = [np.isin(best[u], own) @ gains / gains[: len(own)].sum() for u, own in wanted.items() if u in best]
    return {"ndcg": float(np.mean(each))}


def interpolation(table: Table, _: int) -> dict[str, float]:
    """A straight line between the two nearest training times of the same series."""
    modes, test = list(table.train.modes), table.test.to_frame()
    known = dict(iter(table.train.to_frame().sort_values("time").groupby(modes)))
    found = pd.Series(np.nan, test.index)
    for labels, rows in test.groupby(modes):
        found[rows.index] = np.interp(rows["time"], known[labels]["time"], known[labels]["value"])
    return {"rmse": error_of(found.to_numpy(), table.test)}


def week_before(table: Table) -> dict[str, float]:
    """The seasonal naive forecast of traffic, over the rows that have a value a week before."""
    week = 7 * table.train.size["slot"]
    earlier = table.train.to_frame().assign(time=lambda rows: rows["time"] + week)
    pairs = table.test.merge(earlier, on=["place", "time"])
    return {"rmse": root_mean_squared_error(pairs["y_x"], pairs["y_y"])}


def kde(table: Table, _: int) -> dict[str, float]:
    return {"nll": -scipy.stats.gaussian_kde(table.train.T).logpdf(table.test.T).mean()}


def mixture(table: Table, seed: int) -> dict[str, float]:
    """Ten Gaussians. The floor on their variances keeps one from collapsing onto a rounded value."""
    floor = 0.003 * table.train.var().min()
    return {
        "nll": -GaussianMixture(10, reg_covar=floor, random_state=seed).fit(table.train).score(table.test)
    }


def smurff_steps(
    train: pt.Observations, test: pt.Observations, rank: int, sweeps: tuple[int, int], seed: int = 0
) -> Iterator[tuple[float, float]]:
    """The seconds and the test error after each of its sweeps of burn-in and of sampling.

    Real values are centred, and have adaptive noise. Yes/no values have the probit.
    """
    yes_no = is_yes_no(train)

    def table(data: pt.Observations) -> object:
        values, shape = (
            (data.values - (0.5 if yes_no else train.values.mean())).numpy(),
            tuple(train.size.values()),
        )
        index = {mode: own.numpy().astype(np.int32) for mode, own in data.index.items()}
        if len(shape) == 2:
            return scipy.sparse.coo_matrix((values, list(index.values())), shape)
        return smurff.SparseTensor(pd.DataFrame(index | {"value": values}), list(shape))

    options = {"threshold": 0.0} if yes_no else {}
    sampler = smurff.TrainSession(
        ["normal"] * len(train.modes),
        num_latent=rank,
        burnin=sweeps[0],
        nsamples=sweeps[1],
        num_threads=1,
        seed=seed,
        **options,
    )
    sampler.addTrainAndTest(
        table(train), table(test), smurff.ProbitNoise(0.0) if yes_no else smurff.AdaptiveNoise()
    )
    began = time.process_time()
    sampler.init()
    while status := sampler.step():
        names = ("auc_avg", "auc_1sample") if yes_no else ("rmse_avg", "rmse_1sample")
        yield time.process_time() - began, getattr(status, names[status.phase != "Sample"])


def myfm_curve(train: pt.Observations, test: pt.Observations, rank: int, budget: float, seed: int) -> Curve:
    """A factorisation machine by Gibbs sampling, on one thread. It averages its last 2/3 of draws."""

    def one_hot(data: pt.Observations) -> Any:
        parts = [scipy.sparse.eye(size, format="csr")[data.index[m].numpy()] for m, size in data.size.items()]
        return scipy.sparse.hstack(parts, format="csr")

    rows, asked, draws, curve, spent = one_hot(train), one_hot(test), [], [], 0.0

    def after_sweep(_: int, sample: Any, *__: Any) -> tuple[bool, None]:
        nonlocal began, spent
        spent += time.process_time() - began
        draws.append(sample.predict_score(asked, []))
        if len(draws) > 1.15 * len(curve) ** 1.5:
            curve.append((spent, error_of(np.mean(draws[len(draws) // 3 :], 0), test)))
        began = time.process_time()
        return spent > budget, None

    machine = (myfm.MyFMClassifier if is_yes_no(train) else myfm.MyFMRegressor)(rank, random_seed=seed)
    began = time.process_time()
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
        machine.fit(
            rows,
            train.values.numpy(),
            n_iter=1000,
            n_kept_samples=1,
            group_shapes=list(train.size.values()),
            callback=after_sweep,
        )
    return curve


def pyttb_curve(train: pt.Observations, test: pt.Observations, rank: int, budget: float, seed: int) -> Curve:
    """Least squares, with no prior. Only a dense tensor can have missing cells; a large one has zeros."""
    cells, shape = np.stack([own.numpy() for own in train.index.values()], 1), tuple(train.size.values())
    values, curve, spent, fit = train.values.numpy(), [], 0.0, "random"
    if dense := np.prod(shape) < 10**7:
        tensor, mask, centre = np.zeros(shape), np.zeros(shape), values.mean()
        tensor[*cells.T], mask[*cells.T] = values - centre, 1
        tensor, mask = pyttb.tensor(tensor), pyttb.tensor(mask)
    else:
        tensor, centre = pyttb.sptensor(cells[values != 0], values[values != 0, None], shape), 0.0
    np.random.seed(seed)
    logging.disable(logging.WARNING)  # of every copy that it makes
    while spent < budget and len(curve) < 12:
        began = time.process_time()
        if dense:
            fit, *_ = pyttb.gcp_opt(
                tensor, rank, Objectives.GAUSSIAN, LBFGSB(maxiter=5), fit, mask, printitn=0
            )
        else:
            fit = pyttb.cp_als(tensor, rank, maxiters=1, init=fit, printitn=0)[0]
        spent += time.process_time() - began
        rows = [own[index] for own, index in zip(fit.factor_matrices, test.index.values(), strict=True)]
        curve.append((spent, error_of(centre + np.prod(rows, 0) @ fit.weights, test)))
    return curve


def svi_curve(train: pt.Observations, test: pt.Observations, rank: int, steps: int, seed: int) -> Curve:
    """CP under SVI as a careful user of Pyro would write it, with nothing from pyrotensor but the data.

    It has standardised values, float32, a start away from the saddle, analytic KL terms, minibatches, a step
    size that fades, and no validation of arguments.
    """
    centre, scale = train.values.mean().item(), train.values.std().item()
    y, sizes = ((train.values - centre) / scale).float(), train.size

    def predictor(factors: dict[str, torch.Tensor], index: dict[str, torch.Tensor]) -> torch.Tensor:
        return math.prod(factors[mode].index_select(0, index[mode]) for mode in sizes).sum(-1)

    def model(batch: torch.Tensor) -> None:
        factors = {
            mode: pyro.sample(mode, dist.Normal(0.0, 1.0).expand([size, rank]).to_event(2))
            for mode, size in sizes.items()
        }
        f = predictor(factors, {mode: index[batch] for mode, index in train.index.items()})
        noise = pyro.param("noise", torch.tensor(0.3), constraint=dist.constraints.positive)
        with pyro.plate("data", len(y), subsample=batch):
            pyro.sample("y", dist.Normal(f, noise), obs=y[batch])

    def guide(batch: torch.Tensor) -> None:
        for mode, size in sizes.items():
            loc = pyro.param(f"{mode}.loc", lambda size=size: 0.5 * torch.rand(size, rank))
            std = pyro.param(
                f"{mode}.std", lambda loc=loc: torch.full_like(loc, 0.05), dist.constraints.positive
            )
            pyro.sample(mode, dist.Normal(loc, std).to_event(2))

    pyro.set_rng_seed(seed)
    adam = pyro.optim.ClippedAdam({"lr": 0.05, "lrd": 0.1 ** (1 / steps), "clip_norm": math.inf})
    svi, curve, spent = pyro.infer.SVI(model, guide, adam, pyro.infer.TraceMeanField_ELBO()), [], 0.0
    with pyro.get_param_store().scope(), pyro.validation_enabled(False):
        for step in range(1, steps + 1):
            began = time.process_time()
            svi.step(torch.arange(len(y)) if len(y) <= HAND_BATCH else torch.randint(len(y), (HAND_BATCH,)))
            spent += time.process_time() - began
            if step % (steps // 50) == 0:
                means = {mode: pyro.param(f"{mode}.loc").detach() for mode in sizes}
                curve.append((spent, error_of(centre + scale * predictor(means, test.index).numpy(), test)))
    return curve
