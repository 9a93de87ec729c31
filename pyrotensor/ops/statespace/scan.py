"""Recurrences along a chain, in a number of batched steps that grows with the log of its length."""

from collections.abc import Callable

from torch import Tensor

Elements = tuple[Tensor, ...]  # each with the chain's axis first


def scan(compose: Callable[[Elements, Elements], Elements], elements: Elements) -> Elements:
    """Each element composed with all before it. `compose(earlier, later)` must be associative."""
    count = len(elements[0])
    if count < 2:
        return elements
    odd = scan(compose, compose(_cut(elements, slice(0, -1, 2)), _cut(elements, slice(1, None, 2))))
    even = compose(_cut(odd, slice((count - 1) // 2)), _cut(elements, slice(2, None, 2)))
    results = tuple(part.new_empty(part.shape) for part in elements)
    for result, *parts in zip(results, elements, odd, even, strict=True):
        result[0], result[1::2], result[2::2] = parts[0][0], parts[1], parts[2]
    return results


def affine(earlier: Elements, later: Elements) -> Elements:
    """Composes the maps x -> F x + b, given as (F, b)."""
    return later[0] @ earlier[0], later[1].baddbmm(later[0], earlier[1])


def _cut(elements: Elements, part: slice) -> Elements:
    return tuple(tensor[part] for tensor in elements)
