"""Starting a fit from an earlier one."""

from collections.abc import Hashable
from dataclasses import fields
from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.frames.labels import locate
from pyrotensor.engine.latents.belief import Belief
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.engine.latents.gaussian_belief import GaussianBelief
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.models import Decomposition, Density, LatentClass
from pyrotensor.posterior.kinds import kind_of
from pyrotensor.predict.classes import concentrations
from pyrotensor.predict.fitted import Fitted
from pyrotensor.priors.base import factor_site, mode_of
from pyrotensor.priors.regression import is_regression_site

Sources = dict[Hashable, Tensor]


def starting_point(
    model: Decomposition, init: Fitted, reader: ModelReader, data: Observations
) -> dict[str, Belief]:
    """An earlier fit's beliefs, for the sites that `reader` saw, with rows matched to `data` by label."""
    if list(init.labels) != list(data.modes):
        raise DataError(f"init was fitted on the modes {list(init.labels)}, not on {list(data.modes)}")
    if kind_of(model) is not kind_of(init.model):
        raise UnsupportedError(f"{model!r} cannot start from a fit of {init.model!r}")
    if init.clock is not None and data.times is not None:
        init.clock.check(data._time_column)
    device, sources = data.values.device, {}
    for mode, known in init.labels.items():  # each label's row in init's, which are followed by the prior's
        position = torch.tensor(locate(known, data.labels[mode]), device=device)
        in_prior = len(known) + torch.arange(len(position), device=device)
        sources[mode] = torch.where(position < 0, in_prior, position)
    return _matched(model, init, sources, reader, data)


@singledispatch
def _matched(
    model: Decomposition, init: Fitted, sources: Sources, reader: ModelReader, data: Observations
) -> dict[str, Belief]:
    """Where a prior has changed, its site starts at the same moments, and its parents afresh."""
    priors, beliefs = dict[str, Belief](), dict[str, Belief]()
    for name, latent in latents_of(reader).items():
        prior = priors[name] = latent.prior(priors)
        if name not in init.beliefs or is_regression_site(name):  # their columns and scales may differ
            continue
        belief = init.beliefs[name].map(lambda part: part.to(data.values.device))
        modes = model._modes_of(name, data.modes, model._entries(data).units)
        first = int(bool(modes) or prior.over_time)  # the labels and the times may differ
        shapes = [(each.over_time, each.mean.dim(), each.mean.shape[first:]) for each in (belief, prior)]
        is_main = not latent.site.is_point and (name in reader.operands or mode_of(name, data) is not None)
        if is_main and shapes[0] != shapes[1]:
            held = tuple(belief.mean.shape)
            raise DataError(f"init's site {name!r} has the shape {held}, and not {tuple(latent.shape)}")
        if shapes[0] != shapes[1] or not (prior.over_time or _layout(belief, first) == _layout(prior, first)):
            if not is_main:
                continue
            belief, prior = (GaussianBelief.like(each, latent.site.block_dims) for each in (belief, prior))
        relabelled = belief.relabelled(prior, [sources[mode] for mode in modes])
        beliefs[name] = priors[name] = latent.matching(relabelled, priors)
    return beliefs


def _layout(belief: Belief, first: int) -> list[Any]:
    parts = [getattr(belief, field.name) for field in fields(belief)]
    return [belief.family, *(part.shape[first:] if isinstance(part, Tensor) else part for part in parts)]


@_matched.register
def _profiles(
    model: LatentClass, init: Fitted, sources: Sources, reader: ModelReader, data: Observations
) -> dict[str, Belief]:
    if init.model.rank != model.rank:
        raise DataError(f"init has {init.model.rank} classes, and not {model.rank}")
    tables = {"core": concentrations(init, "core").mean(0)}
    for mode, source in sources.items():  # raised to the prior, a label that init ruled out can come back
        table = torch.nn.functional.pad(concentrations(init, factor_site(mode)).mean(0), (0, len(source)))
        tables[factor_site(mode)] = table.to(source.device)[:, source].clamp(min=model.concentration)
    return {name: DirichletBelief(table.to(source.device)) for name, table in tables.items()}


@_matched.register
def _refused(model: Density, *given: Any) -> dict[str, Belief]:
    raise UnsupportedError("a density takes no init: it starts from its own least-squares fit")
