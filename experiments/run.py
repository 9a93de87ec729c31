"""Runs the studies behind docs/results.md and docs/speed.md, and writes their tables into those pages."""

import accuracy
import click
import imputation
import questions
import speed
import textbook
import torch
import tutorials
from report import publish
from threadpoolctl import threadpool_limits

RESULTS = accuracy.STUDIES | imputation.STUDIES | questions.STUDIES | textbook.ACCURACY | tutorials.STUDIES
SPEED = speed.STUDIES | textbook.SPEED
STUDIES = RESULTS | SPEED
PAGES = {
    "results": list(RESULTS),
    "speed": list(SPEED),
}


@click.command(no_args_is_help=True)
@click.argument("names", nargs=-1, type=click.Choice([*PAGES, *STUDIES]))
@click.option(
    "--only", multiple=True, help="Keep to the rows whose first cells hold this text, or another such."
)
@click.option("--seeds", type=(int, int), help="The first seed and the one after the last. Implies --dry.")
@click.option("--jobs", default=1, help="Processes that share a row's seeds. Leave it at 1 for timings.")
@click.option("--dry", is_flag=True, help="Leave the manual as it is.")
def main(names: list[str], only: list[str], seeds: tuple[int, int] | None, jobs: int, dry: bool) -> None:
    """Run the studies of these names. "results" and "speed" stand for all those of a page."""
    torch.set_num_threads(1)
    threadpool_limits(1)
    for name in (study for each in names for study in PAGES.get(each, [each])):
        rows = [
            row for row in STUDIES[name] if any(text in " ".join(row.keys.values()) for text in only or [""])
        ]
        rows = [row._replace(seeds=range(*seeds)) if seeds else row for row in rows]
        publish(f"run.py {name}", rows, jobs, to_manual=not (dry or seeds))


if __name__ == "__main__":
    main()
