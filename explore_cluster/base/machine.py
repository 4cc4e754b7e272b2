"""The cores and memory that this process may use, and a slot's share of them."""

import contextlib
import math
import os
import sys
from pathlib import Path

# OpenBLAS, MKL, BLIS, NumExpr and PyTorch all follow the first unless their own variable is set.
# Polars and tokenizers follow the second.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")
_CONTAINER_LIMITS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # With no limit, the quota is "max".
        quota, period = map(int, (_CONTAINER_LIMITS / "cpu.max").read_bytes().split())
        return min(cores, math.ceil(quota / period))
    return cores


def usable_memory() -> int:
    """In bytes."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):
        return min(total, int((_CONTAINER_LIMITS / "memory.max").read_bytes()))
    return total


def thread_limits(slots: int) -> dict[str, str]:
    """The variables that share the cores among so many slots, without those that are set."""
    share = str(max(1, usable_cores() // slots))
    return {name: share for name in _THREAD_VARIABLES if not os.environ.get(name)}
