"""Starting a fit from an earlier one."""

from collections.abc import Hashable
from dataclasses import fields, replace

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.labels import locate
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.latents.families import Belief, ChainBelief, DirichletBelief, map_tensors
from pyrotensor.latents.kinds import prior_belief
from pyrotensor.likelihoods.gaussian import NOISE
from pyrotensor.models import Decomposition, Density, LatentClass
from pyrotensor.models.joint import Joint
from pyrotensor.ops.statespace.knots import Knots
from pyrotensor.posterior.fitted import Fitted
from pyrotensor.posterior.predict.classes import concentrations
from pyrotensor.priors.base import factor_site
from pyrotensor.tracing.reader import ModelReader


def starting_point(
    init: Fitted, model: Decomposition, reader: ModelReader, data: Observations
) -> dict[str, Belief]:
    """An earlier fit's beliefs, for the sites that `reader` saw, with rows matched to `data` by label."""
    if list(init.labels) != list(data.modes):
        raise DataError(f"init was fitted on the modes {list(init.labels)}, not on {list(data.modes)}")
    if isinstance(model, Density):
        raise UnsupportedError("a density takes no init: it starts from its own least-squares fit")
    if any(isinstance(own, Joint) for own in (model, init.model)) and not all(
        isinstance(own, LatentClass) for own in (model, init.model)
    ):
        raise UnsupportedError(f"{model!r} cannot start from a fit of {init.model!r}")
    if init.clock is not None and data.times is not None:
        init.clock.check(data._time_column)
    device, sources = data.values.device, {}
    for mode, known in init.labels.items():  # each label's row in init's, which are followed by the prior's
        position = torch.tensor(locate(known, data.labels[mode]), device=device)
        sources[mode] = torch.where(
            position < 0, torch.arange(len(position)).to(position) + len(known), position
        )
    if isinstance(model, LatentClass):
        return _profiles(init, model, sources)
    priors: dict[str, Belief] = {}
    beliefs = {}
    for name, site in reader.latent.items():
        prior = priors[name] = prior_belief(site, priors)
        if name not in init.beliefs:
            continue
        belief = map_tensors(lambda part: part.to(device), init.beliefs[name])
        own = [sources[mode] for mode in model._modes_of(name, data)]
        first = int(bool(own) or isinstance(prior, ChainBelief))  # the labels and the times may differ
        shapes = [[getattr(b, field.name).shape[first:] for field in fields(b)] for b in (belief, prior)]
        if type(belief) is not type(prior) or shapes[0] != shapes[1] or belief.mean.dim() != prior.mean.dim():
            if "." in name or name == NOISE:  # the prior or the likelihood has changed
                continue
            raise DataError(
                f"init's site {name!r} has the shape {tuple(belief.mean.shape)}, and not {tuple(site.shape)}"
            )
        beliefs[name] = priors[name] = _matched(belief, prior, own)
    return beliefs


def _profiles(init: Fitted, model: LatentClass, sources: dict[Hashable, Tensor]) -> dict[str, Belief]:
    if init.model.rank != model.rank:
        raise DataError(f"init has {init.model.rank} classes, and not {model.rank}")
    tables = {"core": concentrations(init, "core").mean(0)}
    for mode, source in sources.items():  # raised to the prior, a label that init ruled out can come back
        table = torch.nn.functional.pad(concentrations(init, factor_site(mode)).mean(0), (0, len(source)))
        tables[factor_site(mode)] = table.to(source.device)[:, source].clamp(min=model.concentration)
    return {name: DirichletBelief(table.to(source.device)) for name, table in tables.items()}


def _matched(belief: Belief, prior: Belief, sources: list[Tensor]) -> Belief:
    if isinstance(belief, ChainBelief) and isinstance(prior, ChainBelief):
        labels = prior.labels.clone()
        for k, source in enumerate(sources):
            labels[:, k] = source[labels[:, k]]
        return replace(belief.at(Knots(labels, prior.times)), labels=prior.labels)
    return map_tensors(lambda *parts: torch.cat(parts)[sources[0]], belief, prior) if sources else belief
