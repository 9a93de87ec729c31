"""Whether a device can hold a site for each entry and block."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

import torch

from pyrotensor.engine.graph.graph import Graph
from pyrotensor.errors import DataError
from pyrotensor.ops import shards
from pyrotensor.ops.compiled import dispatch
from pyrotensor.ops.compiled.cavities import LEVERAGE

ROOT = Path("/")


def memory_needed(graph: Graph) -> int:
    """In bytes, as measured. An entry has a site and a cavity for each block, which plain sweeps copy."""
    total = 0
    for link in graph.links:
        sizes = [graph.blocks[name].d for name in link.linear.indexes]
        cores = (graph.blocks[name] for name in link.linear.indexes if graph.blocks[name].block_dims > 1)
        pooled = [core.d for core in cores if core.rows * core.d <= LEVERAGE * link.linear.count]
        unpooled = [d for d in sizes if d not in pooled]
        is_compiled = graph.device.type == "cpu" and not link.linear.curves
        if is_compiled and max(unpooled, default=0) <= dispatch.SMALL:
            total += link.linear.count * (sum(8 * d + 20 for d in unpooled) * (1 + (unpooled != sizes)) + 100)
        else:
            total += 8 * link.linear.count * (sum(4 * d + 16 for d in sizes) + 4 * max(sizes, default=0))
    return max(shards.each(total))


def memory_held(graph: Graph) -> int:
    """The machine's or its container's. On a GPU, it is what other programs leave."""
    if (device := graph.device).type == "cuda":
        held = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    else:
        import psutil  # here, because it would slow down every import

        held = min([psutil.virtual_memory().total, *_container_limits()])
    return min(shards.each(held))


def _container_limits() -> list[int]:
    """Those of the process's control groups, and of the groups above them. Only Linux has any."""
    groups, limits = [PurePosixPath("/")], []
    with suppress(OSError):
        lines = (ROOT / "proc/self/cgroup").read_text().splitlines()
        groups += [PurePosixPath(line.split(":", 2)[2]) for line in lines]
    for group in {above for member in groups for above in (member, *member.parents)}:
        for file in (f"{group}/memory.max", f"/memory{group}/memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # a group with no limit says "max"
                limits.append(int((ROOT / f"sys/fs/cgroup{file}").read_text()))
    return limits


def require_room_for_sites(graph: Graph) -> None:
    if (needed := memory_needed(graph)) > (held := memory_held(graph)):
        raise DataError(
            f"ep's sites would need about {needed / 2**30:,.1f} GiB, and this device has "
            f"{held / 2**30:,.1f}. cmm, gibbs and adf keep none"
        )
