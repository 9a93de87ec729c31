"""The core consistency of a CP (Bro and Kiers, 2003), on a tensor whose cells may be missing."""

import torch
from torch import Tensor

from pyrotensor.data import Observations
from pyrotensor.engine.tracing.reader import MAX_BLOCK
from pyrotensor.errors import DataError
from pyrotensor.ops.einsum import per_entry, per_row
from pyrotensor.ops.iterative import conjugate_gradients
from pyrotensor.ops.operands import Index, Operand
from pyrotensor.posterior.read.components import components, is_live
from pyrotensor.predict.fitted import Fitted
from pyrotensor.predict.single import FitPredictions

MOST = 2**17  # entries that are looked at


def core_consistency(fitted: Fitted, data: Observations) -> float:
    """100 (1 - |G - I|^2 / |I|^2), where I is the CP's core and G is Tucker's best for its factors."""
    factors, weights = components(fitted, "core_consistency")
    if len(factors) < 3 or len(factors) > len(fitted.labels) or not fitted.model.likelihood.standardises:
        raise DataError(
            "core consistency needs three or more modes, no time_bins, and values on the predictor's scale, "
            "as under Gaussian(); pt.stability works without those"
        )
    live = is_live(weights)
    if (size := int(live.sum()) ** len(factors)) > 8 * MAX_BLOCK:
        raise DataError(f"Tucker's core would have {size:,} numbers, and the limit is {8 * MAX_BLOCK:,}")
    predictions = FitPredictions(fitted, data._spread(MOST), warn=False)
    rows = predictions.rows._to("cpu")
    residuals = (predictions.standardised_values() - predictions.query.means()[0]).cpu()
    operands, axes = [], "abcdefghijklm"[: len(factors)]
    for axis, (mode, columns) in zip(axes, factors.items(), strict=True):
        table = columns.new_zeros(rows.size[mode], int(live.sum()))
        table[fitted.seen_labels(mode)] = columns[:, live] * weights[live].abs() ** (1 / len(factors))
        operands.append(Operand(table, "n" + axis, Index(rows.index[mode], len(table))))
    step = _least_squares(operands, axes, residuals, rows._weights_or_ones())
    return 100 * (1 - float(step.square().sum()) / max(int(live.sum()), 1))


def _least_squares(operands: list[Operand], axes: str, values: Tensor, weights: Tensor) -> Tensor:
    """The core that fits `values`. The whole grid's Gram matrices, one for each mode, precondition it."""
    inverses = [torch.linalg.pinv(op.table.T @ op.table / len(op.table), hermitian=True) for op in operands]
    weights = weights / weights.sum()

    def summed(each: Tensor) -> Tensor:
        return per_row([*operands, Operand(weights * each, "n")], axes, len(values), None)[0]

    def guess(core: Tensor) -> Tensor:
        for inverse in inverses:
            core = torch.tensordot(core, inverse, dims=([0], [0]))
        return core

    def times(core: Tensor) -> Tensor:
        return summed(per_entry([*operands, Operand(core, axes)], "", len(values)))

    return conjugate_gradients(times, summed(values), guess, 1e-10 * float(weights @ values**2), 200)
