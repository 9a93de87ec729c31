"""What a fit and a saved file owe to the machine and to the libraries around them."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import pyrotensor as pt
from pyrotensor.engine.graph import memory
from tests.helpers import quick_fit

PROBE = """
from pyrotensor.ops.compiled.compiler import compiled
from pyrotensor.ops.compiled.loops import number

@compiled
def last(table):
    return number(table, 9)
"""


def run(code, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_a_posterior_goes_through_an_open_file(posterior, frame):
    posterior.save(file := io.BytesIO())
    assert pt.load(io.BytesIO(file.getvalue())).predict(frame).equals(posterior.predict(frame))
    with pytest.raises(pt.DataError, match="cut short"):
        pt.load(io.BytesIO(file.getvalue()[:-9]))
    with pytest.raises(pt.DataError, match="binary"):
        posterior.save(io.StringIO())


def test_saving_keeps_a_link_and_its_targets_permissions(posterior, tmp_path):
    (target := tmp_path / "private").touch(0o600)
    (link := tmp_path / "latest").symlink_to(target)
    posterior.save(link)
    assert (
        link.is_symlink()
        and target.stat().st_mode & 0o777 == 0o600
        and pt.load(target).model == posterior.model
    )


def loops_in(folder):
    """A copy of the compiled loops as a package of their own, which starts without torch."""
    source = Path(pt.__file__).parent / "ops" / "compiled"
    shutil.copytree(source, copy := folder / "pyrotensor/ops/compiled", ignore=lambda *_: ["__pycache__"])
    (folder / "pyrotensor/__init__.py").touch()
    (copy / "probe.py").write_text(PROBE)
    return copy


def probe(folder, before=""):
    """The probe's answer in a fresh process, and whether its machine code came from the disk."""
    code = f"""
import sys
sys.path.insert(0, {str(folder)!r})
{before}
import pkgutil, numpy, pyrotensor.ops.compiled as compiled
for module in pkgutil.iter_modules(compiled.__path__):
    if "loop" in module.name or module.name == "probe":
        __import__("pyrotensor.ops.compiled." + module.name)
print(compiled.probe.last(numpy.arange(3.0)), len(compiled.probe.last.stats.cache_hits))
"""
    return run(code, NUMBA_CACHE_DIR=str(folder / "cache"))


def test_machine_code_is_kept_until_a_helper_in_another_file_changes(tmp_path):
    helpers = loops_in(tmp_path) / "loops.py"
    assert [probe(tmp_path), probe(tmp_path)] == [["2.0", "0"], ["2.0", "1"]]
    helpers.write_text(helpers.read_text().replace("return table[np.uint64(", "return -table[np.uint64("))
    assert probe(tmp_path) == ["-2.0", "0"]


@pytest.mark.parametrize(
    "obstacle",
    [
        "import numba.core.caching; numba.core.caching.CacheImpl._locator_classes = []",
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))",
    ],
    ids=["no folder", "no room"],
)
def test_the_loops_run_where_no_cache_can_be_written(obstacle, tmp_path):
    loops_in(tmp_path)
    assert probe(tmp_path, obstacle) == ["2.0", "0"]


def test_a_first_prediction_imports_nothing_slow(posterior, tmp_path):
    posterior.save(tmp_path / "m")
    code = f"""
import sys, pyrotensor as pt
pt.load({str(tmp_path / "m")!r}).predict(dict(user="user1", item="item1", day="day1"))
print(*{{"sympy", "numba", "scipy.stats", "matplotlib", "pooch"}} & set(sys.modules))
"""
    assert run(code) == []


@pytest.mark.parametrize(
    ("group", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_ep_heeds_a_containers_limit(group, file, tmp_path, monkeypatch, data):
    for name, text in (
        ("proc/self/cgroup", group),
        (f"sys/fs/cgroup/{file}", "1000"),
        ("sys/fs/cgroup/memory.max", "max"),
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    with pytest.raises(pt.DataError, match="ep's sites would need"):
        pt.fit(pt.CP(2), data, "ep")


@pytest.mark.parametrize("device", ["meta", "mps", "nowhere"])
def test_a_device_that_cannot_hold_float64_is_refused(device, data):
    with pytest.raises(pt.DataError, match="cannot use the device"):
        pt.fit(pt.CP(2), data, device=device)


@pytest.mark.parametrize("method", [pt.infer.CMM(sweeps=2), pt.infer.SVI(steps=2)], ids=str)
def test_a_fit_leaves_torchs_validation_as_it_was(method, data, monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)
    quick_fit(pt.CP(1), data, method).predict(data)
    assert torch.distributions.Distribution._validate_args is False
