"""The shipped examples, which `demo` runs and `init` copies, and the commands' way to find them."""

import shutil
from pathlib import Path

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import suggest
from explore_cluster.runs.kind import Kind
from explore_cluster.runs.registry import KINDS


def find_example(name: str) -> tuple[Kind, Path]:
    """An example's kind, and its experiment file."""
    shipped = {
        path.parent.name: (kind, path)
        for kind in reversed(KINDS.values())  # Of a folder's several files, the first kind's wins.
        for path in Path(__file__).parent.glob(f"*/{kind.example_file}")
    }
    if name not in shipped:
        raise InputError(f'there is no example "{name}"; {suggest(name, sorted(shipped))}')
    return shipped[name]


def copy_example(name: str, folder: Path) -> Path:
    """Copy an example's files, unless one of them is there already. Returns its experiment file."""
    _, file = find_example(name)
    found = (path for path in file.parent.rglob("*") if path.is_file())
    files = sorted(path.relative_to(file.parent) for path in found if path.suffix != ".pyc")
    if taken := [str(path) for path in files if (folder / path).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}; choose another folder")
    try:
        for path in files:
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.parent / path, folder / path)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; choose another") from None
    return folder / file.name
