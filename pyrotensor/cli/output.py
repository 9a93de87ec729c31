"""What the commands print."""

import re
import sys
import warnings
from typing import Any

import numpy as np
import pandas as pd

from pyrotensor.latents.families import ChainBelief
from pyrotensor.likelihoods.gaussian import NOISE
from pyrotensor.likelihoods.student_t import LEAST_DF, StudentT
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.class_posterior import ClassPosterior
from pyrotensor.posterior.density_posterior import DensityPosterior
from pyrotensor.posterior.parts import Parts, Selection
from pyrotensor.priors.base import weights_site

# What a spreadsheet would run. A signed number is no formula.
_FORMULA = re.compile(r"[\t\r]|\s*(?:[=@]|[+-](?![\d.,]+(?:[eE][+-]?\d+)?\s*$))")


def write_csv(cells: pd.DataFrame, predictions: pd.DataFrame, raw: bool) -> None:
    """The user's `cells`, then `predictions`, on standard output in UTF-8."""
    escaped = []

    def escape(cell: Any) -> Any:
        if raw or not isinstance(cell, str) or not _FORMULA.match(cell):
            return cell
        escaped.append(cell)
        return "'" + cell

    columns = [
        column if column.dtype.kind in "biufmM" else column.astype(object).map(escape)
        for _, column in cells.items()
    ]
    header = [escape(str(name)) for name in cells.columns] + list(predictions.columns)
    table = pd.concat([part.reset_index(drop=True) for part in [*columns, predictions]], axis=1)
    if escaped:
        warnings.warn(
            f"{len(escaped):,} cell(s) such as {escaped[0]!r} get a leading apostrophe, so that a "
            "spreadsheet keeps them as text; --raw turns that off",
            stacklevel=2,
        )
    table.to_csv(sys.stdout.buffer, header=header, index=False, lineterminator="\n")


def means_of_folds(table: pd.DataFrame) -> str:
    means = table.drop(columns=["fold", "note"]).groupby(["model", "method"], sort=False).mean()
    return f"\nThe means over {table['fold'].nunique()} fold(s):\n" + means.reset_index().to_string(
        index=False, float_format="{:.4g}".format, na_rep="-"
    )


def summary(posterior: Posterior) -> str:
    """The posterior's `repr`, then the sizes of the noise, the biases and the core, in the user's units."""
    fitted, lines = posterior._fitted, [repr(posterior)]
    if isinstance(posterior, DensityPosterior):
        mean, covariance = posterior.moments()
        lines += [
            f"  {name}: mean {own:.4g}, std {covariance[name][name] ** 0.5:.4g}" for name, own in mean.items()
        ]
        return "\n".join([*lines, f"  mass below zero: {posterior.negative_mass:.3f}"])
    if isinstance(posterior, ClassPosterior):
        likeliest = {mode: posterior.factor(mode).mean.idxmax() for mode in fitted.labels}
        for k, weight in enumerate(posterior.core().mean):
            labels = ", ".join(f"{mode} {own[k]}" for mode, own in likeliest.items())
            lines.append(f"  class {k}: {weight:.1%}, most often {labels}")
        return "\n".join(lines)
    for site, name, least in (
        ("noise_df", "degrees of freedom", LEAST_DF),
        ("noise_concentration", "concentration", 0),
    ):
        if site in fitted.beliefs:
            lines.append(f"  {name}: {least + fitted.beliefs[site].mean:.4g}")
    if NOISE in fitted.beliefs:
        noise, units = fitted.beliefs[NOISE].mean.rsqrt(), fitted.units
        if units.table is None:
            size = "scale" if isinstance(fitted.model.likelihood, StudentT) else "std"
            lines.append(f"  noise {size}: {units.scale * noise:.4g}")
        else:
            each = zip(fitted.labels[units.by], units.table[:, 1] * noise, strict=True)
            lines.append(f"  noise std: {', '.join(f'{label} {std:.4g}' for label, std in each)}")
    for site, belief in fitted.beliefs.items():
        if isinstance(belief, ChainBelief) and fitted.clock is not None:
            length = fitted.clock.show_length(float(belief.kernel[1]))
            lines.append(f"  {site}: lengthscale {length}, std {belief.kernel[2]:.3g} (standardised)")
    if posterior.model.bias is not False:
        spreads = (f"{mode} {posterior.bias(mode).mean.std(ddof=0):.4g}" for mode in fitted.labels)
        lines.append(f"  std of the biases: {', '.join(spreads)}")
    if Parts(fitted).arranged()[1] is not None:
        core = posterior.core()
        if isinstance(core, Selection):
            lines.append(f"  selected: {core.selected.sum():,} of the core's {core.selected.size:,} numbers")
        text = np.array2string(core.mean, formatter={"float_kind": "{:.4g}".format}, prefix="  core: ")
        lines.append(f"  core: {text}")
    if weights_site(0) in fitted.beliefs:
        layers = posterior.weights()
        lines.append(f"  layers: {', '.join(' x '.join(map(str, own.mean.shape)) for own in layers)}")
        if selected := [own.selected.ravel() for own in layers if isinstance(own, Selection)]:
            lines.append(f"  switched off: {1 - np.concatenate(selected).mean():.0%} of the weights")
    return "\n".join(lines)
