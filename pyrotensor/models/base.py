"""What every decomposition shares: biases, the likelihood and the guide."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from torch import Tensor

from pyrotensor import likelihoods, priors
from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries, attributes_read
from pyrotensor.data.frames.levels import are_words
from pyrotensor.data.kinds.words import words_of
from pyrotensor.data.log import in_full
from pyrotensor.data.side.pattern import with_pattern
from pyrotensor.data.side.side import side_of
from pyrotensor.data.time.clock import Clock
from pyrotensor.data.time.timing import binned
from pyrotensor.data.units import Units
from pyrotensor.data.zeros import root_mean_square
from pyrotensor.engine.tracing.effects import contract
from pyrotensor.engine.tracing.inference_tensors import differentiable
from pyrotensor.engine.tracing.reader import check_size, read_model
from pyrotensor.engine.tracing.statements import OnDevice, Prefixed, is_predicting
from pyrotensor.errors import DataError, UnsupportedError, require_count, unknown
from pyrotensor.evaluation.splits import Pair, cross_validation
from pyrotensor.guide.base import Guide, GuideOf
from pyrotensor.guide.mean_field import AutoMeanField
from pyrotensor.likelihoods.noisy import NOISE
from pyrotensor.likelihoods.observing import checked_values, distribution_of, sample_entries, sample_values
from pyrotensor.likelihoods.repeats import REPEAT
from pyrotensor.models.columns import aligned_reads
from pyrotensor.models.compiling import functions_untraced
from pyrotensor.models.model import Model
from pyrotensor.models.names import names_for_autoguides
from pyrotensor.models.plates import LabelPlates
from pyrotensor.models.simulation import Latents, cells_of, drawn, standard_entries, with_values
from pyrotensor.models.training import Training
from pyrotensor.models.zeros import INSTEAD, AbsentCells
from pyrotensor.ops.statespace.kernels import atoms
from pyrotensor.priors.base import bias_site, factor_site, part_prefix, require_prior, scales_site
from pyrotensor.priors.kernel import SERIES, Kernel, require_durations
from pyrotensor.priors.regression import covariate_effects, sample_rows

FACTORS = priors.Hierarchical()
BIASES = priors.ARD(priors.Gamma(1.0, 0.05))  # each mode adds its own, so the tails are lighter than ARD's
LIKELIHOOD = likelihoods.Gaussian()
LIMITS = {"time_bins": 100_000, "pattern": 1000, "bends": 1000}

_LAST_BOUND: WeakKeyDictionary[Observations, tuple[Any, Entries]] = WeakKeyDictionary()  # and its model


class Estimate(NamedTuple):
    """`probability` is that of not being 0, where the prior is sparse."""

    mean: Tensor
    std: Tensor
    probability: Tensor | None = None

    def map(self, function: Callable[..., Tensor]) -> "Estimate":
        probability = None if self.probability is None else function(self.probability)
        return Estimate(function(self.mean), function(self.std), probability)


@dataclass(frozen=True)
class Decomposition(Model, abstract=True):
    """A subclass is a frozen dataclass that defines `predictor`.

    `factors` is the prior of the labels' rows, or a dict of priors by mode. `bias` adds one offset
    for all entries and one for each label: True, False, or the prior of the labels' offsets.
    `series` adds a process over time for each combination of labels. `time_bins` makes time one more mode.
    `pattern` gives the labels so many features from which cells have an entry, in each mode that has none.
    `bends` lets the effect of each feature that is a number change its slope at so many of its quantiles.
    """

    _bin_rows: ClassVar[priors.Prior | None] = None  # a published system's prior of the time bins' rows
    rank: Any
    _: KW_ONLY
    factors: priors.Prior | Mapping[Hashable, priors.Prior] = FACTORS
    bias: bool | priors.Prior = True
    series: Kernel | None = None
    time_bins: int | None = None
    likelihood: likelihoods.Likelihood = LIKELIHOOD
    pattern: int | None = None
    bends: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        ranks = self.rank.values() if isinstance(self.rank, Mapping) else self.rank
        for rank in ranks if isinstance(self.rank, Mapping | tuple) else [ranks]:
            require_count("rank", rank)
        for prior in self.factors.values() if isinstance(self.factors, Mapping) else [self.factors]:
            require_prior("factors", prior)
        if not isinstance(self.bias, bool):
            require_prior("bias, unless True or False,", self.bias)
        if not isinstance(self.series, Kernel | None):
            raise DataError(f"series must be a kernel, such as pt.priors.Matern(), not {self.series!r}")
        for name, most in LIMITS.items():
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name), most)
        if not isinstance(self.likelihood, likelihoods.Likelihood):
            raise DataError(
                f"likelihood must be one such as pt.likelihoods.Probit(), not {self.likelihood!r}"
            )
        for name, part in self.likelihood.further_predictors.items():
            if part is not None and part.likelihood != LIKELIHOOD:
                raise DataError(
                    f"{name} must be a decomposition with a predictor, and no likelihood of its own"
                )

    def predictor(self, data: Observations) -> Tensor:
        """f for each entry, without biases: `sample_factor` for each mode, then `pt.contract`."""
        raise NotImplementedError(f"{type(self).__name__} must define predictor(data)")

    def sample_factor(self, data: Observations, mode: Hashable, shape: tuple[int, ...]) -> Any:
        """A block of `shape` for each label of `mode`, from the prior that the user chose."""
        if mode not in data.modes:
            raise unknown("mode", mode, data.modes)
        prior = self._factor_prior(mode, binned=mode == data._time_name)
        check_size(factor_site(mode), data.size[mode], math.prod(shape))
        return sample_rows(prior, factor_site(mode), mode, (data.size[mode], *shape), data)

    def model(self, data: Observations, batch: Tensor | None = None) -> None:
        """The Pyro model. `batch` holds the positions of a minibatch, which is scaled to the whole.

        Under `Predictive`, `y` is drawn, with the labels and the units of the table that it was trained on.
        """
        if isinstance(data, Entries):
            return self._run(data, batch)
        training = Training(self, data)
        if (entries := training.recalled(self)) is None:
            require_observations(data)
            entries = self._entries(data)
        with training.on(entries):
            return self._run(entries, batch)

    guide = GuideOf()

    def simulate(self, rows: Any, seed: int = 0, **columns: Any) -> tuple[Observations, Latents]:
        """A table that is drawn from the prior, on the standardised scale, and the latents behind it.

        It has the cells of a frame or of `Observations`, or all those of a shape. `columns` are the arguments
        of `Observations.from_frame`. By default each other column that holds no fractions is a mode.
        """
        entries = standard_entries(self, cells_of(rows, **columns))
        latents = drawn(self.model, entries, seed)
        return with_values(entries, latents.pop("y")), latents

    def _guide(self) -> Guide:
        return AutoMeanField(self.model)

    def _run(self, data: Entries, batch: Tensor | None) -> None:
        rows = data if batch is None else data.batch(batch)
        with self._for_pyro(rows):
            with AbsentCells(rows) if data._zeros else nullcontext() as absent:
                predictors = self._predictors(rows)
            distribution = distribution_of(self.likelihood, predictors, rows)
        if absent:
            absent.observe("y", predictors[0], distribution)
        if is_predicting():
            sample_values(self.likelihood, distribution, rows, observed=False)
        else:
            sample_entries(distribution, rows, checked_values(self.likelihood, rows, distribution.support)[1])

    @contextmanager
    def _for_pyro(self, data: Entries) -> Iterator[None]:
        """Around the latents and the predictors: what Pyro's own tools need, and no part has to know of."""
        modes = [*data.modes, *[data._time_name] * (data._time_name is not None)]
        plates = LabelPlates(lambda site: self._modes_of(site, modes, data.units))
        with names_for_autoguides(), plates, functions_untraced():
            yield

    def _site_shapes(self, data: Entries) -> dict[str, tuple[int, ...]]:
        return {name: site.shape for name, site in read_model(self._predictors, data).latent.items()}

    def _prepared(self, data: Any) -> Observations:
        require_observations(data)
        needs_rows = self._kernels or (data._has_values and not self.likelihood.takes_zeros)
        if data._zeros and data.times is not None and needs_rows:
            data = in_full(data)
        if data._zeros and not self.likelihood.takes_zeros:
            raise UnsupportedError(
                f"with_zeros() needs the likelihood Gaussian(), not {self.likelihood!r}; {INSTEAD}"
            )
        worded = [label for label, kind in data._kinds.of.items() if words_of(kind)] if data._kinds else []
        if data._kinds and worded and not self.likelihood.takes_words:
            raise DataError(
                f"column {worded[0]!r} holds words, which {self.likelihood!r} would take for numbers; "
                f"use likelihood=pt.likelihoods.Mixed(by={data._kinds.mode!r})"
            )
        return self.likelihood.prepare(differentiable(data))

    def _entries(self, data: Observations) -> Entries:
        """`data` in the units that they set, unless they have a fit's. Pyro's tools ask at each step."""
        if isinstance(data, Entries):
            return data
        if data not in _LAST_BOUND or _LAST_BOUND[data][0] is not self:
            for kernel in self._kernels if data._compact_format else ():
                require_durations(kernel, data._time_name)
            _LAST_BOUND[data] = self, Entries.of(data, self._units(data))
        return _LAST_BOUND[data][1]

    def _units(self, data: Observations) -> Units:
        side = side_of(data if self.pattern is None else with_pattern(data, self.pattern), self.bends or 0)
        if data._zeros and self.likelihood.takes_zeros:
            return Units(0.0, root_mean_square(data) or 1.0, zeros=data._zeros, side=side)
        measured = self.likelihood.on_predictor_scale(data)
        units = replace(self.likelihood.units_of(measured, centre=self._has_offset), side=side)
        if self.bias is True and self.likelihood.learns_scale:
            units = units.within_offsets(measured)
        return replace(units, levels=units.levels or data._levels) if are_words(data._levels) else units

    @property
    def _parts(self) -> dict[str, "Decomposition"]:
        """Those of the likelihood's further predictors. One that it leaves open is like this one."""
        parts = self.likelihood.further_predictors.items()
        return {name: replace(self, likelihood=LIKELIHOOD) if part is None else part for name, part in parts}

    def _predictors(self, data: Entries) -> list[Tensor]:
        """Its own, and then the likelihood's further ones, whose sites are named `<field>/<site>`."""
        with OnDevice(data.values):
            predictors = [self._biased_predictor(data)]
            for name, part in self._parts.items():
                with Prefixed(part_prefix(name)):
                    predictors.append(part._biased_predictor(data))
        if (side := data.units.side).slopes is not None:
            numbers = side.encoded(data, centred=True).numbers
            predictors[0] = predictors[0] + numbers @ data.values.new_tensor(side.slopes)
        return predictors

    def _reads_times(self, data: Entries) -> bool:
        """It runs the model once."""
        return "times" in attributes_read(self.model, data)

    def _require_shards(self) -> None:
        if self.pattern is not None:
            raise UnsupportedError("pattern= needs all the entries in one process")

    def _folds(self, data: Any, folds: int, seed: int) -> list[Pair]:
        return cross_validation(self._prepared(data), folds, seed)

    def _halves(self, data: Observations, seed: int, by: Hashable | None) -> Pair:
        """For `pt.stability`."""
        return data.split(0.5, seed, by)

    def _baselines(self) -> dict[str, "Decomposition"]:
        """A constant, and no interactions."""
        from pyrotensor.models.biases import Biases, Mean  # here, because they are decompositions too

        likelihood = LIKELIHOOD if self.likelihood.standardises else self.likelihood
        return {"mean": Mean(likelihood=likelihood), "biases": Biases(likelihood=likelihood)}

    @property
    def _kernels(self) -> list[Kernel]:
        """Those over time, of all its predictors."""
        parts = [getattr(self, each.name) for each in fields(self)]
        parts += list(self.factors.values()) if isinstance(self.factors, Mapping) else []
        further = [kernel for part in self._parts.values() for kernel in part._kernels]
        return [part for part in parts if isinstance(part, Kernel)] + further

    def _periods(self, clock: Clock) -> list[float]:
        forms = [kernel.form(clock, True) for kernel in self._kernels]
        return [atom[1] for form in forms for atom in atoms(form) if atom[0] == "periodic"]

    @property
    def _nll_of(self) -> Hashable:
        return self.likelihood.nll_of

    def _weighted(self) -> "Decomposition":
        """This model as one of several, which may each need other components of the rows that they share."""
        return self

    def _biased_predictor(self, data: Entries) -> Tensor:
        rows = data if self.time_bins is None else binned(data, self.time_bins)
        for mode in self.factors if isinstance(self.factors, Mapping) else ():
            if mode not in rows.modes:
                raise unknown("mode", mode, rows.modes)
        with aligned_reads(self, rows):
            f = self.predictor(rows)
        if self.bias is not False:
            for mode, size in rows.size.items():
                offsets = sample_rows(self._bias_prior(mode), bias_site(mode), mode, (size,), rows)
                f = f + contract("n->n", (offsets, rows.index[mode]))
        if (side := data.units.side).covariates is not None:
            f = f + covariate_effects(side, data, centred=self._has_offset)
        if self.bias is not False:
            f = f + self._offset(data)
        return f if self.series is None else f + contract("->n", self.series.sample(SERIES, (), data))

    def _offset(self, data: Observations) -> Tensor:
        ones = data.values.new_ones(()).expand(len(data))
        prior = priors.Gaussian(std=self.likelihood.offset_std)
        return contract(",n->n", prior.sample("offset", (), data), ones)

    def _factor_prior(self, mode: Hashable, binned: bool) -> priors.Prior:
        if isinstance(self.factors, Mapping) and mode in self.factors:
            return self.factors[mode]
        usual = FACTORS if isinstance(self.factors, Mapping) else self.factors
        return (binned and self._bin_rows) or usual

    def _bias_prior(self, mode: Hashable) -> priors.Prior:
        if isinstance(self.bias, bool):
            return self._factor_prior(mode, binned=False).for_offsets or BIASES
        return self.bias

    def _modes_of(self, site: str, modes: Sequence[Hashable], units: Units) -> tuple[Hashable, ...]:
        """The modes whose labels a site's rows, or its trajectories, belong to."""
        for name, part in self._parts.items():
            if site.startswith(part_prefix(name)):
                return part._modes_of(site.removeprefix(part_prefix(name)), modes, units)
        if site in (NOISE, REPEAT) and units.by is not None:
            return (units.by,)
        matching = (
            mode
            for mode in modes
            if site in (SERIES, factor_site(mode), bias_site(mode)) or site.endswith(scales_site("", mode))
        )
        return tuple(matching) if (mode := self.likelihood.mode_of(site)) is None else (mode,)

    @property
    def _has_offset(self) -> bool:
        return self.bias is not False

    def _arrange(
        self, factors: list[Estimate], core: Estimate | None, order: Sequence[int] | None, seen: Sequence[Any]
    ) -> tuple[list[Estimate], Estimate | None]:
        """The factors and the core as people read them, with what the data cannot identify fixed.

        Each has a first axis of times, or of 1 if it is constant. The first time settles signs and,
        unless it is given, the order. Only the rows that `seen` picks of each factor have a say.
        """
        return factors, core


def require_observations(data: object) -> None:
    if not isinstance(data, Observations):
        raise DataError(
            f"data must be Observations, as from pt.Observations.from_frame, not {type(data).__name__}"
        )
