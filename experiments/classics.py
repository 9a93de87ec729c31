"""The simple tools that people use for these jobs, with their defaults."""

import numpy as np
import pandas as pd
import scipy


def ets(past: pd.DataFrame, season: int, horizon: int) -> np.ndarray:
    """statsmodels' additive model with a damped trend, for each series: (times, series)."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel  # it is slow to import

    seasons = {"seasonal": "add", "seasonal_periods": season} if season > 1 else {}
    models = (ETSModel(past[name].to_numpy(), trend="add", damped_trend=True, **seasons) for name in past)
    return np.stack([model.fit(disp=False).forecast(horizon) for model in models], 1)


def seasonal_naive(past: pd.DataFrame, season: int, horizon: int) -> np.ndarray:
    return past.to_numpy()[-season:][np.arange(horizon) % season]


def synthetic_control(panel: pd.DataFrame, unit: str, hidden: int) -> np.ndarray:
    """The unit's last times, from the weights of the others that are not negative and sum to 1."""
    own, others = panel[unit].to_numpy()[:-hidden], panel.drop(columns=unit).to_numpy()
    heavy = 1e3 * abs(others).max()  # one more row, which holds their sum to 1
    design = np.vstack([others[:-hidden], np.full(others.shape[1], heavy)])
    return others[-hidden:] @ scipy.optimize.nnls(design, np.append(own, heavy), maxiter=10_000)[0]


def iterative_imputer(table: pd.DataFrame) -> np.ndarray:
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    return IterativeImputer(random_state=0).fit_transform(table)
