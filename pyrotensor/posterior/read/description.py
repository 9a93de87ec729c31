"""A fit's main figures, in words."""

from typing import Any

import numpy as np

from pyrotensor.likelihoods.gaussian import NOISE
from pyrotensor.likelihoods.ordinal import CUTS
from pyrotensor.likelihoods.student_t import LEAST_DF
from pyrotensor.ops.statespace.kernels import atoms
from pyrotensor.posterior.predict.selection import is_informed
from pyrotensor.posterior.read.summaries import Parts, Selection
from pyrotensor.posterior.rows import seen_labels
from pyrotensor.priors.base import weights_site

MOST = 8  # coefficients


def describe(posterior: Any) -> list[str]:
    """The sizes of the noise, the biases and the core, in the user's units."""
    fitted, lines = posterior._fitted, []
    for site, name, least in (
        ("noise_df", "degrees of freedom", LEAST_DF),
        ("noise_concentration", "concentration", 0),
    ):
        if site in fitted.beliefs:
            lines.append(f"  {name}: {least + fitted.beliefs[site].mean:.4g}")
    if NOISE in fitted.beliefs:
        noise, units = fitted.beliefs[NOISE].mean.rsqrt(), fitted.units
        noise = noise if units.groups is None else noise / units.groups[0] ** 0.5
        if units.table is None:
            lines.append(f"  noise {fitted.model.likelihood._noise_size}: {units.scale * noise:.4g}")
        else:
            each = zip(fitted.labels[units.by], units.table[:, 1] * noise, strict=True)
            lines.append(f"  noise std: {', '.join(f'{label} {std:.4g}' for label, std in each)}")
    if fitted.units.groups is not None:
        lines.append(
            f"  each value is a mean of {fitted.weight} values, "
            f"whose noise has the correlation {fitted.units.groups[1]:.2g}"
        )
    if CUTS in fitted.beliefs:
        lines.append(f"  cut points: {', '.join(f'{cut:.3g}' for cut in fitted.beliefs[CUTS].typical)}")
    for site, belief in fitted.beliefs.items():
        for k, atom in enumerate(atoms(belief.distribution().prior.form)) if belief.over_time else ():
            length, std = belief.kernel[2 * k + 1 : 2 * k + 3].tolist()
            in_time = fitted.clock is not None and atom[0] != "periodic"
            name = f"{site}, {atom[0]}" if belief.form else site
            shown = fitted.clock.show_length(length) if in_time else f"{length:.4g}"
            lines.append(f"  {name}: lengthscale {shown}, std {std:.3g} (standardised)")
    if posterior.model.bias is not False:
        spreads = (
            f"{mode} {posterior.bias(mode).mean.iloc[seen_labels(fitted, mode)].std(ddof=0):.4g}"
            for mode in fitted.labels
        )
        lines.append(f"  std of the biases: {', '.join(spreads)}")
    if Parts(fitted).arranged()[1] is not None:
        core = posterior.core()
        if isinstance(core, Selection):
            lines.append(f"  selected: {core.selected.sum():,} of the core's {core.selected.size:,} numbers")
        text = np.array2string(core.mean, formatter={"float_kind": "{:.4g}".format}, prefix="  core: ")
        lines.append(f"  core: {text}")
    if (sampled := fitted.sampled) and sampled.pooled is not None:
        chains = len(next(iter(sampled.draws.values())))
        lines.append(
            f"  the chains differ, so the parts are those of the best {len(sampled.pooled)} of {chains}"
        )
    side = fitted.units.side
    for mode in [
        *[None] * bool(side.covariates),
        *(mode for mode in side.features if is_informed(fitted, mode)),
    ]:
        table = posterior.coefficients(mode)
        surest = table.iloc[(-(table["mean"] / table["std"]).abs().fillna(0)).to_numpy().argsort()[:MOST]]
        shown = [f"{name} {mean:.3g} (std {std:.2g})" for name, mean, std in surest.itertuples()]
        what = "covariates" if mode is None else f"features of {mode}"
        lines.append(f"  {what}: {', '.join(shown + ['...'] * (len(table) > MOST))}")
    if fitted.units.zeros:
        lines.append(f"  each absent cell is a 0 of weight {fitted.units.zeros:.3g}")
    if weights_site(0) in fitted.beliefs:
        layers = posterior.weights()
        lines.append(f"  layers: {', '.join(' x '.join(map(str, layer.mean.shape)) for layer in layers)}")
        if selected := [layer.selected.ravel() for layer in layers if isinstance(layer, Selection)]:
            lines.append(f"  switched off: {1 - np.concatenate(selected).mean():.0%} of the weights")
    return lines
