"""A program that was written against a release keeps working.

`released.json` lists what 05a3f2d made public. `python -m tests.test_released` prints that list for the code
as it is, which is how a new release is pinned.
"""

import importlib
import inspect
import json
from pathlib import Path

import pytest

import pyrotensor as pt
from pyrotensor.cli.commands import commands

ROOMS = ["", ".data", ".datasets", ".distributions", ".infer", ".likelihoods", ".models", ".plot"]
ROOMS += [".posterior", ".poutine", ".priors", ".zoo"]
RETURNED = {
    "the posterior of latent classes": lambda: pt.posterior.class_posterior.ClassPosterior,
    "the posterior of a density": lambda: pt.posterior.density_posterior.DensityPosterior,
}
PINNED = Path(__file__).with_name("released.json")


def arguments(function):
    """Each parameter as text, with `*` in front of one that goes by keyword only."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "*" * (own.kind is own.KEYWORD_ONLY) + own.name + f"={own.default!r}" * (own.default is not own.empty)
        for own in parameters
    ]


def public():
    things = {name: get() for name, get in RETURNED.items()}
    for room in ROOMS:
        module = importlib.import_module(f"pyrotensor{room}")
        things |= {f"pt{room}.{name}": getattr(module, name) for name in module.__all__}
    found = {name: arguments(thing) for name, thing in things.items()}
    for name, kind in ((name, thing) for name, thing in things.items() if inspect.isclass(thing)):
        ours = [base for base in kind.__mro__ if base.__module__.startswith("pyrotensor")]
        members = {key for base in ours for key, own in vars(base).items() if hasattr(own, "__get__")}
        found |= {f"{name}.{key}": arguments(getattr(kind, key)) for key in members if key[0] != "_"}
    for command in commands.commands.values():
        for option in command.params:
            found |= {f"pyrotensor {command.name} {flag}": [] for flag in option.opts + option.secondary_opts}
    return dict(sorted(found.items()))


def breaks(released, now):
    positional = [own for own in released if not own.startswith("*")]
    now = [own.partition("=")[0] if own.partition("=")[0] in released else own for own in now]  # new defaults
    kept = {own.lstrip("*") for own in now} >= {own.lstrip("*") for own in released}
    required = [own for own in now if "=" not in own and own not in released]
    return now[: len(positional)] != positional or not kept or bool(required)


def test_every_released_name_takes_the_arguments_that_it_took():
    released, now = json.loads(PINNED.read_text()), public()
    assert [name for name in released if name not in now] == []
    assert [name for name in released if breaks(released[name], now[name])] == []


@pytest.mark.parametrize(
    ("now", "broken"),
    [
        (["a", "b=1", "*c=2", "*d=3"], False),
        (["a", "b=1", "c=2"], False),
        (["a", "*b=1", "*c=2"], True),
        (["a", "b=0", "*c=2"], True),
        (["a", "b=1"], True),
        (["a", "b=1", "*c=2", "*d"], True),
    ],
)
def test_a_changed_signature_is_noticed(now, broken):
    assert breaks(["a", "b=1", "*c=2"], now) == broken


def test_a_parts_saved_type_is_its_released_one():
    for room, module in (("models", pt.models), ("models", pt.zoo), ("priors", pt.priors)):
        for name in set(module.__all__) - {"Decomposition", "Prior"}:
            given = {"Gamma": (1.0, 1.0), "Periodic": (24,), "Mean": ()}.get(name, (2,) * (room == "models"))
            assert getattr(module, name)(*given).to_dict()["type"] == f"{room}.{name}"
    for name in set(pt.likelihoods.__all__) - {"Likelihood"}:
        assert getattr(pt.likelihoods, name)().to_dict()["type"] == f"likelihoods.{name}"


if __name__ == "__main__":
    print("{\n" + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in public().items()) + "\n}")
