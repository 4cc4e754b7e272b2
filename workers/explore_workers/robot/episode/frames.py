"""Recording an episode's camera frames, and putting images in a model's messages."""

import io

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from explore_cluster.base.files import as_file_name
from explore_cluster.kinds.episodes.records import Frame
from explore_cluster.models.prompt import Part, image_part, text_part
from explore_workers.robot.control import Control
from explore_workers.robot.episode.video import Video
from explore_workers.robot.values import Image

_MAX_MIB = 128
"""Past this, frames are still shown to models but no longer kept."""


class FrameRecorder:
    """Captures the cameras as PNGs, and keeps them for the episode's trace."""

    def __init__(self, control: Control, max_within_programs: int, video: Video) -> None:
        self._control, self._frames_left, self._video = control, max_within_programs, video
        self.images: dict[str, Image] = {}
        """Those of the last capture."""
        self.frames: list[Frame] = []
        self.files: dict[str, bytes] = {}
        self.turn = 0
        self._latest: dict[str, bytes] = {}
        self._moment: tuple[int, int] | None = None

    def film(self) -> None:
        """Add a frame to the video, if one is due."""
        if self._video.wanted and self._video.is_due(tick := self._control.state().step):
            for image in self._control.observe(list(self.images)[:1]).values():
                self._video.add(tick, image.rgb)

    def capture_in_program(self) -> None:
        """Capture during a program, unless `max_within_programs` such captures have been made."""
        if self._frames_left > 0:
            before = self._moment
            self.capture()
            self._frames_left -= self._moment != before

    def capture(self) -> dict[str, bytes]:
        """Each camera's PNG, taken anew if the tick or the turn has changed.

        The turn counts because a real scene may change between turns, though no tick has passed.
        """
        moment = self.turn, self._control.state().step
        if moment != self._moment:
            self.images = images = self._control.observe()
            self._latest = {camera: as_png(image.rgb) for camera, image in images.items()}
            self._moment = moment
            self._keep(*moment)
        return self._latest

    def capture_between_turns(self) -> None:
        """Capture, and add that to the video too, so that it has the start and the end."""
        self.capture()
        assert self._moment
        for image in list(self.images.values())[:1]:
            self._video.add(self._moment[1], image.rgb)

    def _keep(self, turn: int, tick: int) -> None:
        for camera, png in self._latest.items():
            earlier = next((f for f in reversed(self.frames) if f.camera == camera), None)
            unchanged = earlier and earlier.tick == tick and self.files[earlier.file] == png
            if not unchanged and sum(map(len, self.files.values())) < _MAX_MIB * 2**20:
                file = frame_file(len(self.frames), camera)
                self.frames.append(Frame(file=file, camera=camera, turn=turn, tick=tick))
                self.files[file] = png


def frame_file(number: int, camera: str) -> str:
    return f"frames/{number:04}-{as_file_name(camera)[:60]}.png"


def as_png(rgb: NDArray[np.uint8]) -> bytes:
    encoded = io.BytesIO()
    PIL.Image.fromarray(rgb).save(encoded, "PNG", compress_level=3)
    return encoded.getvalue()


def with_images(text: str, images: dict[str, bytes]) -> str | list[Part]:
    """A chat message's content: the text, and then each camera's image."""
    parts = [text_part(text)]
    for camera, png in images.items():
        parts += [text_part(f"Camera {camera}:"), image_part(png)]
    return parts if images else text
