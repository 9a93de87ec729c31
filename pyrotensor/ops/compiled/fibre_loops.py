"""The loop over an array's fibres, which numba compiles. `ops/fibres.py` says what it is given."""

import numpy as np

from pyrotensor.ops.compiled.compiler import compiled
from pyrotensor.ops.compiled.loops import Array
from pyrotensor.ops.compiled.vectors import filled, load

STRIP = (0,) * 16  # columns of a table, whose sums stay in the processor's registers


@compiled
def sums(
    strips: Array, totals: Array, rows: Array, ends: Array, is_full: Array, out: Array, start: int, stop: int
) -> None:
    """`out[a, f]` is the sum of a table's column a over the `rows` from `ends[f]` to `ends[f + 1]`.

    If the fibre f `is_full`, that is taken from the column's total. `strips` is (strips, rows, STRIP).
    """
    width = len(STRIP)
    for s in range(len(strips)):
        first = s * strips.shape[1] * width
        for f in range(start, stop):
            listed = filled(0.0, STRIP)
            for n in range(ends[f], ends[f + 1]):
                listed = listed + load(strips, first + rows[np.uint64(n)] * width, STRIP)
            if is_full[f]:
                listed = load(totals, s * width, STRIP) + listed * -1.0
            for a in range(width):
                if s * width + a < len(out):
                    out[np.uint64(s * width + a), np.uint64(f)] = listed[a]
