"""An experiment's `[data]` on the coordinator's machine: finding it, and hashing it once."""

import contextlib
import hashlib
import itertools
import json
import logging
import os
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from explore_cluster.base.errors import InputError
from explore_cluster.base.files import files_under, sha256_of, write_atomically
from explore_cluster.fleet.client.data_server import DataSource, SourceFile
from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.data import (
    MAX_DATA_FILES,
    MAX_LISTING_BYTES,
    DataSet,
    ListedFile,
    NodeData,
    SentData,
)
from explore_cluster.fleet.protocol.settings import MachineSettings, read_settings
from explore_cluster.runs.launch import Definition
from explore_cluster.runs.storage.directory import RunDirectory

# A file's times move in ticks, so a second write within one would not show. The hash of a file
# that is younger than this is not remembered.
_SETTLED_NS = 100_000_000
_BYTES_WORTH_A_NOTICE = 2**30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunData:
    sets: dict[str, DataSet] = field(default_factory=dict)
    sources: list[DataSource] = field(default_factory=list)
    """Those that the run sends."""
    server_files: SentData | None = None
    """The files that the servers' commands name. They travel as one more data set."""
    servers: dict[str, str] = field(default_factory=dict)
    """For each server, a hash of its command and those files. A change is one of the run's code."""

    @property
    def identities(self) -> dict[str, str]:
        """For each name, its hash or its path on the nodes. A resume needs the same."""
        return {n: d.sha256 if isinstance(d, SentData) else d.path for n, d in self.sets.items()}

    @property
    def paths_by_hash(self) -> dict[str, Path]:
        return {source.data.sha256: source.path for source in self.sources}


def read_data(definition: Definition) -> RunData:
    found = _read_servers(definition)
    for name, options in definition.experiment.data.items():
        if options.on_node:
            found.sets[name] = NodeData(path=options.path)
            continue
        try:
            root = options.located(definition.folder)
            found.sources.append(_read_source(f"data.{name}", root, files_under(root, _is_data)))
        except OSError as error:
            raise InputError(
                f"data.{name}: {error.filename}: {error.strerror}; correct the path, or if only "
                "the nodes have it, write { path = ..., on_node = true }"
            ) from None
        found.sets[name] = found.sources[-1].data
    return found


def _read_servers(definition: Definition) -> RunData:
    """A command brings the files that it names, the modules that those import, and `include`."""
    folder, experiment = definition.folder, definition.experiment
    commands = {name: each.command for name, each in experiment.servers.items() if each.command}
    words = {word.rpartition("=")[2] for command in commands.values() for word in command}
    inside = [
        Path(w) for w in sorted(words) if Path(w).parts and not {"..", "/"} & {*Path(w).parts}
    ]
    named = [folder / path for path in inside if os.path.exists(folder / path)]  # noqa: PTH110
    modules = {w.removesuffix(".py").partition(".")[0] for w in words}
    beside = (
        m
        for m in modules
        if m.isidentifier()
        and any(map(os.path.isfile, (folder / f"{m}.py", folder / m / "__init__.py")))
    )
    plugins = {name: f"{name}:main" for name in beside if name not in sys.stdlib_module_names}
    sources = []
    if named or plugins:
        bundle = gather(folder, plugins, experiment.code.include, ())
        files = {folder / name for name in bundle.contents}
        files.update(file for path in named for file in files_under(path, _is_data))
        sources.append(_read_source("servers", folder, sorted(files)))
    sent = sources[0].data if sources else None
    digests = {
        name: hashlib.sha256(json.dumps([command, sent and sent.sha256]).encode()).hexdigest()
        for name, command in commands.items()
    }
    return RunData(sources=sources, server_files=sent, servers=digests)


def _read_source(name: str, root: Path, found: Iterable[Path]) -> DataSource:
    root.stat()
    paths = list(itertools.islice(map(str, found), MAX_DATA_FILES + 1))
    too_many = InputError(
        f"{name}: {root} passes the limit of {MAX_DATA_FILES:,} files; pack them into "
        "archives, or put them on the nodes and use on_node"
    )
    if len(paths) > MAX_DATA_FILES:
        raise too_many
    if not paths:
        raise InputError(f"{name}: {root} is no file, nor a folder with one; correct the path")
    hashes, is_folder = _KnownHashes(name, root), root.is_dir()
    lines, files = [], []
    for path in paths:
        facts = os.stat(path)  # noqa: PTH116
        relative = os.path.relpath(path, root if is_folder else root.parent)
        executable = bool(facts.st_mode & 0o100)
        lines.append(ListedFile(relative, facts.st_size, hashes.of(path, facts), executable).line())
        files.append(SourceFile(path, facts.st_size, facts.st_mtime_ns))
    hashes.save()
    if len(listing := b"".join(lines)) > MAX_LISTING_BYTES:
        raise too_many
    data = SentData(
        sha256=hashlib.sha256(listing).hexdigest(),
        listing_bytes=len(listing),
        size=len(listing) + sum(file.size for file in files),
        is_folder=is_folder,
    )
    return DataSource(root, data, listing, files)


def _is_data(path: Path) -> bool:
    """What a run itself writes must not count as a change of its data."""
    return path.name != "__pycache__" and not (path.is_dir() and RunDirectory(path).looks_like_run)


class _KnownHashes:
    """A data set's hashes from the last launch, by each file's inode, size and times."""

    def __init__(self, name: str, root: Path) -> None:
        cache = read_settings(MachineSettings).cache().root
        self._file = cache / "hashes" / hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
        self._name, self._hashed_bytes = name, 0
        self._before: dict[str, str] = {}
        self._now: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError):
            self._before = json.loads(self._file.read_bytes())

    def of(self, path: str, facts: os.stat_result) -> str:
        key = f"{facts.st_ino} {facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
        settled = time.time_ns() - facts.st_ctime_ns > _SETTLED_NS
        if key not in self._before:
            if self._hashed_bytes < _BYTES_WORTH_A_NOTICE <= self._hashed_bytes + facts.st_size:
                log.info("Hashing %s. Later launches do that only for what changed.", self._name)
            self._hashed_bytes += facts.st_size
        digest = self._before.get(key) or sha256_of(Path(path))
        if settled:
            self._now[key] = digest
        return digest

    def save(self) -> None:
        if self._now != self._before:
            with contextlib.suppress(OSError):  # The next launch then hashes them again.
                write_atomically(self._file, json.dumps(self._now).encode(), durable=False)
