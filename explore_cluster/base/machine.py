"""The cores, memory and GPUs that this process may use, and a slot's share of them."""

import contextlib
import math
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

# OpenBLAS, MKL, BLIS, NumExpr and PyTorch all follow the first unless their own variable is set.
# Polars and tokenizers follow the second.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS")
GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"
_NO_GPU = ("", "-1", "NoDevFiles")  # The last is Slurm's.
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


def usable_gpus() -> list[str]:
    """Their names for `CUDA_VISIBLE_DEVICES`: those that it has now, or else all of NVIDIA's."""
    if (visible := os.environ.get(GPU_VARIABLE)) is not None:
        return [name for name in map(str.strip, visible.split(",")) if name not in _NO_GPU]
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            query, capture_output=True, text=True, check=True, timeout=60
        ).stdout.split()
    return []


def with_gpus(variables: dict[str, str], gpus: Sequence[str]) -> dict[str, str]:
    """The variables of a process that is to see only these GPUs."""
    # nvidia-smi numbers GPUs by bus, and CUDA by speed unless it is told otherwise.
    order = {} if GPU_VARIABLE in variables else {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return order | variables | {GPU_VARIABLE: ",".join(gpus)}


def thread_limits(slots: int, taken: int = 1) -> dict[str, str]:
    """Variables that give a unit the cores of `taken` of `slots`, except those that are set."""
    share = str(max(1, usable_cores() * taken // slots))
    return {name: share for name in _THREAD_VARIABLES if not os.environ.get(name)}
