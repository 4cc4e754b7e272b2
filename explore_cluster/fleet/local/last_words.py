"""The end of a log, for the message about a process that failed."""

import os
from pathlib import Path

_MOST_BYTES, _MOST_LINES = 1000, 3


def last_words(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _MOST_BYTES))
            lines = file.read(_MOST_BYTES).decode(errors="replace").strip().splitlines()
    except OSError as error:
        return f"its log, {path}, cannot be read here: {error.strerror}"
    return f"{path} ends with: {' '.join(lines[-_MOST_LINES:])}" if lines else f"{path} is empty"
