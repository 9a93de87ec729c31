"""The specialist tools that pyrotensor is measured against. They come with the extra `peers`."""

import contextlib
import io
import logging
import time
from collections.abc import Iterator
from typing import Any

import myfm
import numpy as np
import pandas as pd
import pyttb
import scipy.sparse
import smurff
from pyttb.gcp.handles import Objectives
from pyttb.gcp.optimizers import LBFGSB
from report import Curve, error, is_yes_no

import pyrotensor as pt


def smurff_steps(
    train: pt.Observations,
    test: pt.Observations,
    rank: int,
    sweeps: tuple[int, int],
    threads: int = 1,
    seed: int = 0,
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
        num_threads=threads,
        seed=seed,
        **options,
    )
    sampler.addTrainAndTest(
        table(train), table(test), smurff.ProbitNoise(0.0) if yes_no else smurff.AdaptiveNoise()
    )
    began = time.perf_counter()
    sampler.init()
    while status := sampler.step():
        names = ("auc_avg", "auc_1sample") if yes_no else ("rmse_avg", "rmse_1sample")
        yield time.perf_counter() - began, getattr(status, names[status.phase != "Sample"])


def smurff_session(
    train: pt.Observations, test: pt.Observations, rank: int, sweeps: int
) -> tuple[float, float]:
    """The test RMSE and the seconds, on one thread. Half the sweeps are burn-in."""
    *_, (seconds, rmse) = smurff_steps(train, test, rank, (sweeps // 2, sweeps // 2))
    return rmse, seconds


def myfm_curve(train: pt.Observations, test: pt.Observations, rank: int, budget: float, seed: int) -> Curve:
    """A factorisation machine by Gibbs sampling, on one thread. It averages its last 2/3 of draws."""

    def one_hot(data: pt.Observations) -> Any:
        parts = [scipy.sparse.eye(size, format="csr")[data.index[m].numpy()] for m, size in data.size.items()]
        return scipy.sparse.hstack(parts, format="csr")

    rows, asked, draws, curve, spent = one_hot(train), one_hot(test), [], [], 0.0

    def after_sweep(_: int, sample: Any, *__: Any) -> tuple[bool, None]:
        nonlocal began, spent
        spent += time.perf_counter() - began
        draws.append(sample.predict_score(asked, []))
        if len(draws) > 1.15 * len(curve) ** 1.5:
            curve.append((spent, error(np.mean(draws[len(draws) // 3 :], 0), test)))
        began = time.perf_counter()
        return spent > budget, None

    machine = (myfm.MyFMClassifier if is_yes_no(train) else myfm.MyFMRegressor)(rank, random_seed=seed)
    began = time.perf_counter()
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
        began = time.perf_counter()
        if dense:
            fit = pyttb.gcp_opt(tensor, rank, Objectives.GAUSSIAN, LBFGSB(maxiter=5), fit, mask, printitn=0)[
                0
            ]
        else:
            fit = pyttb.cp_als(tensor, rank, maxiters=1, init=fit, printitn=0)[0]
        spent += time.perf_counter() - began
        rows = [own[index] for own, index in zip(fit.factor_matrices, test.index.values(), strict=True)]
        curve.append((spent, error(centre + np.prod(rows, 0) @ fit.weights, test)))
    return curve


def cp_apr(data: pt.Observations, rank: int, seed: int) -> tuple[float, float]:
    """The negative log likelihood of an event, and the seconds, with pyttb's defaults."""
    cells, counts = np.stack([own.numpy() for own in data.index.values()], 1), data.values.numpy()
    tensor = pyttb.sptensor(cells, counts[:, None], tuple(data.size.values()))
    np.random.seed(seed)
    began = time.perf_counter()
    fit = pyttb.cp_apr(tensor, rank, printitn=0)[0]
    seconds, factors = time.perf_counter() - began, fit.factor_matrices
    rates = np.prod([factor[index] for factor, index in zip(factors, cells.T, strict=True)], 0) @ fit.weights
    total = np.prod([factor.sum(0) for factor in factors], 0) @ fit.weights
    return float(-counts @ np.log(rates / total) / counts.sum()), seconds
