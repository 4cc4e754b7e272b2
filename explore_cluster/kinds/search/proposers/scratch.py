"""Reading a command's edit from its working folder, without its scratch files."""

from collections.abc import Sequence
from pathlib import Path

from explore_cluster.kinds.search.bounds import matches
from explore_cluster.kinds.search.scoring.evaluator_files import is_not_source
from explore_cluster.kinds.search.trees import Tree

SCRATCH_REMEDY = "if the command leaves scratch files, list them in proposer.ignore"
_USUAL_SCRATCH = (
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage"),
    *(".*.swp", "*~"),
)


def read_edit(folder: Path, parent: Tree, ignore: Sequence[str]) -> Tree:
    """The tree that the command left in `folder`. Ignored files stay as the parent has them."""

    def is_scratch(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        if name in parent.files:
            return _matches_any(name, ignore)
        return _matches_any(name, (*ignore, *_USUAL_SCRATCH)) or is_not_source(path)

    def skip(path: Path) -> bool:
        holds_source = path.is_dir() and path.relative_to(folder) in folders
        return not holds_source and is_scratch(path)

    folders = {above for name in parent.files for above in Path(name).parents}
    edit = Tree.read(folder, skip)
    kept = {name: content for name, content in parent.files.items() if _matches_any(name, ignore)}
    return Tree({**edit.files, **kept}, edit.executable | parent.executable.intersection(kept))


def _matches_any(path: str, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches the path: at any depth, unless the pattern starts with a slash."""
    parts = path.split("/")
    tails = [f"/{path}", *("/".join(parts[depth:]) for depth in range(len(parts)))]
    return any(matches(tail, pattern) for pattern in patterns for tail in tails)
