"""A model's sites, and which depends on which."""

from statistics import fmean
from typing import Any

from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.engine.tracing.statements import Prefixed
from pyrotensor.models.model import Model, require_model
from pyrotensor.plot.canvas import plain, subplots


def graphical_model(model: Model, data: Any) -> Any:
    """Each site of `model` on `data`, with its distribution and its shape. Observed sites are grey.

    An ensemble's members stand side by side, and their sites begin with their numbers.
    """
    require_model(model)
    data = model._prepared(data)
    with Isolated(0, data.values.device), ModelReader() as reader:
        for prefix, program in model._programs.items():
            with Prefixed(prefix):
                program(data)
    sites = reader.latent | reader.observed
    parents = {name: [other for other in sites if other in site.parents] for name, site in sites.items()}
    places = _layout(parents)
    width, height = (max(place[k] for place in places.values()) + 1 for k in (0, 1))
    figure, (axes,) = subplots(width=max(1.3 * width, 4), height=1.45 * height)
    boxes = {}
    for name, site in sites.items():
        shape = " x ".join(f"{size:,}" for size in (site.shape or site.fn.batch_shape))
        text = "\n".join([plain(name).replace(".", "\n."), type(site.base).__name__, shape]).strip()
        style = {"boxstyle": "round,pad=0.4", "facecolor": "0.85" if name in reader.observed else "white"}
        boxes[name] = axes.text(*places[name], text, ha="center", va="center", size=8, bbox=style)
    for name, parent in ((name, parent) for name, above in parents.items() for parent in above):
        arrow = {"arrowstyle": "-|>", "color": "0.4", "patchB": boxes[name].get_bbox_patch()}
        axes.annotate("", places[name], places[parent], arrowprops=arrow, zorder=1)
    axes.set(xlim=(-0.6, width - 0.4), ylim=(-0.5, height - 0.5))
    axes.set_axis_off()
    figure.draw_without_rendering()  # an arrow ends at its box, whose size is known only once it is drawn
    return figure


def _layout(parents: dict[str, list[str]]) -> dict[str, tuple[float, int]]:
    """A site is a level above its highest child, and is centred under the parents that it places."""
    levels: dict[str, int] = {}
    for name in reversed(list(parents)):
        levels[name] = max((levels[child] + 1 for child in levels if name in parents[child]), default=0)
    columns: dict[str, float] = {}

    def place(name: str) -> float:
        places_above = [place(parent) for parent in parents[name] if parent not in columns]
        columns[name] = fmean(places_above) if places_above else max(columns.values(), default=-1) // 1 + 1
        return columns[name]

    for name in (name for name in parents if not levels[name]):
        place(name)
    return {name: (columns[name], levels[name]) for name in parents}
