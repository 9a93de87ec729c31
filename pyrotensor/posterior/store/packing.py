"""Tensors that a fit has rounded, as few bytes. Nothing is lost: the rounding is the fit's own."""

import zlib
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyrotensor.ops.fixed_point import FEWEST, as_whole, exact_root

PROBED = 8  # rows, which show whether the rest are worth trying


def pack(tensors: dict[str, Tensor]) -> dict[str, Any]:
    """In place. It returns what `unpack` needs to know of each tensor that it has changed."""
    described = {}
    for key, tensor in tensors.items():
        group, _, name = key.partition("/")
        if not tensor.is_floating_point() or tensor.numel() < FEWEST:
            continue
        form = (
            "draws"
            if group == "draws"
            else name.rpartition("/")[2]
            if group in ("beliefs", "summary")
            else ""
        )
        if form in FORMS and (found := _packed(tensor, form)) is not None:
            tensors[key], described[key] = found
    return described


def unpack(tensors: dict[str, Tensor], described: dict[str, Any]) -> None:
    """In place."""
    for key, about in described.items():
        content, shape = zlib.decompress(tensors[key].numpy().tobytes()), about["shape"]
        rows, dtype = about["rows"], np.dtype(about["dtype"])
        numbers = _numbers(content[rows:], about["bytes"]).reshape(rows, -1)
        counts = numbers.cumsum(1, dtype=np.int32) if about["form"] == "draws" else numbers
        steps = np.ldexp(np.ones(1, dtype), np.frombuffer(content[:rows], np.int8))
        tensors[key] = FORMS[about["form"]][1](torch.from_numpy(counts.astype(dtype) * steps[:, None]), shape)


def _packed(tensor: Tensor, form: str) -> tuple[Tensor, dict[str, Any]] | None:
    probe = tensor[:, :, :PROBED] if form == "draws" and tensor.dim() > 2 else tensor[:PROBED]
    if _whole(probe, form) is None or (found := _whole(tensor, form)) is None:
        return None
    counts, exponents = found
    if form == "draws":  # each is near the one before
        counts[:, 1:] = np.diff(counts, axis=1)
    planes = _planes(counts)
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    content = b"".join(
        [*(packer.compress(x.data) for x in (exponents.astype(np.int8), *planes)), packer.flush()]
    )
    about: dict[str, Any] = {
        "form": form,
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype).removeprefix("torch."),
    }
    about |= {"rows": len(counts), "bytes": len(planes)}
    return torch.frombuffer(bytearray(content), dtype=torch.uint8), about


def _whole(tensor: Tensor, form: str) -> tuple[np.ndarray, np.ndarray] | None:
    table = FORMS[form][0](tensor)
    return None if table is None else as_whole(table.contiguous().numpy())


def _planes(numbers: np.ndarray) -> list[np.ndarray]:
    """0, -1, 1, ... become 0, 1, 2, ... All their lowest bytes come first, and then the next, if used."""
    folded = ((numbers << 1) ^ (numbers >> 31)).reshape(-1)
    return [
        (folded >> shift).astype(np.uint8) for shift in range(0, max(int(folded.max()).bit_length(), 1), 8)
    ]


def _numbers(content: bytes, count: int) -> np.ndarray:
    first, *others = np.frombuffer(content, np.uint8).reshape(count, -1)
    folded = first.astype(np.int32)
    for k, plane in enumerate(others, 1):
        used = np.flatnonzero(plane)
        folded[used] |= plane[used].astype(np.int32) << 8 * k
    return (folded >> 1) ^ -(folded & 1)


def _root(covariance: Tensor) -> Tensor | None:
    root = exact_root(covariance) if covariance.dim() > 2 else None
    return None if root is None else root.reshape(-1, root.shape[-1])


def _square(root: Tensor, shape: list[int]) -> Tensor:
    return root.reshape(shape) @ root.reshape(shape).mT


# From a tensor to a table in whose every row the numbers share a step, and back.
FORMS: dict[str, Any] = {
    "draws": (
        lambda draws: draws.flatten(0, 1).movedim(0, -1).reshape(-1, draws.shape[0] * draws.shape[1]),
        lambda table, shape: table.reshape(*shape[2:], *shape[:2]).movedim((-2, -1), (0, 1)),
    ),
    "mean": (lambda mean: mean.reshape(len(mean), -1), torch.reshape),
    "covariance": (_root, _square),
}
