"""The hashes of a proposer's own files. No score depends on them, so a resume may change them."""

import contextlib
import hashlib
from pathlib import Path

from pydantic import BaseModel

from explore_cluster.fleet.protocol.code import gather
from explore_cluster.kinds.search.experiment import SearchExperiment
from explore_cluster.kinds.search.index import SEARCH
from explore_cluster.runs.storage.directory import RunDirectory, read_stored, write_stored

_FILE = f"{SEARCH}/proposer.json"


class _Hashes(BaseModel):
    files: dict[str, str]


def record(directory: RunDirectory, experiment: SearchExperiment, folder: Path) -> None:
    write_stored(directory / _FILE, _Hashes(files=_hashes(experiment, folder)))


def changes(directory: RunDirectory, experiment: SearchExperiment, folder: Path) -> list[str]:
    """The files that differ from when the search last ran. Older runs did not record any."""
    if not (directory / _FILE).exists():
        return []
    before, now = read_stored(_Hashes, directory / _FILE).files, _hashes(experiment, folder)
    return sorted(name for name in before if before[name] != now.get(name))


def _hashes(experiment: SearchExperiment, folder: Path) -> dict[str, str]:
    options, kind = experiment.proposer, experiment.proposer_kind
    if options and kind == "python":
        code = gather(folder, {"proposer": str(options.plugin)}, (), ()).code
        return code.installed | {path: facts.sha256 for path, facts in code.files.items()}
    hashes = {}
    # Hash only the program and its script. Later arguments may name files that it writes.
    for word in (options.command or [])[:2] if options and kind in ("command", "agent") else ():
        with contextlib.suppress(OSError):  # A prompt may be too long for a file's name.
            if (folder / word).is_file():
                with (folder / word).open("rb") as file:
                    hashes[word] = hashlib.file_digest(file, "sha256").hexdigest()
    return hashes
