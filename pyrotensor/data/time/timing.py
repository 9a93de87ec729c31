"""The times of some observations, as models over time read them. Each result is computed once."""

from collections.abc import Callable, Hashable
from dataclasses import fields, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pyrotensor.data.frames.columns import read_times
from pyrotensor.data.observations import Observations
from pyrotensor.data.time.clock import Clock
from pyrotensor.errors import DataError
from pyrotensor.ops.statespace.knots import Knots


def times_of(data: Observations, reader: object) -> Tensor:
    if data.times is None:
        raise _no_times(reader)
    return data.times


def clock_of(data: Observations) -> Clock:
    """That of the fit, if `data` are further rows for one, and otherwise their own."""
    if data._whole is not None:
        return clock_of(data._whole[0])
    if (clock := data._own_clock()) is None:
        raise _no_times("the model")
    return clock


def elapsed(data: Observations, reader: object) -> Tensor:
    """Each entry's time, from 0 at the fit's first to 1 at its last."""
    times, clock = times_of(data, reader), clock_of(data)
    return (times - clock.start) / clock.span


def progress(data: Observations, reader: object) -> Tensor:
    """`elapsed`, where a time outside the fit's gets the nearer end. So the `reader` cannot forecast."""
    data._derived[progress] = reader
    return elapsed(data, reader).clamp(0, 1)


def stopped_by(data: Observations) -> object | None:
    """After a model has run on `data`: the part of it, if any, for which time stops at the fit's end."""
    return data._derived.get(progress)


def steps_of(data: Observations, reader: object) -> Tensor:
    """Each entry's step on the fit's clock. A time before its first counts as that."""
    times = times_of(data, reader)
    return torch.from_numpy(clock_of(data).steps(times.cpu().numpy())).clamp(min=0).to(times.device)


def knots_of(data: Observations, modes: tuple[Hashable, ...], reader: object) -> tuple[Knots, Tensor]:
    """The distinct times of each combination of labels of `modes`, and each entry's knot."""
    if data._whole is not None:
        knots, rows = knots_of(data._whole[0], modes, reader)
        return knots, rows[data._whole[1]]
    times = times_of(data, reader)
    if modes not in data._derived:
        labels = [data.index[mode][:, None] for mode in modes]
        nothing = torch.zeros(len(times), 0, dtype=torch.long, device=times.device)
        data._derived[modes] = Knots(torch.cat([nothing, *labels], 1), times).distinct()
    return data._derived[modes]


def coordinates_of(data: Observations, mode: Hashable) -> tuple[Knots, Tensor, Clock]:
    """The labels that a mode's entries have, as one trajectory; each entry's knot; and their range."""
    if data._whole is not None:
        knots, rows, clock = coordinates_of(data._whole[0], mode)
        return knots, rows[data._whole[1]], clock
    if (key := (Knots, mode)) not in data._derived:
        used, local = data.index[mode].unique(return_inverse=True)
        try:
            places, shown = read_times(
                pd.Series(data.labels[mode][used.cpu().numpy()], name=mode).infer_objects()
            )
        except DataError:
            raise DataError(
                f"Smooth() needs labels that are numbers or dates, and mode {mode!r} has others: "
                "name the modes that it is for, as in factors={mode: Smooth()}"
            ) from None
        times = data.values.new_tensor(places)
        knots, position = Knots(used.new_zeros(len(used), 0), times).distinct()
        data._derived[key] = knots, position[local], Clock.of(shown.rename(mode), places)
    return data._derived[key]


def binned(data: Observations, bins: int) -> Observations:
    """`data` with one more mode, named as the time column is: equal bins, labelled by their start."""
    if data._whole is not None:
        return binned(data._whole[0], bins)._batch(data._whole[1])
    times_of(data, "time_bins")
    if bins not in data._derived:
        clock, index = clock_of(data), (progress(data, "time_bins") * bins + 1e-9).long().clamp(max=bins - 1)
        data._derived[bins] = replace(
            data,
            modes=(*data.modes, clock.name),
            index=data.index | {clock.name: index},
            labels={**data.labels, clock.name: bin_labels(clock, bins)},
        )
    return data._derived[bins]


def bin_labels(clock: Clock, bins: int) -> pd.Index:
    return clock.show([clock.start + clock.span * k / bins for k in range(bins)])


def reads_times(program: Callable[[Observations], object], data: Observations) -> bool:
    """Run `program` on `data`, and tell whether it looked at their times."""
    looks = []

    class Watched(Observations):
        def __getattribute__(self, name: str) -> Any:
            looks.append(name)
            return super().__getattribute__(name)

    program(Watched(**{field.name: getattr(data, field.name) for field in fields(data) if field.init}))
    return "times" in looks


def _no_times(reader: object) -> DataError:
    return DataError(f"{reader} needs times, and the data have none: name their column with time=, or --time")
