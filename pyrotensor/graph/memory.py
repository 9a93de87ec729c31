"""Whether a device can hold a site for each entry and block."""

import psutil
import torch

from pyrotensor.errors import DataError
from pyrotensor.graph.graph import Graph
from pyrotensor.ops import shards


def memory_needed(graph: Graph) -> int:
    """In bytes, as measured. An entry has a site and a cavity for each block, and a sweep makes copies."""
    total = 0
    for link in graph.links:
        sizes = [graph.blocks[name].d for name in link.linear.indexes]
        total += 8 * link.linear.count * (sum(4 * d + 16 for d in sizes) + 4 * max(sizes, default=0))
    return max(shards.each(total))


def memory_held(graph: Graph) -> int:
    device = graph.device
    held = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else psutil.virtual_memory().total
    return min(shards.each(held))


def require_room_for_sites(graph: Graph) -> None:
    if (needed := memory_needed(graph)) > (held := memory_held(graph)):
        raise DataError(
            f"ep's sites would need about {needed / 2**30:,.1f} GiB, and this device has "
            f"{held / 2**30:,.1f}. cmm, gibbs and adf keep none"
        )
