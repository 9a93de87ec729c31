"""What a fit and a saved file owe to the machine and to the libraries around them."""

import io
import os
import subprocess
import sys

import pytest
import torch

import pyrotensor as pt
from pyrotensor.graph import memory
from tests.helpers import quick_fit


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


def test_the_loops_run_where_no_cache_can_be_written():
    code = """
import numba.core.caching, torch
numba.core.caching.CacheImpl._locator_classes = []
from pyrotensor.ops.gaussian import matvec
print(float(matvec(torch.ones(99, 2, 2).double(), torch.ones(99, 2).double()).sum()))
"""
    assert run(code) == ["396.0"]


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
