"""Pyro's handlers and parameters, and torch's random state, belong to the whole process."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyro
import pytest
import torch

import pyrotensor as pt
from tests.helpers import quick_fit

MODEL = pt.CP(1, factors=pt.priors.Gaussian(), bias=False)


@pytest.fixture(autouse=True)
def nothing_global_changes():
    pyro.param("mine", torch.ones(1))
    state, interval = torch.get_rng_state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)
    assert list(pyro.get_param_store()) == ["mine"] and not pyro.poutine.runtime._PYRO_STACK
    assert torch.equal(state, torch.get_rng_state()) and torch.distributions.Distribution._validate_args


def answers(posterior, rows, k):
    return [
        lambda: posterior.predict(rows).to_numpy().tolist(),
        lambda: posterior.sample(rows, 3, seed=k).tolist(),
        lambda: posterior.score(rows),
        lambda: posterior.top(rows[:2], "item", by="thompson", seed=k).to_numpy().tolist(),
    ][k % 4]()


def test_threads_get_the_serial_answers_while_another_fits(posterior, data, frame):
    rows, method = frame[:10].assign(user=["new", *frame["user"][1:10]]), pt.infer.SVI(steps=60)
    serial, alone = [answers(posterior, rows, k) for k in range(40)], quick_fit(MODEL, data, method)
    with ThreadPoolExecutor(5) as pool:
        fit = pool.submit(quick_fit, MODEL, data, method)
        assert list(pool.map(lambda k: answers(posterior, rows, k), range(40))) == serial
    assert fit.result().predict(rows).equals(alone.predict(rows))


@pytest.mark.sampled(every=2)
@pytest.mark.parametrize(
    "method",
    [pt.infer.SVI(steps=20), pt.infer.EP(sweeps=5), pt.infer.NUTS(warmup=1, draws=2, chains=1)],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
def test_two_fits_at_once_are_those_one_after_the_other(method, data, frame):
    def predictions(seed):
        return pt.fit(MODEL, data, method, seed=seed).predict(frame[:10]).to_numpy().tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(predictions, (1, 2))) == [predictions(1), predictions(2)]


@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
def test_a_prediction_does_not_wait_for_the_end_of_a_fit(posterior, data, frame):
    running, answered = threading.Event(), threading.Event()

    class UntilAnswered(pt.CP):
        def predictor(self, data):
            running.set()
            if answered.is_set():
                raise InterruptedError
            return super().predictor(data)

    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(pt.fit, UntilAnswered(1), data, pt.infer.SVI(steps=2000))
        running.wait()
        posterior.predict(frame[:5])
        answered.set()
        assert isinstance(fit.exception(), InterruptedError)
