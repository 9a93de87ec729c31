"""A fitted model's predictors in a form that serves any rows of known labels, with no run of the model."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyrotensor.data import Observations
from pyrotensor.distributions.bounds import ends_of
from pyrotensor.engine.graph.predictor import LinearPredictor
from pyrotensor.engine.latents.belief import Known
from pyrotensor.ops.operands import Index
from pyrotensor.ops.predictor import Predictor


class Formula(NamedTuple):
    """Each of `predictors` has its tables whole. `modes` says whose labels a table's rows are."""

    predictors: list[Predictor]
    modes: dict[str, Hashable]
    support: Any
    parameters: list[str]

    @classmethod
    def of(
        cls,
        linears: Sequence[LinearPredictor | None],
        beliefs: Known,
        rows: Observations,
        support: Any,
        parameters: list[str],
    ) -> "Formula | None":
        """From a run on two rows or more. None if a predictor reads more of them than each mode's labels."""
        if any(end.numel() > 1 for end in ends_of(support)):  # they are those of these rows
            return None
        by_memory, modes = {index.data_ptr(): mode for mode, index in rows.index.items()}, dict[Any, Any]()
        for linear in linears:
            if linear is None or linear.curves or linear.offset.stride(0):
                return None
            if not all(block.is_shared for block in linear.data.values()):
                return None
            for name, index in linear.indexes.items():
                if index is not None and index.given.data_ptr() not in by_memory:
                    return None
                modes |= {name: by_memory[index.given.data_ptr()]} if index else {}
        return cls([linear.predictor(beliefs) for linear in linears if linear], modes, support, parameters)

    def at(self, rows: Observations) -> list[Predictor]:
        """`rows` are numbered as the fit's labels are."""
        indexes = {mode: Index(rows.index[mode], size) for mode, size in rows.size.items()}

        def read(whole: Predictor) -> Predictor:
            tables = {name: block for name, block in whole.blocks.items() if name in self.modes}
            moved = {name: replace(block, index=indexes[self.modes[name]]) for name, block in tables.items()}
            return Predictor(whole.terms, whole.offset[:1].expand(len(rows)), whole.blocks | moved)

        return list(map(read, self.predictors))
