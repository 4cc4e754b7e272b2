"""Camera frames and videos inside a page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import PIL.Image

from explore_cluster.runs.storage.directory import damaged, reading

_LARGEST = 256, 256


@dataclass(frozen=True)
class Picture:
    url: str
    """Empty if there is only the caption to show."""
    caption: str
    note: str = ""
    video: str = ""
    """The URL of a video, of which the picture is the poster."""

    @classmethod
    def of(cls, path: Path, caption: str, note: str = "") -> Self:
        """A small JPEG of a stored PNG."""
        with reading(path):
            content = path.read_bytes()
        try:
            image = PIL.Image.open(io.BytesIO(content), formats=["PNG"]).convert("RGB")
        except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError):
            raise damaged(path, "is not a whole PNG") from None
        image.thumbnail(_LARGEST)
        image.save(encoded := io.BytesIO(), "JPEG", quality=80)
        text = base64.b64encode(encoded.getvalue()).decode()
        return cls(f"data:image/jpeg;base64,{text}", caption, note)


@dataclass(frozen=True)
class Pictures:
    items: Sequence[Picture]
    large: bool = False


def video_url(path: Path) -> str:
    """A stored MP4, as a page can hold it."""
    with reading(path):
        return f"data:video/mp4;base64,{base64.b64encode(path.read_bytes()).decode()}"
