"""Choosing how MuJoCo draws on a machine with no screen. It does not import MuJoCo."""

import ctypes.util
import os

REMEDY = "install OSMesa, on Debian or Ubuntu with: apt-get install libosmesa6"


def graphics_library() -> str:
    usual = "osmesa" if ctypes.util.find_library("OSMesa") else "egl"
    return os.environ.get("MUJOCO_GL", "").strip().lower() or usual


def draw_offscreen() -> None:
    """Have an environment's own renderer use that library. Call it before MuJoCo is imported."""
    library = graphics_library()
    # MuJoCo cannot even be imported with a library that is not there.
    if library != "egl" or ctypes.util.find_library("EGL"):
        os.environ["MUJOCO_GL"] = library
    elif not os.environ.get("DISPLAY"):
        # Else Gymnasium tries a window, and MuJoCo aborts the process when that fails twice.
        os.environ["MUJOCO_GL"] = "disable"
