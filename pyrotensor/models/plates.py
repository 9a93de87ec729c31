"""Each mode's labels as a plate, around the sites that have an independent row for each label."""

from collections.abc import Callable, Hashable
from typing import Any

import pyro
import pyro.distributions as dist
from pyro.poutine.indep_messenger import CondIndepStackFrame
from pyro.poutine.messenger import Messenger
from pyro.poutine.replay_messenger import ReplayMessenger
from pyro.poutine.runtime import _PYRO_STACK
from pyro.poutine.util import site_is_subsample

from pyrotensor.distributions.squeezed import Squeezed


def labels_plate(mode: Hashable) -> str:
    """Plates and sites share their names, and a mode may be called "series" or "data"."""
    return f"labels_{mode}"


class LabelPlates(Messenger):
    """A prior draws a whole table as one event. Where `to_event` made it so, its rows go into a plate.

    `modes_of` gives the modes that a site's rows belong to. All these plates are at the data's dimension, -1,
    and the model gets each draw as its prior shaped it, so no part knows of them.
    """

    def __init__(self, modes_of: Callable[[str], tuple[Hashable, ...]]) -> None:
        super().__init__()
        self.modes_of, self.sizes = modes_of, dict[str, int]()

    def __exit__(self, *exception: Any) -> None:
        super().__exit__(*exception)
        for name, size in self.sizes.items() if exception[0] is None else ():
            pyro.plate(name, size, dim=-1)  # a trace wants each declared once

    def _pyro_sample(self, msg: dict[str, Any]) -> None:
        fn = msg["fn"]
        if not isinstance(fn, dist.Independent) or msg["cond_indep_stack"] or fn.batch_shape[-1:].numel() > 1:
            return
        if len(modes := self.modes_of(msg["name"])) != 1 or not fn.reinterpreted_batch_ndims:
            return
        if _is_guided_whole(msg["name"], fn):
            return
        name, size = labels_plate(modes[0]), int(fn.event_shape[0])
        while self.sizes.setdefault(name, size) != size:  # two predictors may cut time into different bins
            name += "_"
        msg["fn"] = Squeezed(fn.to_event(-1)) if fn.batch_shape else fn.to_event(-1)
        msg["cond_indep_stack"] = (CondIndepStackFrame(name, -1, size, 0, size),)
        msg["table_dims"] = fn.event_dim

    def _pyro_post_sample(self, msg: dict[str, Any]) -> None:
        if site_is_subsample(msg):
            return
        value, shape = msg["value"], msg["fn"].batch_shape + msg["fn"].event_shape
        if value.dim() > len(shape) and value.numel() == shape.numel():  # `Predictive` pads it for the plates
            value = value.reshape(shape)
        has_particles = value.dim() > (dims := msg.get("table_dims", value.dim()))
        msg["value"] = value.unsqueeze(-dims - 1) if has_particles else value


def _is_guided_whole(name: str, fn: Any) -> bool:
    """Whether a guide has drawn this table as one event, which is as valid, and which Pyro wants matched."""
    traces = (each.trace for each in _PYRO_STACK if isinstance(each, ReplayMessenger) and each.trace)
    return any(name in trace and trace.nodes[name]["fn"].event_dim == fn.event_dim for trace in traces)
