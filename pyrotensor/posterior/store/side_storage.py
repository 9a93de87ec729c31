"""Side information in the saved format: a JSON description, whose arrays are tensors beside it."""

import json
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from pyrotensor.data.frames.labels import as_index, from_json, to_json
from pyrotensor.data.side.encoding import Encoding
from pyrotensor.data.side.features import Features, FittedFeatures
from pyrotensor.data.side.side import Side
from pyrotensor.data.side.variables import Variables

KEY = "side"
_KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Side, Encoding, FittedFeatures, Features, Variables)
}


def as_bytes(description: Any) -> Tensor:
    """JSON that may be too long for the header, whose limit is 100 MB."""
    return torch.frombuffer(bytearray(json.dumps(description).encode()), dtype=torch.uint8)


def from_bytes(tensor: Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())


def pack(whole: Any) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}

    def described(value: Any) -> Any:
        match value:
            case np.ndarray():
                tensors[name := f"{KEY}/{len(tensors)}"] = torch.tensor(value)
                return {"array": name}
            case scipy.sparse.csr_array(data=data, indices=indices, indptr=starts):
                return {"sparse": [described(part) for part in (data, indices, starts)], "shape": value.shape}
            case pd.Index():
                return {"index": list(map(to_json, value))}
            case dict():
                return {"items": [[to_json(key), described(item)] for key, item in value.items()]}
            case tuple():
                return {"tuple": list(map(described, value))}
        if type(value) in _KINDS.values():
            parts = {each.name: described(getattr(value, each.name)) for each in fields(value) if each.init}
            return {"type": type(value).__name__, "fields": parts}
        return {"label": to_json(value)}

    return {KEY: as_bytes(described(whole))} | tensors


def unpack(tensors: dict[str, Tensor]) -> Any:
    def built(description: Any) -> Any:
        match description:
            case {"array": name}:
                return tensors[name].numpy()
            case {"sparse": parts, "shape": shape}:
                return scipy.sparse.csr_array(tuple(map(built, parts)), shape=tuple(shape))
            case {"index": labels}:
                return as_index(map(from_json, labels))
            case {"items": pairs}:
                return {from_json(key): built(item) for key, item in pairs}
            case {"tuple": items}:
                return tuple(map(built, items))
            case {"type": kind, "fields": parts}:
                return _KINDS[kind](**{name: built(part) for name, part in parts.items()})
        return from_json(description["label"])

    return built(from_bytes(tensors[KEY]))
