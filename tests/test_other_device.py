"""Every method and operation under a GPU's rules for devices, with no GPU.

The numbers stay on the processor. A tensor that was not sent to `AWAY` is marked as the host's, and whatever
CUDA would refuse to do with it is refused.
"""

from functools import partial

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

import pyrotensor as pt
from tests.helpers import planted, quick_fit
from tests.parts import CASES, JOINT
from tests.test_conformance import METHODS, PAGE, data_for, first_table

AWAY = torch.device("cpu", 1)
MAY_MIX = {"copy_", "expand_as", "view_as", "reshape_as", "new_tensor", "_has_compatible_shallow_copy_type"}
QUICK = [("`CP`", "ep"), ("`CP`", "gibbs"), ("`Tucker`", "svi")]


def is_hosts(tensor):
    return vars(tensor).get("is_hosts", False)


def marked(tensor, on_host):
    vars(tensor)["is_hosts"] = on_host
    return tensor


def tensors_in(values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += tensors_in(value)
    return found


class TwoDevices(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        tensors = tensors_in([*args, *kwargs.values()])
        if name == "__get__" and function.__self__.__name__ in ("device", "is_cpu"):
            here = is_hosts(args[0])
            return here if function.__self__.__name__ == "is_cpu" else torch.device("cpu") if here else AWAY
        if name in ("numpy", "__array__"):
            assert is_hosts(args[0]), "NumPy cannot read a tensor on the device"
        result, devices = (
            function(*args, **kwargs),
            [own for own in (*args, kwargs.get("device")) if isinstance(own, torch.device)],
        )
        devices += [torch.device("cpu")] * (
            name == "cpu" or "cpu" in (kwargs.get("device"), *(a for a in args if isinstance(a, str)))
        )
        if devices or name in ("to", "type_as"):
            on_host = devices[0] != AWAY if devices else is_hosts(tensors[-1])
            result = (
                result.view_as(result)
                if tensors and result is tensors[0] and is_hosts(result) != on_host
                else result
            )
        elif name in ("__getitem__", "__setitem__"):
            on_host = is_hosts(args[0])
            assert not on_host or all(is_hosts(own) or not own.dim() for own in tensors), (
                "the index is on the device"
            )
        elif name in MAY_MIX or name.startswith("new_"):
            on_host = is_hosts(args[0])
        else:
            on_host = all(map(is_hosts, tensors))
            assert on_host or not any(is_hosts(own) and own.dim() for own in tensors), (
                f"{name} mixes the devices"
            )
        for own in tensors_in([result]):
            if all(own is not given for given in tensors):
                marked(own, on_host)
        return result


@pytest.fixture
def two_devices(monkeypatch, short_trajectories):
    def on_host(make, *arguments, **options):
        return marked(make(*arguments, **options), True)

    for name in ("from_numpy", "frombuffer"):  # which no mode sees
        monkeypatch.setattr(torch, name, partial(on_host, getattr(torch, name)))
    # A tape records each operation's true device, which here is the processor.
    monkeypatch.setattr("pyrotensor.infer.nuts.taped", lambda function, _: function)
    pt.ops.operands.triangle.cache_clear()
    with TwoDevices():
        yield


def test_the_rules_catch_a_stray_tensor(two_devices):
    there = torch.ones(2).to(AWAY)
    assert (there * torch.tensor(2.0))[torch.arange(1)].cpu().numpy() == [2]
    for stray in (lambda: there + torch.ones(2), there.numpy, lambda: torch.ones(2)[there.long()]):
        with pytest.raises(AssertionError):
            stray()


def pairs():
    for name in [*CASES, *JOINT]:
        for method in (own for own in METHODS if PAGE.loc[name, own]):
            yield pytest.param(name, method, marks=[pytest.mark.long] * ((name, method) not in QUICK))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "method"), list(pairs()))
def test_a_part_keeps_to_its_device(name, method, two_devices, tmp_path):
    model, rows = (
        (JOINT[name], CASES["likelihood `Poisson`"].table())
        if name in JOINT
        else (CASES[name].model, CASES[name].table())
    )
    rows = rows.sample(150, random_state=0)
    data = rows[["user", "item"]] if name == "`Density`" else data_for(model, rows)
    asked = rows[:6].assign(user=[*rows["user"][:5], 99])
    whole = quick_fit(model, data, METHODS[method][1], device=AWAY)
    posterior, single = first_table(whole), whole if name in JOINT else CASES[name].single(whole)
    assert posterior._fitted.device == AWAY and np.isfinite(posterior.predict(rows[:6])).all(axis=None)
    whole.save(tmp_path / "model")
    posterior.score(rows), single.factor("user"), whole.summary()
    if name != "`Density`":
        posterior.sample(asked, 2)
        posterior.top(asked, "item", by="upper")
        posterior.top(rows[:2], "item", exclude=rows)
        quick_fit(model, data, METHODS[method][1], init=whole, device=AWAY)
    if PAGE.loc[name, "`update`"]:
        posterior.fold_in(asked).predict(asked), posterior.update(asked), posterior.predict(asked)


@pytest.mark.parametrize("method", ["cmm", pytest.param("gibbs", marks=pytest.mark.long)])
def test_a_large_array_and_the_ways_to_read_a_fit_keep_to_their_device(method, two_devices, monkeypatch):
    monkeypatch.setattr(pt.ops.dense, "MANY", 100)
    data = pt.Observations.from_dense(planted(entries=5000)["y"].to_numpy().reshape(25, 20, 10))
    posterior = quick_fit(pt.CP(2), data, METHODS[method][1], device=AWAY)
    assert np.isfinite(posterior.to_dense().mean).all() and len(posterior.similar("mode0", 1, 3)) == 3
    posterior.explained(), posterior.degeneracy(), posterior.core_consistency(data), posterior.bias("mode1")
    posterior.to_tensorly(), posterior.score_top(data._spread(20), "mode0")
