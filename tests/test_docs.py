"""The manual's examples run, and its links and tables are in order."""

import re
import shlex
from pathlib import Path

import pytest

import pyrotensor as pt
from pyrotensor.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def named(page):
    return str(page.relative_to(ROOT))


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.sampled(every=4)
@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=named)
def test_the_examples_on_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(examples(page)), {"__name__": "__main__"})
    assert all((ROOT / "docs" / "figures" / drawn.name).exists() for drawn in tmp_path.glob("*.png"))


@pytest.mark.filterwarnings("ignore::pyrotensor.FitWarning")
def test_the_examples_of_the_command_line_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "reference" / "cli.md"
    for line in "".join(examples(page, "sh")).splitlines():
        program, *words = shlex.split(line.partition(" > ")[0])
        if program == "python":
            exec(words[-1], {})
        else:
            assert not main(words)
    Path("model.toml").write_text(examples(page, "toml")[0])
    Path("tables.toml").write_text(examples(page, "toml")[1])
    rows = pt.datasets.flights()[::200].assign(stars=lambda own: own["hour"] % 3)
    rows.to_csv("few.csv")
    for name in ("ratings", "views"):
        rows.rename(columns={"carrier": "user", "dest": "film"}).to_csv(f"{name}.csv")
    rows.groupby(rows["dest"].rename("film"))["flights"].mean().to_csv("films.csv")
    columns = "--modes carrier,dest,month,hour --value delay"
    assert not main(f"fit few.csv {columns} --model model.toml --method adf --out a".split())
    assert not main(["fit", "tables.toml", "--rank", "1", "--out", "b"])


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_between_pages_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_each_table_of_figures_is_filled_and_has_its_script(page):
    for script, after in re.findall(r"<!-- (\S+).*? -->\n\n(.?)", page.read_text()):
        assert after == "|" and "publish(" in (ROOT / "experiments" / script).read_text(), script


def test_the_api_page_has_every_public_name():
    page = (ROOT / "docs" / "reference" / "api.md").read_text()
    assert set(pt.__all__) <= {*re.findall(r"^::: .*\.(\w+)$", page, re.MULTILINE), *pt.models.__all__}
