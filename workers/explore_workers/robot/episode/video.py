"""An episode's video, as H.264 in MP4. Frames are encoded as they come, and none is held."""

import contextlib
import tempfile
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from explore_cluster.base.errors import describe

_FRAMES_A_SECOND = 10
_LONGEST_SIDE = 480
_MAX_MIB = 64
# One thread, as the other cores belong to other slots, and so that equal frames give equal bytes.
_ENCODER = {"preset": "veryfast", "crf": "26", "threads": "1"}


class Video:
    """It plays in the robot's own time. If it cannot be made, `notes` says why; it never raises."""

    def __init__(self, rate_hz: float, *, wanted: bool) -> None:
        self.wanted, self.notes = wanted, list[str]()
        self.ticks_a_frame = max(1, round(rate_hz / _FRAMES_A_SECOND))
        self._rate = Fraction(rate_hz / self.ticks_a_frame).limit_denominator(1000)
        self._is_open, self._frame, self._tick = wanted, -1, -1
        self._resources = contextlib.ExitStack()
        self._stream: Any = None

    def is_due(self, tick: int) -> bool:
        return self._is_open and tick >= (self._frame + 1) * self.ticks_a_frame

    def add(self, tick: int, rgb: NDArray[np.uint8]) -> None:
        if not self._is_open or tick == self._tick:
            return
        self._tick, self._frame = tick, max(self._frame + 1, tick // self.ticks_a_frame)
        try:
            self._encode(rgb)
        except ModuleNotFoundError:
            self._stop('there is no video without PyAV; run: pip install ".[robot]"')
        except Exception as error:
            self._stop(f"a video was cut short, as it could not be encoded ({describe(error)})")

    def finish(self) -> bytes | None:
        """The file, if it has any frame."""
        self._is_open = False
        with self._resources:
            if self._stream is None:
                return None
            try:
                self._container.mux(self._stream.encode(None))
                self._container.close()
                self._file.seek(0)
                return self._file.read()
            except Exception as error:
                self._stop(f"a video was lost, as it could not be written ({describe(error)})")
                return None

    def _encode(self, rgb: NDArray[np.uint8]) -> None:
        import av

        if self._stream is None:
            self._file = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            self._container = av.open(self._file, "w", format="mp4")
            stream = self._container.add_stream("libx264", self._rate, _ENCODER)
            scale = min(1, _LONGEST_SIDE / max(rgb.shape))
            sides = [max(1, round(side * scale)) for side in rgb.shape[:2]]
            # Browsers play only this pixel format, whose sides must be even.
            stream.height, stream.width = (n + n % 2 for n in sides)
            stream.pix_fmt, self._stream = "yuv420p", stream
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), "rgb24")
        frame.pts = self._frame
        self._container.mux(self._stream.encode(frame))
        if self._file.tell() > _MAX_MIB * 2**20:
            self._stop(f"a video was cut short at its limit of {_MAX_MIB} MiB")

    def _stop(self, why: str) -> None:
        self._is_open = False
        self.notes.append(why)
