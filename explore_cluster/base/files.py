"""Durable writes, and paths that stay inside their folder."""

import hashlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from explore_cluster.base.errors import DamagedRunError

_UNFINISHED = f".{'[0-9a-f]' * 12}.tmp"


def write_atomically(
    path: Path, content: bytes | Iterable[bytes], *, immutable: bool = False, durable: bool = True
) -> None:
    """Write a file so that a crash leaves all of it or none.

    An immutable file never replaces an existing one: that raises `FileExistsError`. A file that
    is rewritten often and that no resume needs may skip the wait for the disk: it is not `durable`.
    """
    make_folder(path.parent)
    temporary = path.with_name(f".{secrets.token_hex(6)}.tmp")
    try:
        with temporary.open("xb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if immutable:
            os.link(temporary, path)
        else:
            temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    if durable:
        _sync_folder(path.parent)


def append_durably(path: Path, lines: Iterable[bytes]) -> None:
    """Returns once they are on disk. A crash may leave a part of them."""
    is_new = not path.exists()
    with path.open("ab") as file:
        file.writelines(lines)
        file.flush()
        os.fsync(file.fileno())
    if is_new:
        _sync_folder(path.parent)


def write_in_place(path: Path, parts: Iterable[tuple[int, bytes]]) -> None:
    """Write each part at its offset, into a file that may be new. Returns once they are on disk."""
    if not path.exists():
        write_atomically(path, b"")
    with path.open("r+b") as file:
        for offset, content in parts:
            file.seek(offset)
            file.write(content)
        file.flush()
        os.fsync(file.fileno())


def move_durably(source: Path, target: Path) -> None:
    make_folder(target.parent)
    source.replace(target)
    _sync_folder(target.parent)


def drop_tail(path: Path, length: int) -> None:
    """Cut off what a crash left of an append."""
    if path.exists() and path.stat().st_size > length:
        os.truncate(path, length)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_under(
    path: Path, wanted: Callable[[Path], bool], above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """The file `path`, or the files in that folder whose own and parents' paths are `wanted`.

    It follows links, except those that lead nowhere or back to a folder `above` them.
    """
    if path.is_file():
        yield path
    elif path.is_dir():
        real = path.resolve()
        if not any(folder.is_relative_to(real) for folder in above):
            for child in filter(wanted, sorted(path.iterdir())):
                yield from files_under(child, wanted, above | {real})


def is_unfinished_write(path: Path) -> bool:
    return path.match(_UNFINISHED)


def remove_unfinished_writes(folder: Path) -> None:
    """Remove what a killed writer left in a folder. Call it only while nobody writes there."""
    for leftover in folder.glob(_UNFINISHED):
        leftover.unlink()


def make_folder(folder: Path) -> None:
    """Create a folder and its parents, durably."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync_folder(folder.parent)


def inside(root: Path, relative: str) -> Path:
    """The path `root / relative`, refused if it or a symbolic link on the way leaves `root`."""
    path = root / relative
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)):
        raise DamagedRunError(f"{path} leads outside {root}; replace the link with its target")
    return path


def as_file_name(text: str) -> str:
    """Any text as one harmless path component. Different texts give different names."""
    return "".join(
        char if char.isalnum() or char in "-_" else "%" + char.encode().hex() for char in text
    )


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
