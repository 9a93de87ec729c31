"""What `--out` may replace, and what it holds."""

import pandas as pd
import pytest

import pyrotensor as pt
from pyrotensor.cli import main

FLAGS = "--modes user,item --value y --model Biases --method cmm"
TABLES = """
[a]
file = "rows.csv"
modes = ["user", "item"]
value = "y"
[b]
file = "more.csv"
modes = ["user", "item"]
value = "y"
model = "model.toml"
features = {user = "users.csv"}
"""


@pytest.fixture
def folder(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("rows.csv", "more.csv"):
        frame[:100].to_csv(name)
    pd.DataFrame({"user": frame["user"].unique(), "age": range(14)}).to_csv("users.csv", index=False)
    (tmp_path / "tables.toml").write_text(TABLES)
    (tmp_path / "model.toml").write_text('type = "CP"\n')
    (tmp_path / "link").symlink_to("users.csv")
    (tmp_path / "parts").mkdir()
    frame[:100].to_parquet("parts/0.parquet")
    assert main(f"fit rows.csv {FLAGS} --features user=users.csv --out saved".split()) == 0
    return tmp_path


def test_no_input_is_replaced(folder, capsys):
    before = {own: own.read_bytes() for own in folder.rglob("*") if own.is_file()}
    for line in [
        f"fit rows.csv {FLAGS} --features user=users.csv --out users.csv",
        f"fit rows.csv {FLAGS} --features user=~/users.csv --out link",
        "fit rows.csv --modes user,item --model auto --features user=users.csv --out users.csv",
        f"fit parts {FLAGS} --out parts/0.parquet",
        *(f"fit tables.toml --out {name}" for name in ("tables.toml", "more.csv", "model.toml", "users.csv")),
        "update saved more.csv --features user=users.csv --out users.csv",
    ]:
        assert main(line.split()) == 2 and "would overwrite the input" in capsys.readouterr().err, line
    assert {own: own.read_bytes() for own in before} == before


def test_the_rows_are_saved_only_with_their_flag(folder, frame):
    value = frame["y"].to_numpy()[:1].tobytes()[1:]
    assert value not in (folder / "saved").read_bytes()
    assert main(f"fit rows.csv {FLAGS} --keep-rows --out kept".split()) == 0
    assert value in (folder / "kept").read_bytes()
    assert main(["update", "kept", "more.csv"]) == 0 and value not in (folder / "kept").read_bytes()


def test_a_model_without_its_past_forecasts(folder, frame, capsys):
    frame[:100].assign(t=range(100)).to_csv("timed.csv")
    (folder / "model.toml").write_text('type = "Biases"\nrank = 1\nseries = "Matern"\n')
    assert (
        main(
            [
                "fit",
                "timed.csv",
                "--modes",
                "day",
                "--time",
                "t",
                "--value",
                "y",
                "--model",
                "model.toml",
                "--no-past",
                "--out",
                "short",
            ]
        )
        == 0
    )
    assert main(["forecast", "short", "--horizon", "2"]) == 0 and main(["show", "short"]) == 0
    assert main(["predict", "short", "timed.csv"]) == 2 and "past=False" in capsys.readouterr().err
    assert len(pt.load("short").forecast(2)) == 12
