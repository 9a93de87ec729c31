"""The specialist tools that pyrotensor is measured against. They come with the extra `peers`."""

import contextlib
import io
import time

import numpy as np
import pandas as pd
import pyttb
import scipy.sparse
import smurff

import pyrotensor as pt


def smurff_session(
    train: pt.Observations, test: pt.Observations, rank: int, sweeps: int
) -> tuple[float, float]:
    """The test RMSE and the seconds, on one thread and on centred values. Half the sweeps are burn-in."""

    def table(data: pt.Observations) -> object:
        values, shape = (data.values - train.values.mean()).numpy(), tuple(train.size.values())
        index = {mode: own.numpy().astype(np.int32) for mode, own in data.index.items()}
        if len(shape) == 2:
            return scipy.sparse.coo_matrix((values, list(index.values())), shape)
        return smurff.SparseTensor(pd.DataFrame(index | {"value": values}), list(shape))

    sampler = smurff.TrainSession(
        ["normal"] * len(train.modes),
        num_latent=rank,
        burnin=sweeps // 2,
        nsamples=sweeps // 2,
        num_threads=1,
        seed=0,
    )
    sampler.addTrainAndTest(table(train), table(test), smurff.AdaptiveNoise())
    began = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar
        predictions = sampler.run()
    seconds = time.perf_counter() - began
    return smurff.calc_rmse(predictions), seconds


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
