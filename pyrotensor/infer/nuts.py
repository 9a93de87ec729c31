"""Pyro's No-U-Turn sampler, one draw at a time."""

import warnings
from dataclasses import dataclass
from typing import Any

import pyro
import torch
from pyro.infer.autoguide.initialization import init_to_value
from pyro.infer.mcmc.util import initialize_model
from torch import Tensor

from pyrotensor.beliefs import Beliefs
from pyrotensor.graph.mixture import no_classes
from pyrotensor.guide.start import initial_beliefs
from pyrotensor.infer.mcmc.sampler import Chain, Sampler, Values
from pyrotensor.infer.method import Program
from pyrotensor.latents.kinds import family
from pyrotensor.tracing.reader import ModelReader
from pyrotensor.tracing.record import unsupported

DEPTH = 7  # a draw takes at most 2 to this power steps
_REFUSED = {
    "sparse": ("its prior has a point mass", "cmm, ep, adf and svi"),
    "chain": ("it is a process that predictions need at other times", "cmm, ep and svi"),
    "point": ("only its most probable value is learned", "svi"),
}


@dataclass(frozen=True, kw_only=True)
class NUTS(Sampler):
    """Each of `chains` adapts for `warmup` draws, and then takes `draws` more. `keep` is as for `Gibbs`."""

    _name = "nuts"
    _unit = "draw"
    _long = False
    draws: int = 200
    warmup: int = 150

    def _check(self, reader: ModelReader) -> None:
        no_classes(reader, "nuts")
        for name, site in reader.observed.items():
            if isinstance(site.fn, pyro.distributions.Unit):
                raise unsupported(name, "it is a factor, from which nothing is predicted", "nuts", "svi")
        for name in reader.fresh:
            raise unsupported(name, "it is drawn afresh for each entry", "nuts", "svi")
        for kind, (reason, able) in _REFUSED.items():
            for name in (name for name, site in reader.latent.items() if family(site) == kind):
                raise unsupported(name, reason, "nuts", able)

    def _chain(self, program: Program, data: Any, beliefs: Beliefs, last: Values | None) -> Chain:
        state = beliefs._state
        with pyro.poutine.block(), ModelReader() as reader:
            program.model(data)
        state.beliefs = initial_beliefs(program.model, data, reader) | state.beliefs
        start = init_to_value(values={name: belief.mean for name, belief in state.beliefs.items()})
        free, potential, transforms, _ = initialize_model(
            program.model, (data,), max_plate_nesting=1, init_strategy=start
        )

        def split(vector: Tensor) -> dict[str, Tensor]:
            parts = vector.split([own.numel() for own in free.values()])
            return {
                name: part.reshape(own.shape) for (name, own), part in zip(free.items(), parts, strict=True)
            }

        # One vector, and a trace in place of the model's own run, make a step several times faster.
        position = {"all": torch.cat([own.detach().flatten() for own in free.values()])}

        def flat(vector: Tensor) -> Tensor:
            return potential(split(vector))

        with warnings.catch_warnings(action="ignore"):  # vmap, which runs a function's entries, has no trace
            traced = flat if reader.curved else torch.jit.trace(flat, position["all"], check_trace=False)

        def energy(own: Values) -> Tensor:
            try:
                with torch.jit.optimized_execution(False):
                    return traced(own["all"])
            except RuntimeError as error:  # a step may go so far that a matrix is not positive definite
                if "positive-definite" not in str(error):
                    raise
                return own["all"].sum() * torch.nan

        kernel = pyro.infer.NUTS(potential_fn=energy, max_tree_depth=DEPTH)
        kernel.initial_params = position
        kernel.setup(self.warmup)
        while True:
            position = kernel.sample(position)
            values = {
                name: transforms[name].inv(own) for name, own in split(position["all"].detach()).items()
            }
            yield (
                values,
                {"step_size": float(kernel.step_size), "divergences": float(len(kernel._divergences))},
            )
