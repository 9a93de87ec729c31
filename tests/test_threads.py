"""Pyro's handlers and parameters, and torch's random state, belong to the whole process."""

import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyro
import pytest
import torch

import pyrotensor as pt
from pyrotensor.engine.tracing import isolation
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


@pytest.mark.sampled(every=6)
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


def in_a_forked_child(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    (child := context.Process(target=lambda: sender.send(function()))).start()
    sender.close()
    try:
        assert receiver.poll(120), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


forks = pytest.mark.skipif(sys.platform != "linux", reason="a fork is safe only on Linux")


@forks
@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning", "ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_during_a_fit_has_none_of_its_state_and_can_fit(data, frame):
    running, answered, threads = threading.Event(), threading.Event(), []

    class UntilAnswered(pt.CP):
        def predictor(self, data):
            if "factor_user" in " ".join(pyro.get_param_store()):
                running.set()
                threads.append(torch.get_num_threads())
            if answered.is_set():
                raise InterruptedError
            return super().predictor(data)

    def state_and_answers():
        state = [list(pyro.get_param_store()), len(pyro.poutine.runtime._PYRO_STACK), torch.get_num_threads()]
        state += [torch.get_rng_state().tolist(), torch.distributions.Distribution._validate_args]
        fits = (quick_fit(MODEL, data, own) for own in (pt.infer.CMM(sweeps=2), pt.infer.SVI(steps=2)))
        return state, [own.predict(frame[:5]).to_numpy().tolist() for own in fits]

    torch.set_num_threads(2)
    answers = state_and_answers()[1]
    expected = in_a_forked_child(state_and_answers)  # LLVM's OpenMP counts its threads afresh in any child
    assert expected[1] == answers
    with ThreadPoolExecutor(1) as pool:
        fit = pool.submit(pt.fit, UntilAnswered(1), data, pt.infer.SVI(steps=10**6))
        running.wait()
        try:
            assert in_a_forked_child(state_and_answers) == expected
        finally:
            answered.set()
        assert isinstance(fit.exception(), InterruptedError)
    assert set(threads) == {2}  # the fit went on as it would have alone


@forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_is_forked_while_another_thread_waits_can_predict(posterior, frame):
    def predicted():
        turn.close()
        return posterior.predict(frame[:5])

    with ThreadPoolExecutor(1) as pool, ExitStack() as turn:
        turn.enter_context(isolation.exclusive())
        waiting = pool.submit(posterior.predict, frame[:5])
        while not isolation._QUEUE.locked():
            time.sleep(0.001)
        found = in_a_forked_child(predicted)
    assert found.equals(waiting.result())


@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
def test_auto_holds_the_lock_between_its_fits_and_lets_others_in_between_their_steps(data, monkeypatch):
    """A fork between the fits would copy the locks of the libraries that are in use there."""
    order = []

    def other():
        with isolation.exclusive():
            order.append("other")

    def searched(data, *options):
        pool.submit(other)
        while not (isolation._QUEUE.locked() or order):
            time.sleep(0.001)
        time.sleep(0.05)
        order.append("before the fit")
        pt.fit(MODEL, data, pt.infer.CMM(sweeps=2))
        order.append("after the fit")

    monkeypatch.setattr(sys.modules["pyrotensor.auto.call"], "searched", searched)
    with ThreadPoolExecutor(1) as pool:
        pt.auto(data)
    assert order == ["before the fit", "other", "after the fit"]
