"""Compiling, in the owner, the libraries that a sandbox imported without cached bytecode.

Some installers leave compiling to a module's first import. A sandbox cannot write the cache, and
would spend seconds compiling scipy at every start.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

_TIMEOUT_SECONDS = 60
_tried: set[Path] = set()


def compile_missing(sources: Iterable[str], readable: list[Path]) -> None:
    """Compile these source files, without running them.

    The paths come from a sandbox and are untrusted, so only those under `readable` are compiled.
    """
    fresh = {path for path in set(map(Path, sources)) - _tried if _is_library(path, readable)}
    _tried.update(fresh)
    wanted = [str(path) for path in fresh if os.access(path.parent, os.W_OK)]
    if wanted:
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                [sys.executable, "-I", "-m", "compileall", "-qq", "-i", "-"],
                input="\n".join(wanted).encode(),
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            )


def _is_library(path: Path, readable: list[Path]) -> bool:
    plain = path.suffix == ".py" and ".." not in path.parts and str(path).isprintable()
    return plain and any(map(path.is_relative_to, readable)) and os.access(path, os.R_OK)
