"""A sandbox's specification: its limits, its packages and modules, its data and its GPUs."""

import importlib.util
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from explore_cluster.base.inputs import Options
from explore_cluster.fleet.protocol.data import data_paths
from explore_cluster.fleet.protocol.sandboxing import GRANTED_GPUS_VARIABLE
from explore_workers.kernel.errors import SandboxError

_OURS = ("explore_cluster", "explore_workers")


class Limits(Options):
    memory_mib: int = Field(default=2048, ge=64, le=2**24)
    """The memory that all of its processes use together."""
    disk_mib: int = Field(default=64, ge=1, le=2**24)
    output_mib: int = Field(default=128, ge=1, le=2**24)
    """What one cell may print. Only its first and last characters are kept."""
    processes: int = Field(default=8, ge=1, le=4096)
    threads: int = Field(default=128, ge=1, le=16384)


@dataclass(frozen=True)
class SandboxSpec:
    """Sandboxes with equal specs are interchangeable, so the pool uses this as its key."""

    limits: Limits
    packages: tuple[Path, ...]
    """The folder or file of each package that is importable besides those in site-packages."""
    preload: tuple[str, ...]
    """Modules that are imported before the sandbox is ready."""
    data: tuple[tuple[str, Path], ...] = ()
    """The run's data sets, by name. No path has a link in it."""
    gpus: str = ""
    """The GPUs that the owner was granted, as CUDA_VISIBLE_DEVICES names them."""
    gateway: bool = False
    readable: tuple[Path, ...] = ()
    """More files and folders that it may read."""

    @classmethod
    def of(
        cls,
        limits: Limits,
        packages: Iterable[str],
        preload: Iterable[str],
        readable: Iterable[Path] = (),
        *,
        gateway: bool = False,
    ) -> "SandboxSpec":
        preload = tuple(preload)
        tops = {name.partition(".")[0] for name in (*_OURS, *packages, *preload)}
        located = tuple(filter(None, map(_locate, sorted(tops))))
        data = tuple((name, path.resolve()) for name, path in data_paths().items())
        gpus, more = os.environ.get(GRANTED_GPUS_VARIABLE, ""), tuple(map(Path.resolve, readable))
        return cls(limits, located, preload, data, gpus, gateway, more)


def _locate(top: str) -> Path | None:
    spec = importlib.util.find_spec(top)
    if spec is None:
        raise SandboxError(f"the sandbox needs the package {top}; install it on this machine")
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).absolute()
    return Path(spec.origin).absolute() if spec.origin and spec.has_location else None
