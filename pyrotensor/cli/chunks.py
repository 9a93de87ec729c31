"""Streaming a file that may be larger than memory."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

from tqdm.auto import tqdm

from pyrotensor.data import Observations
from pyrotensor.data.files.parts import read_parts
from pyrotensor.fit import fit
from pyrotensor.models.model import Model
from pyrotensor.posterior import Posterior
from pyrotensor.posterior.findings import IGNORES_TIMES

ROWS = 2**17  # held at once


def read_chunks(
    *arguments: Any, is_whole: bool = False, **options: Any
) -> Generator[Observations, None, None]:
    """A log `is_whole`, since what one chunk lacks may be in the next."""
    with (
        tqdm(desc="adf", unit=" rows", unit_scale=True, disable=None, leave=False) as bar,
        closing(read_parts(*arguments, rows=None if is_whole else ROWS, **options)) as parts,
    ):
        for part in parts:
            yield Observations._of_part(part)
            bar.update(len(part.frame))


def fit_chunks(model: Model, chunks: Iterator[Observations], options: dict[str, Any]) -> Posterior:
    """Doubts about the first chunk's values stand only if it is the whole file."""
    first = next(chunks)
    with warnings.catch_warnings(record=True) as doubts:
        posterior = fit(model, first, "adf", progress=False, **options)
    for chunk in chunks:
        posterior.update(chunk)
        doubts = [doubt for doubt in doubts if IGNORES_TIMES in str(doubt.message)]
    for doubt in doubts:
        warnings.warn(doubt.message, stacklevel=2)
    return posterior
