"""What a run needs on a node besides its code: its data, its packages and its servers."""

import contextlib
import functools
import os
import shlex
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from explore_cluster.base.cache import CacheEntry
from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.inputs import read_toml, validate
from explore_cluster.fleet.node.download import Download, path_in
from explore_cluster.fleet.node.server_process import ServerSpec
from explore_cluster.fleet.protocol.code import unmet_requirements
from explore_cluster.fleet.protocol.data import NodeData, SentData
from explore_cluster.fleet.protocol.environments import build_environment, find_environment
from explore_cluster.fleet.protocol.messages import LocalNode
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.resources import Needs, Offer, in_thousandths
from explore_cluster.fleet.protocol.servers import ServersFile
from explore_cluster.fleet.protocol.settings import NodeSettings
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store

_SERVER_FILES = "the servers' files"  # No data set can have this name.


class Refusal(ExploreClusterError):
    """Why this node does not run a program."""


class _Withdrawn(Exception):
    """The run has gone while its data was being fetched."""


@dataclass(frozen=True)
class NodeTerms:
    """What a node has, and what its owner allows."""

    settings: NodeSettings
    offer: Offer
    local: LocalNode | None
    servers: Mapping[str, ServerSpec]
    """Those that the owner has declared."""

    @classmethod
    def of(cls, settings: NodeSettings, local: LocalNode | None = None) -> Self:
        if settings.install and not settings.accept_code:
            raise InputError(
                "--install runs the code of any package that a run names; add --accept-code"
            )
        offer = local.offer if local else settings.offer(settings.slots)
        return cls(settings, offer, local, _declared_servers(settings.servers))


def _declared_servers(file: Path | None) -> dict[str, ServerSpec]:
    if file is None:
        return {}
    file = file.expanduser().absolute()
    declared = validate(ServersFile, read_toml(file), str(file)).servers
    for name in (name for name, options in declared.items() if options.command is None):
        raise InputError(f"{file}: servers.{name}.command: this is required; add it")
    return {name: ServerSpec(name, options, file.parent) for name, options in declared.items()}


class Provisions:
    """It takes at once what the node has already. `start` gets the rest, in a thread of its own."""

    def __init__(self, program: Program, terms: NodeTerms) -> None:
        """Raises `Refusal` if the owner does not allow what the run needs."""
        settings, self._terms = terms.settings, terms
        self._program, self._cache = program, settings.cache(settings.work_dir)
        self._entries: list[CacheEntry] = []
        self._steps: list[Callable[[Store], None]] = []
        self._thread: threading.Thread | None = None
        self._closed = False
        self._paths: dict[str, Path] = {}
        self.environment: Path | None = None
        self.error: Exception | None = None
        self.activity = "it will fetch and install what the run needs once it has work for it"
        try:
            self._look_for_environment(settings)
            for name, data in program.data.items():
                if isinstance(data, NodeData):
                    self._paths[name] = _allowed_path(name, data, settings)
                else:
                    self._look_for_data(name, data)
            self._from_run = [name for name in program.servers if self._takes_command(name)]
            if self._from_run and program.server_files:
                self._look_for_data(_SERVER_FILES, program.server_files)
        except BaseException:
            self.close()
            raise

    @property
    def pending(self) -> bool:
        return bool(self._steps) and self.error is None

    @property
    def at_work(self) -> bool:
        return self.pending and self._thread is not None

    @property
    def data(self) -> dict[str, Path]:
        return {name: self._paths[name] for name in self._program.data}

    def servers(self, folder: Path) -> dict[str, ServerSpec]:
        """Call it once nothing is `pending`. `folder` is that of the run's code."""
        folder = self._paths.get(_SERVER_FILES, folder)
        return {
            name: ServerSpec(name, options, folder, self.environment, self.data)
            if name in self._from_run
            else self._terms.servers[name]
            for name, options in self._program.servers.items()
        }

    def start(self, address: Address, on_end: Callable[[], None]) -> None:
        def work() -> None:
            try:
                with contextlib.suppress(_Withdrawn), Store(address) as store:
                    while self._steps and not self._closed:
                        self._steps[0](store)
                        del self._steps[0]
            except Exception as error:
                self.error = error
            if self._closed:
                self.close()
            on_end()

        if self._thread is None:
            self._thread = threading.Thread(target=work, daemon=True)
            self._thread.start()

    def close(self) -> None:
        """Stop fetching, and let the cache evict what the run has used."""
        self._closed = True
        for entry in self._entries:
            entry.close()

    def _keep(self, entry: CacheEntry) -> Path:
        self._entries.append(entry)
        return entry.path

    def _takes_command(self, name: str) -> bool:
        """Whether the run's own command starts this server, and not the owner's."""
        terms, options = self._terms, self._program.servers[name]
        is_own_run = terms.local and terms.local.program == self._program.digest()
        from_run = bool(options.command and (terms.settings.accept_code or is_own_run))
        if not (from_run or name in terms.servers):
            other_way = ", or --accept-code" if options.command else ""
            raise Refusal(f"it has no servers.{name}; for that it needs --servers FILE{other_way}")
        gpus = (options if from_run else terms.servers[name].options).gpus
        if terms.offer.shortfall(Needs(milli_gpus=in_thousandths(gpus))):
            raise Refusal(f"it has too few GPUs for servers.{name}, which needs {gpus:g}")
        return from_run

    def _look_for_environment(self, settings: NodeSettings) -> None:
        requirements = self._program.code.requirements
        if not (unmet := unmet_requirements(requirements)):
            return
        if not (settings.install and settings.accept_code):
            raise Refusal(f"it lacks the requirement {unmet}, or start it with --install")
        if entry := find_environment(self._cache, requirements):
            self.environment = self._keep(entry)
        else:
            self._steps.append(self._build)

    def _build(self, _: Store) -> None:
        self.activity = "it is building the run's environment"
        self.environment = self._keep(
            build_environment(self._cache, self._program.code.requirements)
        )

    def _look_for_data(self, name: str, data: SentData) -> None:
        if self._terms.local and data.sha256 in self._terms.local.data:
            self._paths[name] = self._terms.local.data[data.sha256]
        elif entry := self._cache.find(f"data-{data.sha256}"):
            self._paths[name] = path_in(self._keep(entry), data)
        else:
            self._cache.check_fits(data.size)
            self._steps.append(functools.partial(self._fetch, name, data))

    def _fetch(self, name: str, data: SentData, store: Store) -> None:
        what = name if name == _SERVER_FILES else f"data.{name}"

        def report(share: float) -> None:
            if self._closed:
                raise _Withdrawn
            # In steps of a tenth, as a waiting run logs each new reason.
            self.activity = f"it is fetching {what} ({int(share * 10) * 10}%)"

        report(0)
        download = Download(store, self._program.run, data, report)
        entry = self._cache.get(f"data-{data.sha256}", data.size, download.fill)
        self._paths[name] = path_in(self._keep(entry), data)


def _allowed_path(name: str, data: NodeData, settings: NodeSettings) -> Path:
    path = Path(os.path.realpath(data.path))
    if not any(path.is_relative_to(folder.expanduser().resolve()) for folder in settings.data):
        raise Refusal(
            f"it does not allow data.{name}; for that it needs --data {shlex.quote(str(path))}"
        )
    if not os.access(path, os.R_OK):
        raise Refusal(f"it lacks data.{name}: it cannot read {data.path}")
    return path
