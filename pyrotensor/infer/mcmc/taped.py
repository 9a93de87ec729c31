"""A function and its gradient as a fixed list of torch's operations, which skips a model's own Python."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def taped(function: Callable[[Tensor], Tensor], example: Tensor) -> Callable[[Tensor], Tensor]:
    """`function` from a vector to a number. One that branches on the vector's values stays as it is."""
    from torch.fx.experimental.proxy_tensor import make_fx  # here, because it would slow down every import

    def with_gradient(vector: Tensor) -> tuple[Tensor, Tensor]:
        value = function(vector := vector.detach().requires_grad_())
        return value, torch.autograd.grad(value, vector)[0]

    tape = make_fx(with_gradient, _error_on_data_dependent_ops=False)(example)
    if _branches(tape.graph):
        return function
    for node in list(tape.graph.nodes):
        if node.target is torch.ops.aten.detach.default:
            node.replace_all_uses_with(node.args[0])
    tape.graph.eliminate_dead_code()
    tape.recompile()

    class Taped(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, vector: Tensor) -> Tensor:
            with torch.inference_mode():
                value, gradient = tape.forward(vector)
            context.gradient = gradient.clone()
            return value.clone()

        @staticmethod
        def backward(context: Any, *weights: Tensor) -> Tensor:
            return weights[0] * context.gradient

    return Taped.apply


def _branches(graph: Any) -> bool:
    """Whether a value that depends on the input went to Python, where the tape cannot follow it."""
    dependent = set[Any]()
    for node in graph.nodes:
        if node.op == "placeholder" or dependent.intersection(node.all_input_nodes):
            dependent.add(node)
    return any(node.target is torch.ops.aten._local_scalar_dense.default for node in dependent)
