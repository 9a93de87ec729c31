"""Pyro's No-U-Turn sampler, one draw at a time."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pyro
import torch
from pyro.infer.autoguide.initialization import init_to_value
from pyro.infer.mcmc.util import initialize_model
from torch import Tensor
from torch.distributions import biject_to, constraints

from pyrotensor import settings
from pyrotensor.engine.graph.graph import Graph
from pyrotensor.engine.graph.mixture import refuse_classes
from pyrotensor.engine.graph.predictor import IndexCache
from pyrotensor.engine.latents.base import Coordinates
from pyrotensor.engine.latents.belief import Draw
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.latents.supports import fixed_support
from pyrotensor.engine.tracing.reader import ModelReader, read_model
from pyrotensor.errors import unsupported
from pyrotensor.guide.start import initial_beliefs
from pyrotensor.infer.mcmc.sampler import Chain, Sampler, Values
from pyrotensor.infer.mcmc.taped import taped
from pyrotensor.infer.method import Program


@dataclass(frozen=True, kw_only=True)
class NUTS(Sampler):
    """Each of `chains` adapts for `warmup` draws, and then takes `draws` more. `keep` is as for `Gibbs`."""

    name, unit, follows_gradients = "nuts", "draw", True
    draws: int = 200
    warmup: int = 150
    chains: int = 2

    @staticmethod
    def check(reader: ModelReader) -> None:
        refuse_classes(reader)
        for name, site in reader.observed.items():
            if isinstance(site.fn, pyro.distributions.Unit):
                raise unsupported(name, "it is a factor, from which nothing is predicted")
        for name in reader.fresh:
            raise unsupported(name, "it is drawn afresh for each entry")
        for latent in reversed(latents_of(reader).values()):
            latent.require("gradient")
        if any(site.is_point for site in reader.latent.values()):
            Graph(reader, IndexCache())  # which finds their values

    def chain(self, bound: Program, data: Any, last: Values | None) -> Chain:
        state, reader = bound.beliefs._state, read_model(bound.model, data)
        if not state.beliefs.keys() >= reader.latent.keys():
            state.beliefs = initial_beliefs(bound.model, data, reader) | state.beliefs
        moved = {
            name: coordinates
            for name, latent in latents_of(reader).items()
            if (coordinates := latent.coordinates(state.beliefs))
        }
        first = {name: belief.typical for name, belief in state.beliefs.items()}
        first |= {name: data.values.new_zeros(change.shape) for name, change in moved.items()}
        transforms = {
            name: biject_to(constraints.real if name in moved else fixed_support(site)).inv
            for name, site in reader.latent.items()
        }
        free, potential, _, _ = initialize_model(
            partial(_in_coordinates, bound, moved),
            (data,),
            transforms=transforms,
            max_plate_nesting=1,
            init_strategy=init_to_value(values=first),
        )

        def split(vector: Tensor) -> dict[str, Tensor]:
            parts = zip(free, vector.split([value.numel() for value in free.values()]), strict=True)
            return {name: part.reshape(free[name].shape) for name, part in parts}

        def flat(vector: Tensor) -> Tensor:
            return potential(split(vector))

        # One vector, and a tape in place of the model's own run, make a step several times faster.
        position = {"all": torch.cat([value.detach().flatten() for value in free.values()])}
        traced = flat if reader.curved else taped(flat, position["all"])

        def energy(position: Values) -> Tensor:
            try:
                return traced(position["all"])
            except RuntimeError as error:  # a step may go so far that a matrix is not positive definite
                if "positive-definite" not in str(error):
                    raise
                return position["all"].sum() * torch.nan

        kernel = pyro.infer.NUTS(potential_fn=energy, max_tree_depth=settings.NUTS_DEPTH)
        kernel.initial_params = position
        kernel.setup(self.warmup)
        while True:
            position = kernel.sample(position)
            parts = split(position["all"].detach())
            values = {name: transforms[name].inv(part) for name, part in parts.items()}
            values |= {name: change.function(values[name])[0] for name, change in moved.items()}
            figures = {
                "log_joint": -float(kernel._potential_energy_last),
                "step_size": float(kernel.step_size),
                "divergences": float(len(kernel._divergences)),
            }
            yield Draw(values), figures


def _in_coordinates(bound: Program, moved: dict[str, Coordinates], data: Any) -> None:
    """The model, in which each site that is `moved` holds its noise in place of its value."""
    values = {}
    for name, coordinates in moved.items():
        standard = pyro.distributions.Normal(data.values.new_zeros(coordinates.shape), 1.0)
        noise = pyro.sample(name, standard.to_event(len(coordinates.shape)))
        values[name], log_ratio = coordinates.function(noise)
        pyro.factor(f"{name}\0ratio", log_ratio)
    with pyro.poutine.block(hide_fn=lambda message: message["name"] in moved), pyro.condition(data=values):
        bound.model(data)
