"""Compilers and runtimes that are usually installed outside the system's folders."""

import contextlib
import functools
import os
import shutil
import tomllib
from pathlib import Path

# For each program, a file whose presence shows that the folder above its `bin` is that toolchain's
# own.
_MARKER_FILES = {"javac": "lib/jrt-fs.jar", "go": "pkg/tool", "rustc": "lib/rustlib"}


@functools.cache
def folders() -> list[Path]:
    """The toolchains' folders on the node's PATH. Never Cargo's home, which holds access tokens."""
    found = _rustup_default()
    for name, mark in _MARKER_FILES.items():
        program = _find(name)
        prefix = program.parent.parent if program else None
        if prefix and os.access(prefix / mark, os.R_OK) and not _is_shared(prefix):
            found.append(prefix)
    return [folder for folder in found if os.access(folder, os.R_OK)]


@functools.cache
def programs() -> dict[str, Path]:
    """The runtimes that are a single executable, by name, wherever a version manager put them."""
    node = _find("node")
    return {"node": node} if node and node.name == "node" else {}


def _find(name: str) -> Path | None:
    found = shutil.which(name)
    return Path(found).resolve() if found else None


def _is_shared(prefix: Path) -> bool:
    """Whether other things are installed there too, as in /usr, a home or a conda environment."""
    general = prefix.name in ("", "usr", "local", ".local") or (prefix / "conda-meta").exists()
    return general or Path(os.path.expanduser("~")).is_relative_to(prefix)  # noqa: PTH111


def _rustup_default() -> list[Path]:
    with contextlib.suppress(OSError, KeyError, RuntimeError, ValueError):
        home = Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup")
        settings = tomllib.loads((home / "settings.toml").read_text(encoding="utf-8"))
        matches = sorted((home / "toolchains").glob(f"{settings['default_toolchain']}*"))
        return [each.resolve() for each in matches[:1]]
    return []
