import datetime as dt
import json
import os
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

import pyrotensor as pt
from tests.helpers import MODES, Logistic, Train, quick_fit
from tests.user_parts import CLASSES

SAVED = Path(__file__).with_name("saved")  # a file named "whole" holds a model that takes no update


@pytest.fixture
def path(posterior, tmp_path):
    posterior.save(tmp_path / "model")
    return tmp_path / "model"


def test_everything_comes_back(posterior, path, frame):
    loaded = pt.load(path)
    assert (loaded.model, repr(loaded)) == (posterior.model, repr(posterior))
    assert loaded.history.equals(posterior.history)
    assert loaded.predict(frame).equals(posterior.predict(frame))
    assert (loaded.sample(frame, 2) == posterior.sample(frame, 2)).all()
    assert loaded.factor("item").std.equals(posterior.factor("item").std)


@pytest.mark.parametrize("name", sorted(file.stem for file in SAVED.glob("*.safetensors")))
def test_a_file_of_each_released_format_predicts_as_it_did(name):
    rows = pd.read_csv(SAVED / f"{name}.csv")
    predictions = pt.load(SAVED / f"{name}.safetensors", CLASSES).predict(rows)
    pd.testing.assert_frame_equal(predictions, rows[list(predictions)], rtol=1e-9)


@pytest.mark.parametrize("name", sorted(f.stem for f in SAVED.glob("*.safetensors") if "whole" not in f.stem))
def test_a_file_of_each_released_format_takes_in_more_rows(name):
    rows, posterior = pd.read_csv(SAVED / f"{name}.csv"), pt.load(SAVED / f"{name}.safetensors", CLASSES)
    posterior.update(rows.assign(y=rows["upper"], hit=1))
    assert (posterior.predict(rows)["mean"] > rows["mean"]).mean() > 0.5


def test_the_current_format_has_such_a_file():
    assert list(SAVED.glob(f"v{pt.posterior.store.storage.VERSION}-*.safetensors"))


@pytest.mark.parametrize(
    "labels",
    [
        ["007", "NA", "São Paulo", "=1+1"],
        [10**15, 10**15 + 1, 2**63 + 1],
        [0.1, 1e300, float("inf")],
        [True, False],
        [1, "1", 2.5, 10**17 + 1],
        [("a", 1), ("b", (2, 3))],
        [dt.date(2024, 1, 2), dt.date(2024, 1, 3)],
        list(pd.date_range("2024-03-30", periods=3, tz="Europe/Oslo")),
        list(pd.period_range("2024-01", periods=2, freq="M")),
        list(pd.interval_range(0, 2)),
        [b"\xff", b"a"],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_come_back_unchanged(labels, tmp_path):
    frame = pd.DataFrame({0: pd.Series(labels, dtype=object), "b/c": "x", "y": range(len(labels))})
    posterior = quick_fit(pt.CP(1), pt.Observations.from_frame(frame, [0, "b/c"], "y"))
    posterior.save(tmp_path / "model")
    loaded = pt.load(tmp_path / "model")
    assert sorted(map(repr, loaded.bias(0).mean.index.tolist())) == sorted(map(repr, labels))
    assert loaded.predict(frame).equals(posterior.predict(frame))


def test_a_missing_class_is_named(frame, tmp_path):
    data = pt.Observations.from_frame(frame, MODES, "hit")
    quick_fit(Train(1, likelihood=Logistic()), data).save(tmp_path / "model")
    with pytest.raises(pt.DataError, match="'Logistic'.*classes="):
        pt.load(tmp_path / "model", classes=[Train])


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_save_leaves_the_earlier_file_whole(path, data, failure, monkeypatch):
    before, other = path.read_bytes(), quick_fit(pt.CP(1), data)

    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        other.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-9], "cut short"),
        (lambda content: b"", "cut short"),
        (lambda content: b"user,item\n", "not a pyrotensor posterior"),
        (lambda content: safetensors.torch.save({"w": torch.ones(1)}), "not a pyrotensor posterior"),
        (lambda content: content[:-900] + bytes(8) + content[-892:], "damaged"),
    ],
)
def test_a_broken_or_foreign_file_is_refused(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(pt.DataError, match=message):
        pt.load(path)


def test_a_newer_format_is_refused(path):
    safetensors.torch.save_file({}, path, {"pyrotensor": json.dumps({"version": 999})})
    with pytest.raises(pt.DataError, match="version 999, and needs a newer"):
        pt.load(path)


def test_a_calendar_of_version_2_goes_on():
    times = pt.load(SAVED / "v2-months.safetensors").forecast(2)["t"][:2]
    assert times.tolist() == pd.to_datetime(["2021-09-30", "2021-10-31"]).tolist()


def test_the_rows_in_an_earlier_file_are_kept_only_if_asked(tmp_path):
    posterior = pt.load(SAVED / "v2-months.safetensors")
    for keep_rows in (True, False):
        posterior.save(tmp_path / "model", keep_rows=keep_rows)
        assert ("opening/values" in safetensors.torch.load_file(tmp_path / "model")) == keep_rows
