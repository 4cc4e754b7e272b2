"""What a sandbox is given of the NVIDIA GPUs that its runner was granted."""

import contextlib
import functools
import os
import subprocess
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from explore_cluster.base.machine import GPU_VARIABLE

_DEVICES = Path("/dev")
_SHARED_DEVICES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")
_CONTAINER_DRIVER = Path("/usr/local/nvidia/lib64")
_HARDWARE = ("/sys/bus/pci", "/sys/devices", "/sys/module")
_QUERY_SECONDS = 60


class GpuAccess(NamedTuple):
    devices: list[str]
    readable: list[Path]
    variables: dict[str, str]


@functools.cache
def access_to(granted: str) -> GpuAccess:
    """`granted` is a value of CUDA_VISIBLE_DEVICES. A name that no GPU has is passed on as it is.

    CUDA numbers only the GPUs that it can open, so in the sandbox an index would mean another GPU.
    Each is therefore named by its UUID.
    """
    if not granted:
        return GpuAccess([], [], {})
    installed, names, files = _installed(), [], []
    for name in granted.split(","):
        matches = [
            (uuid, minor)
            for index, (uuid, minor) in enumerate(installed)
            if name == str(index) or (name.startswith("GPU-") and uuid.startswith(name))
        ]
        names.append(matches[0][0] if matches else name)
        files += [f"nvidia{minor}" for _, minor in matches[:1]]
    if files and not (_DEVICES / "nvidia-uvm").exists():
        _output_of("nvidia-modprobe", "-u", "-c=0")  # CUDA would do this, but cannot in a sandbox.
    devices = [_DEVICES / name for name in (*files, *_SHARED_DEVICES)] if files else []
    folders = [*map(Path, _HARDWARE), _CONTAINER_DRIVER.parent, *Path("/usr/local").glob("cuda*")]
    variables = {GPU_VARIABLE: ",".join(names)}
    if _CONTAINER_DRIVER.exists():
        variables["LD_LIBRARY_PATH"] = str(_CONTAINER_DRIVER)
    return GpuAccess(
        [str(path) for path in devices if path.exists()],
        [path for path in folders if os.access(path, os.R_OK)],
        variables,
    )


def _installed() -> list[tuple[str, str]]:
    """The UUID and the device file's minor number of each GPU, in the order of their indexes."""
    with contextlib.suppress(ElementTree.ParseError):
        gpus = ElementTree.fromstring(_output_of("nvidia-smi", "-q", "-x")).findall("gpu")
        return [(gpu.findtext("uuid", ""), gpu.findtext("minor_number", "")) for gpu in gpus]
    return []


def _output_of(*command: str) -> bytes:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, capture_output=True, timeout=_QUERY_SECONDS, check=True)
        return done.stdout
    return b""
