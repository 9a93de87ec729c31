"""Running a fitted model on other rows: its predictor, and that predictor's moments."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.memo import memoised
from pyrotensor.engine.graph.predictor import IndexCache, LinearPredictor
from pyrotensor.engine.latents.belief import Known
from pyrotensor.engine.tracing.isolation import Isolated
from pyrotensor.engine.tracing.reader import ModelReader, Site
from pyrotensor.engine.tracing.record import Node, ancestors, sites_of
from pyrotensor.engine.tracing.sums import as_sum
from pyrotensor.errors import UnsupportedError
from pyrotensor.likelihoods.observing import distribution_of
from pyrotensor.ops.moments import Block, Term
from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Predictor
from pyrotensor.ops.sites import covariance_times, dot
from pyrotensor.predict.draws import AT_ONCE, Draws
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.formula import Formula
from pyrotensor.predict.new_rows import Extended


class Run(NamedTuple):
    """One run of the model."""

    predictors: list[Tensor]
    support: Any
    parameters: list[str]
    known: Extended


class Borrowing(IndexCache):
    """Each index stays the tensor that the model gave, even if another is equal to it."""

    def get(self, rows: Any, size: int, site: str) -> Index:
        known = (index for index in self.current if index.given is rows and index.size == size)
        self.current.append(next(known, None) or Index(torch.as_tensor(rows), size))
        return self.current[-1]


class Query:
    """The fitted model's predictors at `rows`. A label that the fit never saw gets a new row, at its prior.

    A chain's belief is taken at the rows' own times.
    """

    def __init__(self, fitted: Fitted, rows: Observations, warn: bool = True) -> None:
        self.fitted, self.rows = fitted, fitted.asked(rows, warn)
        self.formula = self._formula()

    @classmethod
    def of_one_cell(cls, fitted: Fitted) -> "Query":
        return cls(fitted, fitted.one_cell(), warn=False)

    def _formula(self) -> Formula | None:
        """The fit's, if these rows need nothing more. It is found once."""
        fitted, rows, side = self.fitted, self.rows, self.fitted.units.side
        reads_more = fitted.clock or side.covariates or side.features or fitted.units.by is not None
        if reads_more or fitted.units.kinds or rows.exposures is not None or not len(rows):
            return None
        if any(rows.labels[mode] is not known for mode, known in fitted.labels.items()):
            return None
        return _formula_of(fitted)

    @cached_property
    def _run(self) -> Run:
        model = self.fitted.model
        with Isolated(0, self.fitted.device):
            with ModelReader() as reader:
                predictors = self.selected(model._predictors(self.rows))
                before = set(reader.latent)
                support = distribution_of(model.likelihood, predictors, self.rows).support
            parameters = [name for name in reader.latent if name not in before]
            return Run(predictors, support, parameters, Extended(reader, self.fitted.beliefs))

    @property
    def predictors(self) -> list[Tensor]:
        return self._run.predictors

    @property
    def support(self) -> Any:
        return (self.formula or self._run).support

    @property
    def parameters(self) -> list[str]:
        """The likelihood's own latents."""
        return (self.formula or self._run).parameters

    @property
    def known(self) -> Extended:
        return self._run.known

    @property
    def sites(self) -> dict[str, Site]:
        return self.known.reader.latent

    @property
    def beliefs(self) -> Known:
        return self.fitted.beliefs if self.formula else self.known.beliefs

    @cached_property
    def curves(self) -> list[Node]:
        return [] if self.formula or not self.known.reader.curved else _curves(self.predictors)

    @cached_property
    def draws(self) -> Draws:
        return Draws(self.fitted, self.rows, self.known, self.curves)

    @cached_property
    def linear(self) -> list[Predictor | None]:
        """Each predictor, where it is a sum of contractions and tangents."""
        if self.formula:
            return list(self.formula.at(self.rows))
        linears = map(self._linear, self.predictors)
        return [linear.predictor(self.beliefs) if linear else None for linear in linears]

    def selected(self, predictors: list[Tensor]) -> list[Tensor]:
        """With what a label that has features and no entry gains by coming up in a row."""
        for mode, encoded in self.fitted.units.side.features.items():
            if encoded.selection and (new := self.rows.index[mode] >= len(self.fitted.labels[mode])).any():
                gains = encoded.gains(mode, self.rows.index) * new
                predictors = [f + gain for f, gain in zip(predictors, gains, strict=True)]
        return predictors

    def means(self) -> list[Tensor]:
        """Each predictor's mean at each row."""
        if self.curves or None in self.linear:
            return [mean for mean, _ in self.moments()]
        return [predictor.mean() for predictor in self.linear if predictor]

    def moments(self) -> list[tuple[Tensor, ...]]:
        """Each predictor's mean and variance at each row, whatever the other rows are."""
        if not self.curves or len(self.rows) <= AT_ONCE:
            return [
                self.draws.moments(self.predictors[k]) if linear is None else linear.marginals()
                for k, linear in enumerate(self.linear)
            ]
        chunks = torch.arange(len(self.rows)).split(AT_ONCE)
        parts = [Query(self.fitted, self.rows._take(chunk), warn=False).moments() for chunk in chunks]
        return [tuple(map(torch.cat, zip(*each, strict=True))) for each in zip(*parts, strict=True)]

    def _moments(self, record: Any) -> tuple[Tensor, Tensor]:
        """Exact for a sum of contractions and tangents, and otherwise from draws."""
        if (linear := self._linear(record)) is not None:
            predictor = linear.predictor(self.beliefs)
            return predictor.mean(), predictor.variance()
        return self.draws.moments(record)

    def variances(self, k: int) -> list[Tensor]:
        """What each latent's own variance adds to the k-th predictor's, where that has a closed form."""
        if (linear := self._linear(self.predictors[k])) is None:
            return []
        predictor = linear.predictor(self.beliefs)
        slopes = {n: predictor.gradient(n) for n in linear.indexes if n not in linear.network_weights}
        return [dot(slope, covariance_times(predictor.blocks[name], slope)) for name, slope in slopes.items()]

    def slopes(self, name: str) -> Tensor:
        """Each row's expected slope in its block of a latent, (rows, d), of the predictor that holds it."""
        if self.formula:
            return next(linear for linear in self.linear if linear and name in linear.blocks).gradient(name)
        record = next(record for record in self.predictors if name in sites_of(record))
        parts = as_sum(record)
        if parts is None or self.known.reader.fresh:
            raise UnsupportedError(f"{self.fitted.model!r} has no one slope in site {name!r}")
        linear = LinearPredictor(parts, self.rows.values, self.sites, IndexCache())
        return linear.predictor(self.beliefs).gradient(name)

    def collapsed(self) -> bool:
        """Whether what products of latents add to the biases varies by less than half their uncertainty."""
        if curves := _curves(self.predictors[0]):
            mean, variance = self._moments(curves[0])
            return bool(mean.var(correction=0) < variance.mean() / 2)
        linear = self._linear(self.predictors[0])
        if linear is None or not linear.products():
            return False
        blocks, zero = linear.predictor(self.beliefs).blocks, torch.zeros_like(linear.offset)
        products = Predictor(linear.products(), zero, blocks)
        added = products.mean()
        if self.fitted.model.bias is not False:  # one mode's rows times the others' averages are biases too
            read = {name: block.index for name, block in blocks.items() if block.index}
            averages = {name: Block(blocks[name].mean[at.rows].mean(0)[None]) for name, at in read.items()}
            for name in read:
                added -= Predictor(products.terms, zero, blocks | averages | {name: blocks[name]}).mean()
        return bool(added.var(correction=0) < products.variance().mean() / 2)

    def terms(self) -> Sequence[Term]:
        """Those of the predictors that are sums of contractions."""
        linears = [] if self.curves else map(self._linear, self.predictors)
        return [term for linear in linears if linear is not None for term in linear.terms]

    def _linear(self, record: Any, cache: IndexCache | None = None) -> LinearPredictor | None:
        if (_curves(record) and not self.fitted.linearised) or (parts := as_sum(record)) is None:
            return None
        try:
            return LinearPredictor(parts, self.rows.values, self.sites, cache or IndexCache())
        except UnsupportedError:
            return None


@memoised
def _formula_of(fitted: Fitted) -> Formula | None:
    """From a run on two rows, which is not offered the formula."""
    probe = object.__new__(Query)
    probe.fitted, probe.rows, probe.formula = fitted, fitted.asked(fitted.one_cell())._take([0, 0]), None
    linears = [None] if probe.curves else [probe._linear(f, Borrowing()) for f in probe.predictors]
    return Formula.of(linears, probe.beliefs, probe.rows, probe.support, probe.parameters)


def _curves(record: Any) -> list[Node]:
    return [node for node in ancestors(record) if node.op == "entrywise"]
