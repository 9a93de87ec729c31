"""A fit's main figures, in words."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyrotensor.ops.statespace.kernels import atoms
from pyrotensor.posterior.read.coefficients import coefficients
from pyrotensor.posterior.read.summaries import Parts, Selection
from pyrotensor.posterior.selection import is_informed
from pyrotensor.predict.fitted import Fitted
from pyrotensor.priors.base import weights_site

MOST = 8  # coefficients


def describe(fitted: Fitted) -> list[str]:
    """The sizes of the noise, the biases and the core, in the user's units."""
    parts, cell = Parts(fitted), replace(fitted.one_cell(), labels=fitted.labels)
    lines = list(fitted.model.likelihood.describe(fitted.beliefs, cell))
    beliefs: dict[str, Any] = fitted.beliefs
    for site, belief in beliefs.items():
        for k, atom in enumerate(atoms(belief.distribution().prior.form)) if belief.over_time else ():
            length, std = belief.kernel[2 * k + 1 : 2 * k + 3].tolist()
            name = f"{site}, {atom[0]}" if belief.form else site
            shown = f"{length:.4g}"
            if fitted.clock and atom[0] != "periodic":
                shown = fitted.clock.show_length(length)
            lines.append(f"{name}: lengthscale {shown}, std {std:.3g} (standardised)")
    if fitted.model.bias is not False:
        spreads = (
            f"{mode} {parts.bias(mode).mean.iloc[fitted.seen_labels(mode)].std(ddof=0):.4g}"
            for mode in fitted.labels
        )
        lines.append(f"std of the biases: {', '.join(spreads)}")
    if parts.arranged()[1] is not None:
        core = parts.core()
        if isinstance(core, Selection):
            lines.append(f"selected: {core.selected.sum():,} of the core's {core.selected.size:,} numbers")
        text = np.array2string(core.mean, formatter={"float_kind": "{:.4g}".format}, prefix="  core: ")
        lines.append(f"core: {text}")
    if (sampled := fitted.sampled) and sampled.pooled is not None:
        best, chains = len(sampled.pooled), sampled.shape[0]
        lines.append(f"the chains differ, so the parts are those of the best {best} of {chains}")
    side = fitted.units.side
    informed = [mode for mode in side.features if is_informed(fitted, mode)]
    for mode in [None, *informed] if side.covariates else informed:
        table = coefficients(fitted, mode)
        surest = table.iloc[(-(table["mean"] / table["std"]).abs().fillna(0)).to_numpy().argsort()[:MOST]]
        each = [f"{name} {mean:.3g} (std {std:.2g})" for name, mean, std in surest.itertuples()]
        what = "covariates" if mode is None else f"features of {mode}"
        lines.append(f"{what}: {', '.join(each + ['...'] * (len(table) > MOST))}")
    if fitted.units.zeros:
        lines.append(f"each absent cell is a 0 of weight {fitted.units.zeros:.3g}")
    if fitted.log_of:
        lines.append("each time that the log lacks is a 0")
    if weights_site(0) in fitted.beliefs:
        layers = parts.weights()
        lines.append(f"layers: {', '.join(' x '.join(map(str, layer.mean.shape)) for layer in layers)}")
        if selected := [layer.selected.ravel() for layer in layers if isinstance(layer, Selection)]:
            lines.append(f"switched off: {1 - np.concatenate(selected).mean():.0%} of the weights")
    return lines
