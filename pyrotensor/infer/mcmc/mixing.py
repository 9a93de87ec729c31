"""Whether a sampler's chains have mixed, judged by their predictions, since factors can turn."""

import numpy as np
import scipy
import torch
from pyro.ops.stats import effective_sample_size, gelman_rubin

PROBED = 200  # training rows
MOST_R_HAT, SHARE = 1.1, 0.95  # a fit has converged if this share of them are below that


def mixing(draws: np.ndarray) -> dict[str, np.ndarray]:
    """For (chains, draws, rows), on each chain's two halves, and on the normal scores of the ranks.

    R-hat is the larger of that for the draws and that for their distances from the median, which shows
    chains of unequal spread. Vehtari and others (2021) define them so. Fewer than four draws give NaN.
    """
    half, rows = draws.shape[1] // 2, draws.shape[2]
    if half < 2 or not rows:
        return dict.fromkeys(("r_hat", "ess"), np.full(rows, np.nan))
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    scores, folded = _normal_scores(halves), _normal_scores(abs(halves - np.median(halves, (0, 1))))
    ess, count = effective_sample_size(scores).numpy(), len(halves) * half
    most = count * np.log10(count)  # few draws can seem to alternate
    r_hat = torch.fmax(gelman_rubin(scores), gelman_rubin(folded)).numpy()
    return {"r_hat": r_hat, "ess": np.where(ess <= 0, most, ess.clip(max=most))}


def _normal_scores(draws: np.ndarray) -> torch.Tensor:
    ranks = scipy.stats.rankdata(draws.reshape(-1, draws.shape[2]), axis=0)
    return torch.from_numpy(scipy.stats.norm.ppf((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape))


def verdict(draws: np.ndarray) -> tuple[dict[str, float], bool]:
    """The R-hat and the sample size that most rows beat, and whether that is enough."""
    each = mixing(draws)
    varies = np.ptp(draws, axis=(0, 1)) > 0  # behind a gate that is shut, a prediction is 0 in every draw
    each = {name: figure[varies] if varies.any() else figure for name, figure in each.items()}
    r_hat, ess = float(np.quantile(each["r_hat"], SHARE)), float(np.quantile(each["ess"], 1 - SHARE))
    return {"r_hat": r_hat, "ess": ess}, r_hat < MOST_R_HAT
