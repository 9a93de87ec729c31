"""Running a model without touching the caller's global state."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyro
import torch

from pyrotensor.errors import require_seed


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """A seeded random state and an empty parameter store, with the caller's own restored afterwards."""
    seed = require_seed(seed)
    cuda = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda), pyro.get_param_store().scope(), pyro.validation_enabled(False):
        torch.default_generator.manual_seed(seed)
        for gpu in cuda:
            torch.cuda.default_generators[gpu.index].manual_seed(seed)
        with torch.enable_grad(), pyro.poutine.block():
            yield
