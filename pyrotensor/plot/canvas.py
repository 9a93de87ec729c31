"""What the plots share."""

from collections.abc import Collection, Hashable, Mapping
from statistics import NormalDist
from typing import Any

import numpy as np

from pyrotensor.errors import UnsupportedError, unknown
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.cells import CellPosterior
from pyrotensor.posterior.classes import ClassPosterior
from pyrotensor.posterior.coupled import CoupledPosterior
from pyrotensor.predict.marginal import Marginal

LEVEL = 0.9
REACH = NormalDist().inv_cdf((1 + LEVEL) / 2)  # standard deviations
GUIDE = {"color": "0.6", "linestyle": ":", "zorder": 0}  # the line that a true model would follow
KINDS = {
    Posterior: "a posterior",
    CellPosterior: "the posterior of a table of entries",
    ClassPosterior: "the posterior of a pt.LatentClass",
    Marginal: "the posterior of a pt.Density",
}


def new_figure(width: float, height: float) -> Any:
    from matplotlib import pyplot  # here, because it would slow down every command

    return pyplot.figure(figsize=(width, height), layout="constrained")


def subplots(columns: int = 1, width: float = 6.4, height: float = 4.2, **options: Any) -> tuple[Any, Any]:
    """A figure and its list of axes."""
    figure = new_figure(width, height)
    return figure, list(figure.subplots(1, columns, squeeze=False, **options)[0])


def plain(text: Any) -> str:
    """A user's text, such that matplotlib sees no formula in it."""
    return str(text).replace("$", r"\$")


def require_kind(posterior: Any, kind: type = CellPosterior) -> None:
    if not isinstance(posterior, kind):
        given = (
            f"that of {posterior.model!r}" if isinstance(posterior, Posterior) else type(posterior).__name__
        )
        hint = "; choose one table, as in posterior[name]" * isinstance(posterior, CoupledPosterior)
        raise UnsupportedError(f"this plot draws {KINDS[kind]}, not {given}{hint}")


def by_name(posteriors: Any, kind: type = Posterior) -> dict[Any, Any]:
    """A dict of posteriors as it is, or one posterior under its method's name."""
    is_dict = isinstance(posteriors, Mapping) and posteriors
    for posterior in posteriors.values() if is_dict else [posteriors]:
        require_kind(posterior, kind)
    return dict(posteriors) if is_dict else {posteriors.method: posteriors}


def legend(axes: Any, names: Collection[Any], handles: Any = None, **options: Any) -> None:
    """Names the `handles`, which by default are the lines drawn so far."""
    # Before version 3.10, matplotlib leaves out a name that is given with an underscore in front.
    texts = axes.legend(handles or axes.lines, ["name"] * len(names), **options).texts
    for text, name in zip(texts, names, strict=False):
        text.set_text(plain(name))


def unfold(core: np.ndarray, posterior: Posterior, mode: Hashable) -> tuple[np.ndarray, list[str], str]:
    """A core with a column for each component of `mode`, each row's name, and what those names mean."""
    modes = list(posterior._fitted.labels)
    mode = modes[-1] if mode is None else mode
    if mode not in modes:
        raise unknown("mode", mode, modes)
    moved = np.moveaxis(core, modes.index(mode), -1)
    names = [",".join(map(str, position)) for position in np.ndindex(moved.shape[:-1])]
    others = ", ".join(plain(other) for other in modes if other != mode)
    return moved.reshape(len(names), -1), names, f"components of {others}"


def heat_map(axes: Any, core: np.ndarray, posterior: Posterior, **colours: Any) -> Any:
    """CP's weights in a row, or Tucker's core with a row for each component of the last mode."""
    if core.ndim == 1:
        axes.set(xlabel="component", yticks=[])
        axes.xaxis.get_major_locator().set_params(integer=True)
        return axes.imshow(core[None], aspect="auto", **colours)
    matrix, names, meaning = unfold(core, posterior, None)
    step = -(-len(names) // 30)
    axes.set_xticks(range(0, len(names), step), names[::step], rotation=90 * (core.ndim > 2))
    axes.set(xlabel=meaning, ylabel=f"component of {plain(list(posterior._fitted.labels)[-1])}")
    axes.yaxis.get_major_locator().set_params(integer=True)
    return axes.imshow(matrix.T, aspect="auto", **colours)
