"""The product of a table with an array of 0s and 1s, by adding up the table's rows.

A fibre is a line of cells along one axis. Each lists its 1s or its 0s, whichever are fewer, so the product
takes at most half as many additions as there are cells, and no multiplication.
"""

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops import compiled, threads
from pyrotensor.ops.compiled import dispatch


class Fibres:
    """Those of a boolean `mask` along an `axis`."""

    def __init__(self, mask: Tensor, axis: int) -> None:
        cells = np.moveaxis(mask.numpy(), axis, -1)
        self.shape, length = cells.shape[:-1], cells.shape[-1]
        cells = cells.reshape(-1, length)
        self.is_full = 2 * np.count_nonzero(cells, axis=1) > length
        listed = cells != self.is_full[:, None]
        self.rows = np.broadcast_to(np.arange(length, dtype=np.int32), listed.shape)[listed]
        self.ends = np.concatenate([[0], np.count_nonzero(listed, axis=1).cumsum()])

    def times(self, table: Tensor) -> Tensor:
        """Contracted along the table's first axis. Its other axes go in front of the mask's."""
        loops, count, columns = compiled.fibre_loops, len(self.is_full), table.reshape(len(table), -1)
        padded = torch.nn.functional.pad(columns, (0, -columns.shape[1] % len(loops.STRIP)))
        strips = padded.unflatten(1, (-1, len(loops.STRIP))).transpose(0, 1).contiguous()
        result = dispatch.empty(table, columns.shape[1], count)
        given = strips.numpy(), padded.sum(0).numpy(), self.rows, self.ends, self.is_full, result.numpy()
        spans = threads.spans(count, len(self.rows) * padded.shape[1])
        threads.each(lambda span: loops.sums(*given, *span), spans)
        return result.view(*table.shape[1:], *self.shape)
