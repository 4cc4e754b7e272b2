"""A seal is a stored file's SHA-256, kept in the epoch that committed it, so a change shows."""

from pathlib import Path

from explore_cluster.base.files import sha256_of
from explore_cluster.runs.storage.directory import damaged, reading


def seal_of(path: Path) -> str:
    with reading(path):
        return sha256_of(path)


def check_seal(path: Path, seal: str) -> None:
    if seal_of(path) != seal:
        raise damaged(path, "was changed, and is not the file that was written")
