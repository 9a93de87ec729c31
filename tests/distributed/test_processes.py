"""Two processes on loopback, whose shards differ in their size, their labels and their values."""

import os
import socket
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import pyrotensor as pt
from pyrotensor.infer import gibbs
from pyrotensor.ops import shards
from pyrotensor.ops.gaussian import Message
from tests.distributed import worker
from tests.helpers import planted, rmse

ROWS = planted(entries=1500).assign(t=np.arange(1500), weight=np.arange(1500) % 7 / 2)


def launch(folder, job):
    """What torchrun does, but nothing here ends a process that hangs."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    shared["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]  # loopback
    command = [sys.executable, worker.__file__, folder, job]
    processes = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        return [(own.communicate(timeout=240)[1], own.returncode) for own in processes]
    finally:
        for own in processes:
            own.kill()


@pytest.mark.long
def test_a_killed_worker_ends_the_job_which_resumes_and_agrees_with_one_process(tmp_path, monkeypatch):
    monkeypatch.setattr(gibbs, "plan_of", lambda graph: None)  # a plan has other random numbers
    second = ROWS["user"].isin(["user0", "user7"]) | (ROWS["t"] > 1300) | (ROWS["y"] > 2)
    second = second.groupby([ROWS[mode] for mode in worker.MODES]).transform("first")  # no cell is cut
    for name, rows in {"shard-0": ROWS[~second], "shard-1": ROWS[second], "whole": ROWS}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)

    (error, status), (last_words, killed) = launch(tmp_path, "killed")
    assert killed == -9, last_words + error
    assert status != 0 and "Connection" in error
    halfway = pt.load(tmp_path / "checkpoint").history
    assert len(halfway) == 4

    for error, status in launch(tmp_path, "whole"):
        assert status == 0, error
    resumed = pt.load(tmp_path / "checkpoint")
    assert_frame_equal(resumed.history[:4], halfway)
    assert len(resumed.history) == 8 and resumed.history["elbo"].is_monotonic_increasing

    rows = pd.concat([ROWS[:200], ROWS[:1].assign(user="new")])
    for name in worker.FITS:
        first, other = (pt.load(tmp_path / f"{name}-{rank}").predict(rows) for rank in "01")
        assert_frame_equal(first, other, check_exact=True)
        single = worker.fit(name, tmp_path / "whole.csv").predict(rows)
        if name in ("svi", "gibbs, probit"):  # these have random numbers for each shard
            assert rmse((first["mean"] - single["mean"]), 0) < 0.6 * single["mean_std"][:200].mean(), name
            assert first["mean_std"][:200].mean() == pytest.approx(
                single["mean_std"][:200].mean(), rel=0.15
            ), name
        else:
            assert_allclose(first, single, atol=1e-4, rtol=0, err_msg=name)
    single = worker.fit_one_repeat().history["elbo"]
    assert_allclose(pt.load(tmp_path / "repeat-1").history["elbo"], single, rtol=1e-6)
    single = worker.fit_long().factor("mode0").mean
    for rank in "01":
        assert_allclose(pt.load(tmp_path / f"long-{rank}").factor("mode0").mean, single, atol=1e-6, rtol=0)


@pytest.mark.parametrize(("rows", "d"), [(1, 3), (100, 1), (100, 4)])
def test_two_processes_with_one_message_square_it_and_send_half_of_each_matrix(rows, d, monkeypatch, float64):
    root, sent = torch.randn(rows, d, d), []
    message = Message(root @ root.mT, torch.randn(rows, d))
    monkeypatch.setattr(shards.group, "all_reduce", lambda tensor: sent.append(tensor.mul_(2).numel()))
    with shards.sharded(True):
        torch.testing.assert_close(vars(message.over_processes()), vars(message * 2))
    assert sent == [rows * (d * (d + 1) // 2 + d)]


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (pt.CP(2), None, "started by torchrun"),
        (pt.CP(2), "adf", "adf cannot run"),
        (pt.LatentClass(2), None, "one process"),
    ],
)
def test_a_mistake_is_named(model, method, message):
    with pytest.raises(ValueError, match=message):
        pt.fit(model, pt.Observations.from_frame(ROWS, worker.MODES, "hit"), method, distributed=True)
