import gc
import os
from collections import Counter
from pathlib import Path

import pyro
import pytest
import torch

import pyrotensor as pt
from pyrotensor import settings
from tests.helpers import MODES, planted

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases = Counter()
    for item in items:
        if mark := item.get_closest_marker("sampled"):
            if cases[item.function] % mark.kwargs["every"]:
                item.add_marker("long")
            cases[item.function] += 1


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks through all that torch and pandas have imported


@pytest.fixture(autouse=True)
def fresh_state():
    torch.set_num_threads(1)  # tensors this small only wait for a second thread
    pyro.clear_param_store()
    pyro.set_rng_seed(0)


@pytest.fixture
def short_trajectories(monkeypatch):
    """For a brief run of NUTS from a good start, where nearly all the time would go into the longest ones."""
    monkeypatch.setattr(settings, "NUTS_DEPTH", 4)


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.fixture(scope="session")
def frame():
    return planted()


@pytest.fixture(scope="session")
def data(frame):
    return pt.Observations.from_frame(frame, MODES, "y")


@pytest.fixture(scope="session")
def posterior(data):
    return pt.fit(pt.CP(2), data, "cmm")


@pytest.fixture
def benchmarks(monkeypatch):
    folder = Path(os.environ.get("PYROTENSOR_DATA", SHARED))
    if not (folder / "alog").is_dir():
        pytest.skip("set PYROTENSOR_DATA to a folder with the benchmark tensors")
    monkeypatch.setenv("PYROTENSOR_DATA", str(folder))


@pytest.fixture(params=["jointly", "in blocks"])
def either_engine(request, monkeypatch):
    """A small regression is fitted with one joint Gaussian, unless no hyperparameter at all is allowed."""
    if request.param == "in blocks":
        monkeypatch.setattr("pyrotensor.engine.joint.model.MOST_HYPERPARAMETERS", -1)
    return request.param
