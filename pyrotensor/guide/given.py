"""A guide of the user's choice, such as one of Pyro's autoguides."""

from collections.abc import Callable
from typing import Any

import pyro
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from pyrotensor.engine.graph.mixture import has_classes
from pyrotensor.engine.latents.kinds import latents_of
from pyrotensor.engine.tracing.reader import ModelReader
from pyrotensor.errors import DataError
from pyrotensor.guide.reading import beliefs_of


class GivenGuide:
    """What `make` makes of the model. It starts where the model's `own` guide is, since zeros are a saddle.

    Some sites are `kept` by that one, and `make` does not see them: those with no density to differentiate,
    those that are one value or are drawn afresh, and processes in time, whose values all but fix each other.
    """

    def __init__(
        self,
        make: Callable[..., Any],
        model: Callable[..., Any],
        own: Callable[..., Any],
        reader: ModelReader,
        data: Any,
    ) -> None:
        latents = {} if has_classes(reader) else latents_of(reader)
        self.model, self.own = model, own
        self.kept = reader.fresh | {
            name
            for name, latent in latents.items()
            if "gradient" in latent.lacks or latent.site.is_point or latent.over_time
        }
        beliefs = beliefs_of(pyro.poutine.trace(own).get_trace(data))
        beliefs = {name: belief for name, belief in beliefs.items() if name in reader.latent}
        self.start = {name: belief.typical.clone() for name, belief in beliefs.items()}
        self.made = make(self._rest) if beliefs.keys() - self.kept else lambda data, batch: None
        if not callable(self.made):
            raise DataError(f"guide must make a guide from a model, and it gave {self.made!r}")
        drawn = pyro.poutine.trace(self).get_trace(data)
        self.start = {name: value for name, value in self.start.items() if name in self.kept}
        for name in (name for name in beliefs if name not in drawn):
            raise DataError(f"the guide does not sample the site {name!r}")

    def __call__(self, data: Any, batch: Tensor | None = None) -> None:
        if self.kept:
            with pyro.poutine.block(hide_fn=lambda m: m["type"] == "sample" and m["name"] not in self.kept):
                self.own(data, batch)
        self.made(data, batch)

    def _rest(self, data: Any, batch: Tensor | None = None) -> None:
        """The model as `make` sees it."""

        def is_hidden(msg: Any) -> bool:
            is_plate_of_entries = site_is_subsample(msg) and msg["name"].rpartition("/")[2] == "data"
            return msg["name"] in self.kept or is_plate_of_entries or bool(msg["is_observed"])

        with pyro.poutine.block(hide_fn=lambda m: m["type"] == "sample" and is_hidden(m)), _At(self.start):
            self.model(data, batch)


class _At(Messenger):
    """Unlike `condition`, it leaves the sites latent."""

    def __init__(self, values: dict[str, Tensor]) -> None:
        super().__init__()
        self.values = values

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        if msg["name"] in self.values:
            msg["value"] = self.values[msg["name"]]
