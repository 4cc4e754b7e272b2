"""A library: notes, skills and guards that are attached to episodes, frozen by hash."""

import hashlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from typing import Literal, Self

from pydantic import BaseModel

from explore_cluster.base.errors import InputError

Part = Literal["prompt", "notes", "skills", "guards"]
SUFFIXES: dict[Part, str] = {"prompt": ".md", "notes": ".md", "skills": ".py", "guards": ".py"}
MAX_LIBRARY_MIB = 1


class Library(BaseModel):
    """A part is one file, like `skills.py`, or a folder of them, like `skills/`."""

    files: dict[str, str] = {}
    """Each file's text, by its relative path."""

    @classmethod
    def read(cls, folder: Path, parts: Collection[Part] = tuple(SUFFIXES)) -> Self:
        patterns = [f"{part}{glob}{SUFFIXES[part]}" for part in parts for glob in ("", "/**/*")]
        paths = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
        return cls.of({path.relative_to(folder).as_posix(): path for path in paths})

    @classmethod
    def of(cls, tree: Mapping[str, Path]) -> Self:
        """Read a library from a map of relative names to files. Files of no part are left out."""
        tree = {name: tree[name] for name in sorted(tree) if part_of(name)}
        if sum(path.stat().st_size for path in tree.values()) > MAX_LIBRARY_MIB * 2**20:
            raise InputError(f"the library is over the limit of {MAX_LIBRARY_MIB} MiB; trim it")
        return cls(files={name: _text(name, path) for name, path in tree.items()})

    @property
    def sha256(self) -> str:
        return hashlib.sha256(json.dumps(self.files, sort_keys=True).encode()).hexdigest()

    def part(self, part: Part) -> dict[str, str]:
        return {name: self.files[name] for name in sorted(self.files) if part_of(name) == part}


def part_of(name: str) -> Part | None:
    path = PurePosixPath(name)
    if any(step.startswith(".") for step in path.parts):
        return None
    for part, suffix in SUFFIXES.items():
        if path.suffix == suffix and path.parts[0] in (part, part + suffix):
            return part
    return None


def _text(name: str, path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{name}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}; check the file") from None
