"""The factor graph of a mixture: Dirichlet latents, and each entry's hidden class and observed labels."""

from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.distributions.chosen import Chosen
from pyrotensor.engine.latents.belief import Belief, Known, other_shape
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.engine.tracing.reader import ModelReader, Site
from pyrotensor.engine.tracing.record import Node, reshaped_site, sites_of, unbroadcast
from pyrotensor.errors import DataError, unsupported
from pyrotensor.ops.classes import Ascent, Cells, Tables, best_start, log_means
from pyrotensor.ops.random import Random


def is_hidden_class(site: Site) -> bool:
    return isinstance(site.base, torch.distributions.Categorical)


def has_classes(reader: ModelReader) -> bool:
    return any(map(is_hidden_class, reader.latent.values()))


def refuse_classes(reader: ModelReader) -> None:
    for site in filter(is_hidden_class, reader.latent.values()):
        raise unsupported(site.name, "it is a hidden class")


@dataclass
class Climbing:
    """What the steps over a mixture keep from one to the next."""

    ascent: Ascent | None = None


class MixtureGraph:
    """`names` are the class weights, and then the table that each observed site reads."""

    def __init__(self, reader: ModelReader) -> None:
        if not has_classes(reader):
            raise unsupported(reader.observed, "the model has no hidden class")
        hidden, *others = filter(is_hidden_class, reader.latent.values())
        self.names, sites = (
            [reshaped_site(_unnormalised(hidden.base.probs)) or ""],
            list(reader.observed.values()),
        )
        self.names += [_table_of(site, hidden.name) for site in sites]
        tables = {name: site for name, site in reader.latent.items() if not is_hidden_class(site)}
        if others or not sites or sorted(self.names) != sorted(tables) or len(hidden.shape) != 1:
            raise unsupported(
                reader.latent, "a mixture needs one class for each entry, and a table for each label"
            )
        for site in [hidden, *sites]:
            if site.subsampled or site.mask is not None or not _same(site.scale, hidden.scale):
                raise unsupported(site.name, "it is subsampled or masked, or is not scaled as its class is")
        self.priors = [_prior(tables[name], 1 + bool(k)) for k, name in enumerate(self.names)]
        self.labels = [site.value.long().expand(hidden.shape) for site in sites]
        self.counts = torch.as_tensor(hidden.scale).to(self.priors[0]).expand(hidden.shape)
        for site, labels, prior in zip(sites, self.labels, self.priors[1:], strict=True):
            if not 0 <= labels.min() <= labels.max() < prior.shape[1]:
                raise DataError(f"site {site.name!r} has a label outside 0 to {prior.shape[1] - 1}")

    def step(
        self, beliefs: dict[str, Belief], last: Climbing, seed: int, bayesian: bool, starts: int | None = None
    ) -> float:
        """One step of EM, or of its variational form, and the log likelihood or the ELBO."""
        priors, classes = self.priors if bayesian else None, len(self.priors[0])
        if last.ascent is None or not self._continues(last.ascent, priors):
            cells = Cells(self.labels, [prior.shape[1] for prior in self.priors[1:]], self.counts)
            affordable = settings.MIXTURE_BUDGET // (len(self.counts) * classes)
            starts, generator = starts or min(settings.MIXTURE_STARTS, affordable) or 1, torch.Generator()
            tables = self._held(beliefs) or best_start(
                cells, classes, priors, starts, generator.manual_seed(seed)
            )
            last.ascent = Ascent(cells, priors, tables)
        last.ascent.step()
        beliefs.update(zip(self.names, map(DirichletBelief, last.ascent.tables), strict=True))
        return last.ascent.objective

    def draw(self, beliefs: dict[str, Belief], last: Climbing, seed: int, random: Random) -> float:
        """Draw the tables and then each event's class, and return the log likelihood at those tables."""
        if last.ascent is None or not self._continues(last.ascent, self.priors):
            self.step(beliefs, last, seed, bayesian=True)  # the first leaves the tables where they start
        logs = [log_means(random.gamma(table)) for table in self._held(beliefs)]
        counts, log_likelihood = cast(Ascent, last.ascent).cells.drawn_counts(logs, random)
        tables = map(torch.add, counts, self.priors)
        beliefs.update(zip(self.names, map(DirichletBelief, tables), strict=True))
        return float(log_likelihood)

    def _held(self, beliefs: Known) -> Tables:
        held = [
            belief.concentration
            for name in self.names
            if isinstance(belief := beliefs.get(name), DirichletBelief)
        ]
        for name, table, prior in zip(self.names, held, self.priors, strict=False):
            if table.shape != prior.shape:
                raise other_shape(name, prior.shape, table.shape)
        return held

    def _continues(self, ascent: Ascent, priors: Tables | None) -> bool:
        """Whether the last sweep had the same data and priors, so that its sorting and its momentum hold."""
        mine, theirs = (
            [self.counts, *self.labels, *(priors or ())],
            [ascent.cells.counts, *ascent.cells.labels, *(ascent.priors or ())],
        )
        return len(mine) == len(theirs) and all(map(torch.equal, mine, theirs))


def _unnormalised(probs: Any) -> Any:
    """What a `Categorical` was given, before it divided by the sum."""
    node = unbroadcast(probs)
    return node.args[0] if isinstance(node, Node) and node.op in ("div", "truediv") else node


def _table_of(site: Site, hidden: str) -> str:
    parts: Any = ()
    if isinstance(site.base, Chosen):
        parts = site.base.table, site.base.classes
    elif isinstance(site.base, torch.distributions.Categorical):
        node = _unnormalised(site.base.probs)
        parts = node.args if isinstance(node, Node) and node.op == "getitem" else ()
    names = [reshaped_site(part) for part in parts]
    if len(names) != 2 or names[0] is None or names[1] != hidden:
        raise unsupported(site.name, f"beside the class {hidden!r}, it must be Categorical(table[class])")
    return names[0]


def _prior(site: Site, dims: int) -> Tensor:
    if (
        not isinstance(site.base, torch.distributions.Dirichlet)
        or len(site.shape) != dims
        or sites_of(site.base.concentration)
    ):
        raise unsupported(site.name, "in a mixture, its prior must be a Dirichlet that depends on no latent")
    return site.base.concentration.detach().double().expand(site.shape)


def _same(a: Any, b: Any) -> bool:
    return a is b or torch.equal(
        *torch.broadcast_tensors(torch.as_tensor(a).double(), torch.as_tensor(b).double())
    )
