"""`pt.entrywise` under `JitTrace_ELBO`. torch cannot trace `vmap`, so the compiled graph calls back to it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pyro
import torch
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import get_plates
from torch import Tensor

from pyrotensor.engine.tracing.statements import InFrames
from pyrotensor.engine.tracing.varying import as_pairs


def functions_untraced() -> AbstractContextManager[Any]:
    """Around a model. It does nothing unless torch is compiling that."""
    return _Untraced() if torch.jit.is_tracing() else nullcontext()


class _Untraced(Messenger):
    def _pyro_entrywise(self, msg: dict[str, Any]) -> None:
        evaluate, frames = msg["fn"], get_plates()

        def in_python(function: Callable[..., Tensor], *operands: Any) -> Tensor:
            tables, indexes = zip(*as_pairs(operands), strict=True)

            def of(*tables: Tensor) -> Tensor:
                pairs = (x if index is None else (x, index) for x, index in zip(tables, indexes, strict=True))
                with pyro.poutine.block(), InFrames(frames):  # when it is called back, the plates are gone
                    return evaluate(function, *pairs)

            return _Call.apply(of, *tables)

        msg["fn"] = in_python


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        tracing = torch._C._get_tracing_state()
        torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
        try:
            with torch.enable_grad():
                context.inputs = [x.detach().requires_grad_(x.is_floating_point()) for x in tensors]
                context.output = function(*context.inputs)
            value = context.output.detach()
        finally:
            torch._C._set_tracing_state(tracing)  # type: ignore[attr-defined]
        return value.clone()  # the tracer wants to have seen the result being made

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        context.output.backward(gradient)
        return None, *(x.grad for x in context.inputs)
