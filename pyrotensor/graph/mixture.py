"""The factor graph of a mixture: Dirichlet latents, and each entry's hidden class and observed labels."""

from typing import Any, cast

import torch
from torch import Tensor

from pyrotensor.beliefs import State
from pyrotensor.distributions.chosen import Chosen
from pyrotensor.errors import DataError, UnsupportedError
from pyrotensor.latents.families import DirichletBelief, other_shape
from pyrotensor.ops.classes import Ascent, Cells, Tables, best_start, log_means
from pyrotensor.tracing.reader import ModelReader, Site
from pyrotensor.tracing.record import Node, reshaped_site, sites_of, unbroadcast, unsupported

STARTS, BUDGET = 16, 2**23  # at most, and no more than fit in these cells times classes


def is_hidden_class(site: Site) -> bool:
    return isinstance(site.base, torch.distributions.Categorical)


def has_classes(reader: ModelReader) -> bool:
    return any(map(is_hidden_class, reader.latent.values()))


def needs_classes(method: str) -> UnsupportedError:
    return UnsupportedError(
        f"{method} fits hidden classes, and this model has none; cmm, ep, adf or svi may fit it"
    )


def no_classes(reader: ModelReader, method: str) -> None:
    for site in filter(is_hidden_class, reader.latent.values()):
        raise UnsupportedError(
            f"site {site.name!r}: {method} cannot interpret a hidden class; em, cmm, gibbs and svi can"
        )


class ClassGraph:
    """`names` are the class weights, and then the table that each observed site reads."""

    def __init__(self, reader: ModelReader) -> None:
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

    def sweep(self, state: State, bayesian: bool, starts: int | None = None) -> float:
        """One step of EM, or of its variational form, and the log likelihood or the ELBO."""
        ascent, priors = state.ascent, self.priors if bayesian else None
        if ascent is None or not self._continues(ascent, priors):
            cells = Cells(self.labels, [prior.shape[1] for prior in self.priors[1:]], self.counts)
            starts = starts or min(STARTS, BUDGET // (len(self.counts) * len(self.priors[0]))) or 1
            tables = self._held(state) or best_start(
                cells, len(self.priors[0]), priors, starts, torch.Generator().manual_seed(state.seed)
            )
            ascent = state.ascent = Ascent(cells, priors, tables)
        ascent.step()
        state.beliefs = dict(zip(self.names, map(DirichletBelief, ascent.tables), strict=True))
        return ascent.objective

    def draw(self, state: State) -> float:
        """Draw the tables and then each event's class, and return the log likelihood at those tables."""
        if state.ascent is None or not self._continues(state.ascent, self.priors):
            self.sweep(state, bayesian=True)  # its first step leaves the tables where they start
        random = state.random(self.counts.device)
        logs = [log_means(random.gamma(table)) for table in self._held(state)]
        counts, log_likelihood = cast(Ascent, state.ascent).cells.drawn_counts(logs, random)
        tables = map(torch.add, counts, self.priors)
        state.beliefs = dict(zip(self.names, map(DirichletBelief, tables), strict=True))
        return float(log_likelihood)

    def _held(self, state: State) -> Tables:
        held = [
            own.concentration
            for name in self.names
            if isinstance(own := state.beliefs.get(name), DirichletBelief)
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
