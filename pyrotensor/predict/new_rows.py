"""The rows that a model's sites gain when it is run on labels that the fit never saw."""

from functools import cached_property

from pyrotensor.engine.latents.base import Latent
from pyrotensor.engine.latents.belief import Belief, Known
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError


class Extended:
    """The `known` beliefs for one run of a model: each `new` row at its prior, and chains at its times."""

    def __init__(self, reader: ModelReader, known: Known) -> None:
        self.reader, beliefs, self.new = reader, dict(known), dict[str, Belief]()
        for name, site in reader.latent.items():
            if name in known and known[name].fits(site):
                continue
            shape = known[name].mean.shape if name in known else None
            if not shape or shape[1:] != site.shape[1:] or shape[:1] > site.shape[:1]:
                raise DataError(f"site {name!r} does not have the shape that it was fitted with")
            self.new[name] = self.prior(name, beliefs, shape[0])
            beliefs[name] = self.latents[name].matching(known[name], beliefs).extended(self.new[name])
        self.beliefs = {name: belief.at(reader.latent[name]) for name, belief in beliefs.items()}

    @cached_property
    def latents(self) -> dict[str, Latent]:
        return latents_of(self.reader)

    def prior(self, name: str, parents: Known, first: int) -> Belief:
        """That of a site's rows from the `first` on."""
        return self.latents[name].later_prior(parents, first)
