"""The cameras of a MuJoCo model, drawn offscreen through OSMesa or EGL."""

import importlib
import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from explore_cluster.base.errors import describe
from explore_workers.robot.drivers.graphics import REMEDY, graphics_library
from explore_workers.robot.values import Image

_MAX_SHAPES = 1000
_Flag = mujoco.mjtRndFlag


class NoGraphics(Exception):
    """There are no cameras. The message says what to install."""


class Cameras:
    """A graphics context belongs to one thread, so all drawing is done on a thread of its own."""

    def __init__(self, size: int) -> None:
        self._size, self._thread = size, ThreadPoolExecutor(1)
        self._graphics = self._thread.submit(_open_graphics, size).result()
        self._task: str | None = None
        self._context: Any = None
        self._scene: Any = None

    def image(self, task: str, model: Any, data: Any, camera: str, depth: bool) -> Image:
        rgb, buffer = self._thread.submit(self._draw, task, model, data, camera, False).result()
        focal = self._size / 2 / math.tan(math.radians(model.camera(camera).fovy[0]) / 2)
        middle = (self._size - 1) / 2
        placement = np.eye(4)
        placement[:3, :3] = data.camera(camera).xmat.reshape(3, 3) * [1, -1, -1]
        placement[:3, 3] = data.camera(camera).xpos
        return Image(
            rgb,
            intrinsics=[[focal, 0, middle], [0, focal, middle], [0, 0, 1]],
            camera_to_world=placement.tolist(),
            depth=_metres(model, buffer) if depth else None,
        )

    def bodies(self, task: str, model: Any, data: Any, camera: str) -> NDArray[np.int16]:
        """The id of the body that each pixel shows. The background is the world's, 0."""
        colours, _ = self._thread.submit(self._draw, task, model, data, camera, True).result()
        body_of_colour = np.zeros(self._scene.ngeom + 1, np.int16)
        owners = {
            int(mujoco.mjtObj.mjOBJ_GEOM): model.geom_bodyid,
            int(mujoco.mjtObj.mjOBJ_SITE): model.site_bodyid,
        }
        for shape in self._scene.geoms[: self._scene.ngeom]:
            if shape.segid >= 0 and shape.objtype in owners:
                body_of_colour[shape.segid + 1] = owners[shape.objtype][shape.objid]
        bodies: NDArray[np.int16] = body_of_colour[colours @ np.array([1, 1 << 8, 1 << 16])]
        return bodies

    def _draw(
        self, task: str, model: Any, data: Any, camera: str, segment: bool
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        if task != self._task:
            self._upload(model)
            self._task = task
        view, scene = mujoco.MjvCamera(), self._scene
        view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, model.camera(camera).id
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, view, everything, scene)
        scene.flags[_Flag.mjRND_SHADOW] = scene.flags[_Flag.mjRND_REFLECTION] = False
        scene.flags[_Flag.mjRND_SEGMENT] = scene.flags[_Flag.mjRND_IDCOLOR] = segment
        area = mujoco.MjrRect(0, 0, self._size, self._size)
        rgb = np.empty((self._size, self._size, 3), np.uint8)
        depth = np.empty((self._size, self._size), np.float32)
        mujoco.mjr_render(area, scene, self._context)
        mujoco.mjr_readPixels(rgb, depth, area, self._context)
        return rgb[::-1], depth[::-1]

    def _upload(self, model: Any) -> None:
        if self._context:
            self._context.free()
        model.vis.global_.offwidth = model.vis.global_.offheight = self._size
        self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self._scene = mujoco.MjvScene(model, maxgeom=_MAX_SHAPES)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)


def _open_graphics(size: int) -> object:
    library = graphics_library()
    if library not in ("osmesa", "egl"):
        raise NoGraphics(f"there are no cameras, because MUJOCO_GL is {library}; use osmesa or egl")
    try:
        graphics = importlib.import_module(f"mujoco.{library}").GLContext(size, size)
        graphics.make_current()
    except Exception as error:
        raise NoGraphics(
            f"there are no cameras, because {library} did not start ({describe(error)}); {REMEDY}"
        ) from None
    return graphics


def _metres(model: Any, buffer: NDArray[np.float32]) -> NDArray[np.float32]:
    near, far = (plane * model.stat.extent for plane in (model.vis.map.znear, model.vis.map.zfar))
    distance: NDArray[np.float64] = near / (1 - buffer.astype(np.float64) * (1 - near / far))
    return distance.astype(np.float32)
