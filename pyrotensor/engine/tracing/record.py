"""Tensors that record what a model does to them, so that a handler can read the record or replay it.

A handler receives `Normal(f, tau.rsqrt())` as a finished distribution. The record is the way back
from its parameters to the predictor `f` and the latent `tau`.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pyrotensor.engine.tracing.lines import Line, running_line
from pyrotensor.errors import unsupported
from pyrotensor.ops.operands import broadcast_shapes

# These hand a latent's value to Python, where nothing can follow it.
_ESCAPES = {"item", "tolist", "numpy", "array", "bool", "float", "int", "index", "complex", "contains"}
_ESCAPES |= {"equal", "allclose", "is_nonzero"}
_IN_PLACE = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__"}
BROADCASTS = {"expand", "broadcast_to", "contiguous", "clone", "to", "float", "double"}
_AS_ANOTHER = {"to", "type_as", "expand_as", "view_as", "reshape_as"}  # the second tensor lends only a form
_ARITHMETIC = {"add", "sub", "mul"}
_RESHAPES = {"reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze"}
_VIEWS = _RESHAPES | {"getitem", "t", "T", "mT", "transpose", "permute", "narrow", "unbind", "split", "chunk"}


@dataclass(frozen=True, eq=False)
class Node:
    """`function(*args, **kwargs)`, with nodes for traced tensors. It depends on the latent `sites`."""

    op: str
    shape: torch.Size
    sites: frozenset[str]
    function: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    line: Line | None = None  # of the user's program
    number: int = field(default_factory=itertools.count().__next__)  # later nodes have higher ones

    @cached_property
    def inputs(self) -> list["Node"]:
        return _nodes((self.args, self.kwargs))


class Traced(Tensor):
    """A tensor of placeholder values, and the `node` that says how to compute the real ones."""

    node: Node
    writes: list[int] | None = None  # in place, to it and to its views, which share this list
    known_writes = 0  # of those, that its `node` holds

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.__name__
        if name == "__get__":  # a property, such as `T`
            name = func.__self__.__name__  # type: ignore[attr-defined]
        if name == "broadcast_tensors":  # or each result would seem to depend on all the inputs
            shape = broadcast_shapes(*(tensor.shape for tensor in args))
            return tuple(tensor if tensor.shape == shape else tensor.expand(shape) for tensor in args)
        for own in _leaves(args[name == "__setitem__" :]):  # `f[k] += b` ends by setting what it has written
            if type(own) is Traced and own.writes and len(own.writes) > own.known_writes:
                raise unsupported(own.node.sites, "it was changed in place through a view", running_line())
        if name in _IN_PLACE or (name.endswith("_") and not name.endswith("__")):
            # The target takes on the record and the values of a changed copy.
            changed = _record(_on_a_copy(func), name, args, kwargs)
            with torch._C.DisableTorchFunctionSubclass():
                args[0].data = changed.data
            args[0].__class__, args[0].node = Traced, changed.node
            if args[0].writes is not None:
                args[0].writes.append(changed.node.number)
                args[0].known_writes = len(args[0].writes)
            return args[0]
        result = _record(func, name, args, kwargs)
        if name.strip("_") in _VIEWS and not any(isinstance(x, Tensor | list) for x in _leaves(args[1:])):
            _share_writes(args[0], result)
        return result


def _share_writes(base: Traced, views: Any) -> None:
    base.writes = [] if base.writes is None else base.writes
    for view in _leaves(views):
        view.writes, view.known_writes = base.writes, base.known_writes


def _record(func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    op = name.strip("_")
    with torch._C.DisableTorchFunctionSubclass():
        if op in _AS_ANOTHER:
            args = args[0], *(x.as_subclass(Tensor) if isinstance(x, Traced) else x for x in args[1:])
        if op == "getitem":
            result = _rows_of(func, *args)
        else:
            result = _of_repeats(func, args) if op in _ARITHMETIC and not kwargs else func(*args, **kwargs)
    if name == "_is_all_true":  # a distribution is validating placeholders
        return torch.tensor(True)
    several = isinstance(result, tuple | list) and any(isinstance(part, Tensor) for part in result)
    if not several and not isinstance(result, Tensor):
        if op in _ESCAPES:
            raise _escape(sites_of((args, kwargs)), name)
        return result
    if op.endswith("_like") or op.startswith("new_"):  # these use the shape alone, and any value as a number
        if filling := sites_of((args[1:], kwargs)):
            raise _escape(filling, name)
        return result
    if op in _AS_ANOTHER and not isinstance(args[0], Traced):
        return result
    if op == "to" and not result.is_floating_point():
        op = "round"
    if several:
        return type(result)([trace(part, op, _part(func, k), args, kwargs) for k, part in enumerate(result)])
    return trace(result, op, func, args, kwargs)


def _escape(sites: frozenset[str], name: str) -> Exception:
    return unsupported(sites, f"its value is read into Python, by {name}", running_line())


def _of_repeats(func: Callable[..., Any], args: Any) -> Any:
    """A placeholder repeats one number, and so can a sum or a product of them."""
    if all(_repeats(x) and x.shape == args[0].shape for x in args):
        return func(*map(unbroadcast_values, args)).expand(args[0].shape)
    return func(*args)


def _repeats(x: Any) -> bool:
    return isinstance(x, Tensor) and x.numel() > 1 and not any(x.stride())


def _rows_of(func: Callable[..., Any], table: Tensor, rows: Any) -> Any:
    """So can its rows."""
    if _repeats(table) and type(rows) is Tensor and rows.dtype == torch.long:
        least, most = rows.aminmax() if rows.numel() else (0, 0)
        if -len(table) <= least and most < len(table):
            return table[(0,) * table.dim()].expand(rows.shape + table.shape[1:])
    return func(table, rows)


def _part(func: Callable[..., Any], k: int) -> Callable[..., Any]:
    return lambda *args, **kwargs: func(*args, **kwargs)[k]


def _on_a_copy(func: Callable[..., Any]) -> Callable[..., Tensor]:
    def change(target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        target = target.clone()
        for other in (leaf for leaf in _leaves((args, kwargs)) if isinstance(leaf, Tensor)):
            target = target + other.new_zeros((), dtype=target.dtype)  # or `vmap` could not write into it
        func(target, *args, **kwargs)
        return target

    return change


def trace(value: Tensor, op: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Traced:
    """`value`, as the result of `function(*args, **kwargs)`."""
    line = running_line()
    args, kwargs = _map(_copied if line else _as_it_stands, (tuple(args), kwargs))
    with torch._C.DisableTorchFunctionSubclass():
        traced = value.as_subclass(Traced)
        traced.node = Node(op, value.shape, sites_of((args, kwargs)), function, args, kwargs, line)
    return traced


def derived(function: Callable[[Tensor], Tensor], node: Node) -> Node:
    """The record of a function of each number."""
    return Node(function.__name__, node.shape, node.sites, function, (node,), line=node.line)


def placeholder_of(node: Node, like: Tensor) -> Traced:
    """A tensor with that record."""
    traced = like.new_ones(()).expand(node.shape).as_subclass(Traced)
    traced.node = node
    return traced


def _as_it_stands(value: Any) -> Any:
    """A constant gets an object of its own, since a later write in place turns the model's into a record."""
    return value.detach() if type(value) is Tensor else node_of(value)


def _copied(value: Any) -> Any:
    """In a user's code it gets numbers of its own too, since that code may go on to overwrite them."""
    if type(value) is not Tensor:
        return node_of(value)
    return unbroadcast_values(value.detach().to_dense()).clone().expand(value.shape)


def trace_latent(name: str, placeholder: Tensor) -> Traced:
    traced = placeholder.as_subclass(Traced)
    traced.node = Node("sample", placeholder.shape, frozenset([name]), args=(name,), line=running_line())
    return traced


def node_of(value: Any) -> Any:
    """A traced tensor's node. Anything else is a constant, and stands for itself."""
    return value.node if isinstance(value, Traced) else value


def sites_of(tree: Any) -> frozenset[str]:
    """The latent sites that a value, or a container of values, depends on."""
    return frozenset().union(*(node.sites for node in _nodes(tree)))


def replay(tree: Any, values: Mapping[Any, Tensor]) -> Any:
    """Compute a record again, in float64. `values` maps site names, or nodes to cut at, to tensors."""
    done = dict(values)

    def compute(value: Any) -> Any:
        if (kind := type(value)) is not Node:
            if kind in (tuple, list, dict):
                return _map(compute, value)
            return compute(value.node) if kind is Traced else _double(value)
        if (found := done.get(value)) is None:
            if value.function is None:
                return done[value.args[0]]
            named = value.kwargs and _map(compute, value.kwargs)
            found = done[value] = _double(value.function(*map(compute, value.args), **named))
        return found

    return compute(tree)


def ancestors(tree: Any, cut: Callable[[Node], bool] = lambda node: False) -> list[Node]:
    """The nodes of `tree` and what they were computed from, inputs first, as far back as any `cut`."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node not in found:
            for source in () if cut(node) else node.inputs:
                visit(source)
            found[node] = None

    for node in _nodes(tree):
        visit(node)
    return list(found)


def structure(node: Node) -> int:
    """A hash of the operations and the constants from which it was computed."""
    hashes: dict[Node, int] = {}

    def of(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf.shape, leaf.cpu().numpy().tobytes()
        return hashes[leaf] if isinstance(leaf, Node) else repr(leaf)

    for own in ancestors(node):
        hashes[own] = hash((own.op, *map(of, _leaves((own.args, own.kwargs)))))
    return hashes[node]


def holds_data(node: Node) -> bool:
    """Whether it was computed from any constant that is more than a number."""
    constants = (leaf for own in ancestors(node) for leaf in _leaves((own.args, own.kwargs)))
    return any(isinstance(leaf, Tensor) and leaf.dim() for leaf in constants)


def unbroadcast(value: Any) -> Any:
    """The node or constant that `value` merely repeats, which is usually far smaller."""
    value = node_of(value)
    while isinstance(value, Node) and value.op in BROADCASTS:
        value = value.args[0]
    return unbroadcast_values(value.detach()) if isinstance(value, Tensor) else value


def unbroadcast_values(value: Tensor) -> Tensor:
    return value[tuple(slice(0, 1) if step == 0 else slice(None) for step in value.stride())]


def reshaped_site(value: Any) -> str | None:
    """The latent site of which `value` is the same numbers in the same order, if there is one."""
    node = node_of(value)
    while isinstance(node, Node) and node.op in _RESHAPES | BROADCASTS:
        if node.shape.numel() != node.args[0].shape.numel():
            return None
        node = node.args[0]
    return node.args[0] if isinstance(node, Node) and node.op == "sample" else None


class InDouble(TorchFunctionMode):
    """Handlers compute in float64, and a user's function may hold constants of its own in float32."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*_map(_double, args), **_map(_double, kwargs or {}))

    @classmethod
    def call(cls, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        with cls():
            return function(*operands)


def _double(value: Any) -> Any:
    narrow = isinstance(value, Tensor) and value.dtype is not torch.float64 and value.is_floating_point()
    return value.double() if narrow else value


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if type(tree) in (tuple, list):
        return type(tree)(_map(function, item) for item in tree)
    if type(tree) is dict:
        return {key: _map(function, item) for key, item in tree.items()}
    return function(tree)


def _nodes(tree: Any) -> list[Node]:
    return [node for node in map(node_of, _leaves(tree)) if isinstance(node, Node)]


def _leaves(tree: Any) -> list[Any]:
    if type(tree) not in (tuple, list, dict):
        return [tree]
    leaves = []
    for item in tree.values() if type(tree) is dict else tree:
        leaves += _leaves(item) if type(item) in (tuple, list, dict) else [item]
    return leaves
