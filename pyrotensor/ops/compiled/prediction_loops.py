"""Loops over a sampler's draws, which lie along the last axis of every array."""

from typing import Any

import numpy as np

from pyrotensor.ops.compiled.compiler import compiled

Array = np.ndarray


@compiled
def add_products(out: Array, tables: tuple[Array, ...], rows: Array, others: Array) -> None:
    """out[n, s] += sum_r prod_k tables[k][rows[n, k], r, s], over the first tables, for which there are rows.

    `others` keeps the product of all but the last, for as long as the entries share their rows of those.
    """
    last = rows.shape[1] - 1
    for n in range(len(out)):
        is_same = n > 0
        for k in range(last):
            is_same = is_same and rows[n, k] == rows[n - 1, k]
        for r in range(len(others)):
            product, total = others[r], out[n]
            for k in range(0 if is_same else last + 1):
                factor = tables[k][rows[n, k], r]
                for s in range(len(product)):
                    product[s] = (product[s] if k else 1.0) * (factor[s] if k < last else 1.0)
            factor = tables[last][rows[n, last], r]
            for s in range(len(product)):
                total[s] += product[s] * factor[s]


@compiled
def interpolate(values: Array, cubics: Array, start: float, inverse_step: float) -> None:
    """In place. `cubics[j, s]` has the coefficients of draw s's function in the j-th step from `start`."""
    for n in range(len(values)):
        row = values[n]
        for s in range(len(row)):
            place = (row[s] - start) * inverse_step
            j: Any = min(max(np.intp(place), 0), len(cubics) - 1)
            t, c = place - j, cubics[np.uint64(j), s]
            row[s] = c[0] + t * (c[1] + t * (c[2] + t * c[3]))


@compiled
def sum_curves(
    out: Array, values: Array, rows: Array, lines: tuple[Array, Array, Array], cubics: Array, step: float
) -> None:
    """The sum over s of w g(a + b value), and its slope in the value. `lines` has a, b and w for each row.

    Each of those may have one row for all. g is constant beyond its `cubics`, which centre on 0.
    """
    intercepts, slopes, weights = lines
    middle, last, inverse = len(cubics) / 2, len(cubics) - 1e-9, 1 / step
    for n in range(len(values)):
        a, b = intercepts[min(rows[n], len(intercepts) - 1)], slopes[min(rows[n], len(slopes) - 1)]
        w, value, total, slope = weights[min(rows[n], len(weights) - 1)], values[n], 0.0, 0.0
        for s in range(len(a)):
            place = (a[s] + b[s] * value) * inverse + middle
            place = place if place > 0.0 else 0.0
            place = place if place < last else last
            j = np.intp(place)
            t, c = place - j, cubics[np.uint64(j)]
            inner = c[2] + t * c[3]
            outer = c[1] + t * inner
            total += w[s] * (c[0] + t * outer)
            slope += w[s] * b[s] * (outer + t * (inner + t * c[3]))
        out[0, n], out[1, n] = total, slope * inverse
