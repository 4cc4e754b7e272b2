"""Reading the frames out of a traceback, or out of the stacks that `faulthandler` prints."""

import re
from typing import NamedTuple

_FRAME = re.compile(r'(?m)^ +File "(.*)", line (\d+),? in (.+)$')
_THREAD = re.compile(r"(?m)^(?=(?:Current thread|Thread) 0x)")
_OURS = re.compile(r"^<frozen |/explore_(workers|cluster/(?!examples/))")


class Frame(NamedTuple):
    file: str
    line: str
    function: str

    def __str__(self) -> str:
        return f'  File "{self.file}", line {self.line}, in {self.function}'


def frames_of(trace: str) -> list[Frame]:
    """Outermost first. Of several threads it takes the one that crashed, or else the main one."""
    _, *threads = _THREAD.split(trace)
    if not threads:
        return [*map(Frame._make, _FRAME.findall(trace))]
    chosen = next((each for each in threads if each.startswith("Current")), threads[-1])
    return [*map(Frame._make, reversed(_FRAME.findall(chosen)))]


def as_traceback(stacks: str) -> str | None:
    """The user's frames in the order of a traceback, whose last lines are those that matter."""
    own = [str(frame) for frame in frames_of(stacks) if not _OURS.search(frame.file)]
    return "\n".join(["Stack (most recent call last):", *own, ""]) if own else None
