"""Each lesson runs, has its four parts, and shows what its text says."""

import ast
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

LESSONS = sorted((Path(__file__).parents[1] / "docs" / "course").glob("*.py"))


def rmses(lesson):
    return lesson["table"].set_index(["model", "method"])["rmse"]


CLAIMS = [
    lambda own: (
        max(own["errors"]["cp"], own["errors"]["tucker"]) < 1.3 * own["NOISE"] < own["errors"]["matrix"]
        and abs(own["learned"] - own["errors"]["matrix"]) < 0.1
    ),
    lambda own: (
        abs(own["variance"] / own["exact_moments"][1] - 1) < 0.05
        and own["spread"] < own["variance"] / 2
        and own["sampler"].converged
        and rmses(own)[4].item() < 1.1 * rmses(own)[2].item() < rmses(own)[1].item()
    ),
    lambda own: own["running"][-5:].mean() < 1.2 * own["NOISE"],
    lambda own: (
        own["core"].selected.sum() == 2
        and not own["streams"]["BASS"].core().selected.all()
        and own["after"][0.9] < 0.8 * own["after"][0]
    ),
    lambda own: own["difference"] < 1e-9,
    lambda own: rmses(own)["network"].item() < 0.8 * rmses(own)["CP"].item(),
    lambda own: abs(own["classes"].core().mean[::-1] - sorted(own["weights"])).max() < 0.02,
    lambda own: (
        rmses(own).notna().all()
        and (rmses(own)["plain"] > rmses(own)["grouped"]).all()
        and (rmses(own)["plain"] - rmses(own)["grouped"]).idxmin() == "adf"
        and all(abs(rate - 0.2) < 0.07 for rate in own["rates"])
    ),
    lambda own: (
        own["years"]["smooth"] < own["years"]["plain"] / 2 and own["coverage"].std().idxmin() == "by disease"
    ),
]


@pytest.mark.sampled(every=6)
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize(
    ("path", "claim"), list(zip(LESSONS, CLAIMS, strict=True)), ids=[own.stem for own in LESSONS]
)
def test_a_lesson_runs_and_bears_out_its_text(path, claim, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("Agg")
    pyplot.close("all")
    lesson, figures = runpy.run_path(str(path)), pyplot.get_fignums()
    pyplot.close("all")
    assert figures and "$$" in path.read_text() and "## Solutions" in path.read_text()
    assert claim(lesson)


@pytest.mark.parametrize(("lesson", "name", "most"), [(3, "ADF", 100), (8, "Train", 40), (8, "Grouped", 40)])
def test_the_parts_that_a_reader_writes_are_short(lesson, name, most):
    (part,) = (
        own for own in ast.parse(LESSONS[lesson - 1].read_text()).body if getattr(own, "name", "") == name
    )
    assert part.end_lineno - part.lineno + 2 < most
