"""A source tree: a sorted set of relative paths with exact bytes, some of them executable."""

import difflib
import hashlib
import json
import os
import stat
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

from explore_cluster.base.files import write_atomically
from explore_cluster.base.text import printable

MAX_FILES = 1024
MAX_MIB = 8
IGNORED = frozenset({"__pycache__", ".git", ".DS_Store", ".ipynb_checkpoints"})
"""What tools leave in a folder. It is no part of a tree."""

_LONGEST_NAME, _LONGEST_PATH = 255, 1000
_MOST_DIFFED_LINES = 20_000


class BadTree(ValueError):
    """The files are no tree, or not one that is allowed here."""


class Tree:
    """An immutable set of files. Like git, it keeps of each mode only the executable bit."""

    max_files, max_mib = MAX_FILES, MAX_MIB

    def __init__(self, files: Mapping[str, bytes], executable: Iterable[str] = ()) -> None:
        self.size = sum(map(len, files.values()))
        self._check_limits(len(files), self.size)
        if not files:
            raise BadTree("the tree has no files")
        _check_paths(files)
        self.files: Mapping[str, bytes] = dict(sorted(files.items()))
        self.executable = frozenset(executable).intersection(files)

    @classmethod
    def read(cls, path: Path, skip: Callable[[Path], bool] = lambda _: False) -> Self:
        """A folder, without the files and subfolders to `skip`, or one file.

        Raises `OSError` too.
        """
        if not path.is_dir():
            return cls.of_files([(path.name, path.resolve(strict=True))])
        found = _files_under(path, skip)
        return cls.of_files((file.relative_to(path).as_posix(), file) for file in found)

    @classmethod
    def of_files(cls, sources: Iterable[tuple[str, Path]]) -> Self:
        """From each file's path in the tree and on disk. Nothing past the limits is read."""
        files, executable, size = dict[str, bytes](), [], 0
        for name, file in sources:
            facts = file.lstat()
            if not stat.S_ISREG(facts.st_mode):
                raise BadTree(f"{name} is a link or a special file; a tree holds plain files only")
            size += facts.st_size
            cls._check_limits(len(files) + 1, size)
            files[name] = file.read_bytes()
            if facts.st_mode & stat.S_IXUSR:
                executable.append(name)
        return cls(files, executable)

    @classmethod
    def _check_limits(cls, files: int, size: int) -> None:
        if files > cls.max_files or size > cls.max_mib * 2**20:
            limit = f"{cls.max_files:,} files or {cls.max_mib} MiB"
            raise BadTree(f"the tree passes the limit of {limit}")

    def write(self, folder: Path, *, durable: bool = True) -> None:
        for path, content in self.files.items():
            write_atomically(folder / path, content, durable=durable)
            if path in self.executable:
                mode = (folder / path).stat().st_mode
                (folder / path).chmod(mode | (mode & 0o444) >> 2)  # Whoever may read it.

    @cached_property
    def hashes(self) -> dict[str, str]:
        return {path: hashlib.sha256(content).hexdigest() for path, content in self.files.items()}

    @property
    def sha256(self) -> str:
        return digest_of_files(self.hashes, self.executable)

    def without_modes(self) -> Self:
        return type(self)(self.files)

    def text(self, path: str) -> str | None:
        """None if the file is absent, or is not UTF-8 text."""
        try:
            return None if b"\0" in self.files[path] else self.files[path].decode()
        except (KeyError, UnicodeDecodeError):
            return None

    def changed(self, changes: Mapping[str, bytes | None]) -> "Tree":
        """A tree with these files in place of ours. None removes one. Modes stay."""
        merged = {**self.files, **changes}
        kept = {path: content for path, content in merged.items() if content is not None}
        return Tree(kept, self.executable)

    def differences(self, other: "Tree") -> list[str]:
        paths = {*self.files, *other.files}
        edited = {path for path in paths if self.files.get(path) != other.files.get(path)}
        return sorted(edited | (self.executable ^ other.executable))

    def diff(self, other: "Tree") -> Iterator[str]:
        """The lines of a unified diff from this tree to the other."""
        for path in self.differences(other):
            texts = [tree.text(path) if path in tree.files else "" for tree in (self, other)]
            before, after = ((text or "").splitlines() for text in texts)
            if None in texts or before == after or len(before + after) > _MOST_DIFFED_LINES:
                yield f"Files a/{path} and b/{path} differ"
            else:
                yield from difflib.unified_diff(
                    before, after, f"a/{path}", f"b/{path}", lineterm=""
                )


def digest_of_files(hashes: Mapping[str, str], executable: Collection[str]) -> str:
    """A tree's hash. Only executable files add a mode, so hashes stored without modes stay
    valid."""
    entries = [
        (path, digest, "executable") if path in executable else (path, digest)
        for path, digest in sorted(hashes.items())
    ]
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()


def _files_under(folder: Path, skip: Callable[[Path], bool]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for parent, subfolders, names in os.walk(folder, onerror=refuse):
        subfolders[:] = [s for s in subfolders if s not in IGNORED and not skip(Path(parent, s))]
        links = [name for name in subfolders if Path(parent, name).is_symlink()]
        files = (Path(parent, name) for name in links + names if name not in IGNORED)
        yield from (file for file in files if not skip(file))


def _check_paths(files: Mapping[str, bytes]) -> None:
    spellings: dict[str, str] = {}
    for path in files:
        _check_path(path)
        folders = [str(folder) for folder in PurePosixPath(path).parents]
        for name in (path, *folders):
            other = spellings.setdefault(unicodedata.normalize("NFC", name).casefold(), name)
            if other != name:
                raise BadTree(f"{other} and {name} differ only by case")
        if clash := files.keys() & folders:
            raise BadTree(f"{min(clash)} is both a file and a folder")


def _check_path(path: str) -> None:
    parts = path.split("/")
    if {"", ".", ".."} & {*parts} or "\\" in path:
        raise BadTree(f"{path!r:.200} is not a plain relative path")
    if printable(path) != path or any(unicodedata.category(char) == "Cs" for char in path):
        raise BadTree(f"{path!r:.200} has a control character, or is not UTF-8")
    if len(path.encode()) > _LONGEST_PATH or any(len(p.encode()) > _LONGEST_NAME for p in parts):
        raise BadTree(f"{path!r:.200} is too long a path")
    if ignored := IGNORED.intersection(parts):
        raise BadTree(f"a tree may not hold {min(ignored)}")
