"""What ties Pyro's `Predictive` to the table that Pyro's own tools have trained a model on.

A guide's parameters, or a sampler's draws, mean something only with that table's labels and units, and
`Predictive` passes on nothing but the new rows. So each table notes the models that have been trained on it.
"""

import warnings
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import pyro
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.data.entries import Entries
from pyrotensor.distributions.rebuilding import tensors_of
from pyrotensor.engine.tracing.statements import is_being_read, is_predicting
from pyrotensor.errors import DataError, UnsupportedError

if TYPE_CHECKING:
    from pyrotensor.models.base import Decomposition

INSTEAD = "use posterior.program(), where pt.fit makes the posterior by pt.infer.SVI(guide=) or any method"

# By the id of a model and the name of its table. Each holds the model, so that its id is not used again.
_TRAINED: WeakKeyDictionary[Observations, dict[tuple[int, str], tuple[object, Entries]]] = WeakKeyDictionary()


class Training(Messenger):
    """Around one run of `owner` on `data`, which is its table of this `name`, if it has several."""

    def __init__(self, owner: object, data: Any, name: str = "") -> None:
        super().__init__()
        self.owner, self.data, self.key = owner, data, (id(owner), name)
        self.is_predicting = is_predicting()
        self.objection: Exception | None = None  # to any given latent. Draws from the prior need no table

    def recalled(self, model: "Decomposition") -> Entries | None:
        """If it is predicting, the rows with the labels and the units of the table that it was trained on."""
        if not self.is_predicting:
            return None
        tables = [(table, known[self.key][1]) for table, known in _TRAINED.items() if self.key in known]
        for table, entries in tables:
            if table is self.data:
                return entries
        try:
            if len(tables) > 1:
                raise UnsupportedError(
                    f"this {type(self.owner).__name__} has been trained on {len(tables)} tables, so these "
                    f"rows could mean the labels and the units of any: make a model for each, or {INSTEAD}"
                )
            if tables:
                return _like(model, tables[0][1], self.data)
        except (DataError, UnsupportedError) as error:
            if is_being_read() or not isinstance(self.data, Observations):  # by a guide, which gives latents
                raise
            self.objection = error
            return None
        self.objection = UserWarning(
            "some latents are given, but this model has not been trained on a table that still exists, so "
            f"it takes its labels and units from these rows. For held-out rows, {INSTEAD}"
        )
        return None

    def on(self, entries: Entries) -> "Training":
        self.entries = entries
        return self

    def _pyro_post_sample(self, msg: dict[str, Any]) -> None:
        if msg["is_observed"] and msg["name"].rpartition("/")[2] in ("y", "zeros"):
            if not self.is_predicting and torch.is_grad_enabled():
                self._note_if_trained(tensors_of(msg["fn"]))
        elif msg["is_observed"] and (objection := self.objection):
            if not isinstance(objection, Warning):
                raise objection
            self.objection = None
            warnings.warn(objection, stacklevel=2)

    def _note_if_trained(self, parameters: list[Tensor]) -> None:
        """That is once a gradient goes through the likelihood, so that to score rows does not count."""

        def note(_: Any = None) -> None:
            _TRAINED.setdefault(self.data, {})[self.key] = self.owner, self.entries

        if (
            is_being_read() or torch.jit.is_tracing()
        ):  # for a guide's start, or for gradients that it never sees
            return note()
        for tensor in [tensor for tensor in parameters if tensor.grad_fn][:1]:
            tensor.register_hook(note)


def _like(model: "Decomposition", trained: Entries, rows: Any) -> Entries:
    """It refuses the rows for which the training's latents are not enough."""
    from pyrotensor.models.bound import Bound, with_clock  # here, because a bound model holds a decomposition
    from pyrotensor.models.rows import relabel

    with pyro.poutine.block():
        timed, reader = with_clock(model, trained)
    bound = Bound.of(model, timed)
    rows = relabel(bound.read(rows), bound.labels)
    for mode, known in bound.labels.items():
        if len(rows.labels[mode]) > len(known):
            new = rows.labels[mode][len(known) :].tolist()[0]
            raise DataError(f"the training table has no label {new!r} in column {mode!r}; {INSTEAD}")
    entries = Entries.of(rows, trained.units, bound.clock)._to(bound.device)
    if model._kernels or reader.fresh or model._site_shapes(entries) != model._site_shapes(timed):
        raise UnsupportedError(
            f"the latents of {model!r} belong to the training table's own times or rows; {INSTEAD}"
        )
    return entries
