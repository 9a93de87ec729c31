"""The factor graph of a mixture: Dirichlet latents, and each entry's hidden class and observed labels."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from pyrotensor import settings
from pyrotensor.distributions.chosen import Chosen
from pyrotensor.engine.latents.belief import Belief, Known, other_shape
from pyrotensor.engine.latents.dirichlet import DirichletBelief
from pyrotensor.engine.tracing.reader import ModelReader, Site
from pyrotensor.engine.tracing.record import Node, reshaped_site, unbroadcast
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


class MixtureGraph:
    """`names` are the class weights, and then the table that each observed site reads."""

    def __init__(self, reader: ModelReader) -> None:
        if not has_classes(reader):
            raise unsupported(reader.observed, "the model has no hidden class")
        hidden, *others = filter(is_hidden_class, reader.latent.values())
        sites = list(reader.observed.values())
        weights = reshaped_site(_unnormalised(hidden.base.probs)) or ""
        self.names = [weights, *(_table_of(site, hidden.name) for site in sites)]
        tables = {name: site for name, site in reader.latent.items() if not is_hidden_class(site)}
        if others or not sites or sorted(self.names) != sorted(tables) or len(hidden.shape) != 1:
            raise unsupported(
                reader.latent, "a mixture needs one class for each entry, and a table for each label"
            )
        for site in [hidden, *sites]:
            differs = torch.as_tensor(site.scale != hidden.scale).any()
            if site.subsampled or site.mask is not None or differs:
                raise unsupported(site.name, "it is subsampled or masked, or is not scaled as its class is")
        self.priors = [_prior(tables[name], 1 + bool(k)) for k, name in enumerate(self.names)]
        self.labels = [site.value.long().expand(hidden.shape) for site in sites]
        self.counts = torch.as_tensor(hidden.scale).to(self.priors[0]).expand(hidden.shape)
        for site, labels, prior in zip(sites, self.labels, self.priors[1:], strict=True):
            if not 0 <= labels.min() <= labels.max() < prior.shape[1]:
                raise DataError(f"site {site.name!r} has a label outside 0 to {prior.shape[1] - 1}")

    def held(self, beliefs: Known) -> Tables:
        found = map(beliefs.get, self.names)
        held = [belief.concentration for belief in found if isinstance(belief, DirichletBelief)]
        for name, table, prior in zip(self.names, held, self.priors, strict=False):
            if table.shape != prior.shape:
                raise other_shape(name, prior.shape, table.shape)
        return held

    def holding(self, tables: Iterable[Tensor]) -> dict[str, Belief]:
        return dict(zip(self.names, map(DirichletBelief, tables), strict=True))


class ClassAscent:
    """Sweeps of EM over a mixture, or if `bayesian` of its variational form, from the best of `starts`."""

    is_drifting = False

    def __init__(self, seed: int, bayesian: bool = True, starts: int | None = None) -> None:
        self.seed, self.bayesian, self.starts = seed, bayesian, starts
        self.ascent: Ascent | None = None

    def sweep(self, graph: MixtureGraph, beliefs: dict[str, Belief]) -> float:
        """One step, and the log likelihood or the ELBO. The first leaves the tables where they start."""
        ascent = self.ascent = self._continued(graph) or self._started(graph, beliefs)
        ascent.step()
        beliefs.update(graph.holding(ascent.tables))
        return ascent.objective

    @property
    def is_fixed(self) -> bool:
        return self.ascent is not None and self.ascent.is_fixed

    def _started(self, graph: MixtureGraph, beliefs: Known) -> Ascent:
        priors, classes = graph.priors if self.bayesian else None, len(graph.priors[0])
        cells = Cells(graph.labels, [prior.shape[1] for prior in graph.priors[1:]], graph.counts)
        affordable = settings.MIXTURE_BUDGET // (len(graph.counts) * classes)
        starts = self.starts or min(settings.MIXTURE_STARTS, affordable) or 1
        generator = torch.Generator().manual_seed(self.seed)
        tables = graph.held(beliefs) or best_start(cells, classes, priors, starts, generator)
        return Ascent(cells, priors, tables)

    def _continued(self, graph: MixtureGraph) -> Ascent | None:
        """The last sweep's, if it had the same data and priors, so that its sorting and its momentum hold."""
        if (ascent := self.ascent) is None:
            return None
        now = [graph.counts, *graph.labels, *(graph.priors if self.bayesian else ())]
        then = [ascent.cells.counts, *ascent.cells.labels, *(ascent.priors or ())]
        return ascent if len(now) == len(then) and all(map(torch.equal, now, then)) else None


class ClassDraws(ClassAscent):
    """Gibbs sweeps over a mixture, from the same start."""

    def __init__(self, seed: int, random: Random) -> None:
        super().__init__(seed)
        self.random = random

    def sweep(self, graph: MixtureGraph, beliefs: dict[str, Belief]) -> float:
        """Draw the tables and then each event's class, and return the log likelihood at those tables."""
        if (ascent := self._continued(graph)) is None:
            ascent = self.ascent = self._started(graph, beliefs)
            beliefs.update(graph.holding(ascent.tables))
        logs = [log_means(self.random.gamma(table)) for table in graph.held(beliefs)]
        counts, log_likelihood = ascent.cells.drawn_counts(logs, self.random)
        beliefs.update(graph.holding(map(torch.add, counts, graph.priors)))
        return float(log_likelihood)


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
    if not isinstance(site.base, torch.distributions.Dirichlet) or len(site.shape) != dims or site.parents:
        raise unsupported(site.name, "in a mixture, its prior must be a Dirichlet that depends on no latent")
    return site.base.concentration.detach().double().expand(site.shape)
