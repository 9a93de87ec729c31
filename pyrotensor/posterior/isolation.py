"""Running a model without touching the caller's global state."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyro
import torch

from pyrotensor.errors import DataError


@contextmanager
def isolated(seed: int, device: torch.device) -> Iterator[None]:
    """A seeded random state and an empty parameter store, with the caller's own restored afterwards."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise DataError(f"seed must be a whole number from 0, not {seed!r}")
    cuda = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(cuda), pyro.get_param_store().scope(), pyro.validation_enabled(False):
        torch.default_generator.manual_seed(int(seed))
        for gpu in cuda:
            torch.cuda.default_generators[gpu.index].manual_seed(int(seed))
        with torch.enable_grad(), pyro.poutine.block():
            yield
