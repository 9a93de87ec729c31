"""Finding the sums of contractions in a record."""

from typing import Any

from torch import Tensor

from pyrotensor.engine.tracing.effects import EFFECTS
from pyrotensor.engine.tracing.record import Node, ancestors, unbroadcast

Sum = tuple[dict[Node, Any], Any]  # each contraction's coefficient, and a constant


def as_sum(value: Any) -> Sum | None:
    """`value` as contractions times constants, plus a constant. None if it is anything else."""
    node = unbroadcast(value)
    if not isinstance(node, Node):
        return {}, node.double() if isinstance(node, Tensor) else node
    if node.op in EFFECTS:
        return {node: 1.0}, 0.0
    parts = [] if node.kwargs or node.op == "sample" else [as_sum(arg) for arg in node.args]
    match node.op, parts:
        case "neg", [tuple() as a]:
            return _scale(a, -1.0)
        case "add" | "radd" | "iadd", [tuple() as a, tuple() as b]:
            return _add(a, b)
        case ("sub" | "isub", [tuple() as a, tuple() as b]) | ("rsub", [tuple() as b, tuple() as a]):
            return _add(a, _scale(b, -1.0))
        case "mul" | "rmul" | "imul", [tuple() as a, tuple() as b] if not (a[0] and b[0]):
            return _scale(a, b[1]) if a[0] else _scale(b, a[1])
        case "div" | "truediv" | "itruediv" | "idiv", [tuple() as a, tuple() as b] if not b[0]:
            return _scale(a, 1 / b[1])
    return None


def _scale(a: Sum, factor: Any) -> Sum:
    return {node: coefficient * factor for node, coefficient in a[0].items()}, a[1] * factor


def _add(a: Sum, b: Sum) -> Sum:
    return {node: a[0].get(node, 0.0) + b[0].get(node, 0.0) for node in a[0] | b[0]}, a[1] + b[1]


def predictors_in(root: Node) -> dict[Node, Sum]:
    """The sums through which alone `root` depends on the effects, in the model's order.

    Each holds as many effects as it can, and is the first sum that holds those.
    """
    nodes = ancestors(root, _is_effect)
    found: dict[frozenset[Node], tuple[Node, Sum]] = {}
    for node in nodes:
        if (parts := as_sum(node)) is not None and (effects := frozenset(parts[0])) not in found:
            around = ancestors(root, lambda other, node=node: other is node or _is_effect(other))  # type: ignore[misc]
            if effects.isdisjoint(other for other in around if other is not node):
                found[effects] = node, parts
    largest = [found[effects] for effects in found if not any(effects < other for other in found)]
    return dict(sorted(largest, key=lambda found: min(effect.number for effect in found[1][0])))


def _is_effect(node: Node) -> bool:
    return node.op in EFFECTS
