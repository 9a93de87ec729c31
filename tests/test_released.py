"""A program that was written from a release's manual keeps working. `released.txt` lists what that shows."""

import ast
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import pyrotensor as pt
import pyrotensor.sklearn
from pyrotensor.cli import main
from tests.helpers import MODES, planted

LINES = Path(__file__).with_name("released.txt").read_text().splitlines()
NAMES = [line for line in LINES if re.match(r"\w+\.", line)]
COMMANDS = {words[1]: words[2:] for words in map(str.split, LINES) if words[:1] == ["pyrotensor"]}
(TOML_KEYS,) = (line.split()[1:] for line in LINES if line.startswith("toml "))

pytestmark = pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")


@pytest.fixture(scope="module")
def owners():
    """What each line of the list may begin with."""
    frame, brief = planted(entries=200), pt.infer.CMM(sweeps=2)
    data, events = pt.Observations.from_frame(frame, MODES, "y"), pt.Observations.from_frame(frame, MODES)
    plain = pt.fit(pt.CP(1), data, brief)
    density = pt.fit(pt.Density(1), frame[["y"]].assign(square=frame["y"] ** 2), pt.infer.SVI(steps=1))
    return {
        "pt": pt,
        "data": data,
        "plain": plain,
        "classes": pt.fit(pt.LatentClass(2), events, brief),
        "density": density,
        "marginal": density.marginal(["y"]),
        "ensemble": pt.fit(pt.Ensemble([pt.CP(1), pt.Biases()], [0.5, 0.5]), data, brief),
        "coupled": pt.fit(pt.Coupled({"a": pt.CP(1), "b": pt.CP(1)}), {"a": data, "b": data}, brief),
        "part": pt.fit(pt.Biases(likelihood=pt.likelihoods.Gaussian(noise=pt.Biases())), data, brief)[
            "noise"
        ],
        "alignment": pt.align(plain, plain),
    }


def takes(function, arguments):
    """Whether a call may give all these arguments by name, and those before the `*` by position too."""
    listed = ast.parse(f"def _({arguments}): pass").body[0].args
    positional, keywords = ([each.arg for each in some] for some in (listed.args, listed.kwonlyargs))
    signature = inspect.signature(function)
    if "self" in signature.parameters:
        positional = ["self", *positional]
    try:
        bound = signature.bind(*positional, **{name: name for name in keywords})
    except TypeError:
        return False
    return all(bound.arguments.get(name) == name for name in positional)


def test_every_released_name_takes_the_arguments_that_it_took(owners):
    def works(line):
        owner, name, arguments = re.fullmatch(r"(\w+)\.([\w.]+)(?:\((.*)\))?", line).groups()
        try:
            found = attrgetter(name)(owners[owner])
        except AttributeError:
            return False
        return arguments is None or takes(found, arguments)

    assert [line for line in NAMES if not works(line)] == []


@pytest.mark.parametrize(
    ("now", "kept"),
    [
        (lambda a, b=1, *, c=2, d=3: None, True),
        (lambda a, b=1, c=2: None, True),
        (lambda a, *, b=1, c=2: None, False),
        (lambda b, a, *, c=2: None, False),
        (lambda a, b=1: None, False),
        (lambda a, b=1, *, c=2, d: None, False),
    ],
)
def test_a_changed_signature_is_noticed(now, kept):
    assert takes(now, "a, b, *, c") == kept


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_its_released_flags(command, capsys):
    assert not main([command, "--help"])
    assert set(COMMANDS[command]) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def test_a_table_in_a_toml_file_takes_its_released_keys(tmp_path, capsys):
    def error(keys):
        (tmp_path / "tables.toml").write_text("[a]\n" + "".join(f'{key} = "x"\n' for key in keys))
        assert main(["fit", str(tmp_path / "tables.toml"), "--out", str(tmp_path / "model")]) == 2
        return capsys.readouterr().err

    assert "key of [a]" in error(["file", "colour"])
    assert "key of [a]" not in error(TOML_KEYS)


def test_a_parts_saved_type_is_its_released_one():
    rooms = {"models": "models", "zoo": "models", "priors": "priors", "likelihoods": "likelihoods"}
    released = {line.partition("(")[0].rpartition(".")[2] for line in NAMES}
    for module, room in rooms.items():
        for name in released & set(getattr(pt, module).__all__) - {"Decomposition", "Prior", "Likelihood"}:
            given = {"Gamma": (1.0, 1.0), "Periodic": (24,), "Mean": ()}.get(name, (2,) * (room == "models"))
            assert getattr(getattr(pt, module), name)(*given).to_dict()["type"] == f"{room}.{name}"
