"""The Lua that is sent for an operation: the files of lua/, less the functions it cannot reach.

Redis defines a script's functions afresh at every call, in time that grows with the square of their
number. With all of them, that took about half of a heartbeat.
"""

import functools
import hashlib
import re
from importlib.resources import files
from typing import NamedTuple

_FILES = (
    *("store", "server", "resources", "routing", "turns", "waiting", "batches", "grants"),
    *("dispatch", "slot_ops", "batch_ops", "node_ops", "run_ops", "mail_ops", "upload_ops"),
    *("operator_ops", "main"),
)
_DEFINITION = re.compile(
    r"^((?:local function |function |(?=ops\.\w+ = ))([\w.]+).*\n(?:(?: .*)?\n)*end\)?\n)", re.M
)


class Script(NamedTuple):
    text: str
    sha: str


@functools.cache
def script_for(operation: str) -> Script:
    wanted, kept = {f"ops.{operation}"}, []
    # A function can use only those before it, so one pass from the end finds all.
    for name, text in reversed(_parts()):
        if name is None or name in wanted:
            wanted.update(re.findall(r"ops\.\w+|\w+", text))
            kept.append(text)
    text = "".join(reversed(kept))
    return Script(text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest())


@functools.cache
def _parts() -> list[tuple[str | None, str]]:
    """Each top-level function with its name, and what stands between them with none."""
    source = "".join((files(__package__) / f"lua/{n}.lua").read_text("utf-8") for n in _FILES)
    first, *rest = _DEFINITION.split(re.sub(r"(?m)^ *--.*\n", "", source))
    parts: list[tuple[str | None, str]] = [(None, first)]
    for text, name, between in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        parts += (name, text), (None, between)
    return parts
