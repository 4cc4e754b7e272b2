"""What a run needs on a node besides its code: its data, and an environment for its packages."""

import contextlib
import functools
import os
import shlex
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

from explore_cluster.base.cache import CacheEntry
from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.fleet.node.download import Download, path_in
from explore_cluster.fleet.protocol.code import unmet_requirements
from explore_cluster.fleet.protocol.data import NodeData, SentData
from explore_cluster.fleet.protocol.environments import build_environment, find_environment
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.settings import NodeSettings
from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store


class Refusal(ExploreClusterError):
    """Why this node does not run a program."""


class _Withdrawn(Exception):
    """The run has gone while its data was being fetched."""


class Provisions:
    """It takes at once what the node has already. `start` gets the rest, in a thread of its own."""

    def __init__(
        self, program: Program, settings: NodeSettings, local_data: Mapping[str, Path]
    ) -> None:
        """Raises `Refusal` if the owner does not allow what the run needs."""
        self._program, self._cache = program, settings.cache(settings.work_dir)
        self._entries: list[CacheEntry] = []
        self._steps: list[Callable[[Store], None]] = []
        self._thread: threading.Thread | None = None
        self._closed = False
        self.data: dict[str, Path] = {}
        self.environment: Path | None = None
        self.error: Exception | None = None
        self.activity = "it will fetch and install what the run needs once it has work for it"
        try:
            self._look_for_environment(settings)
            for name, data in program.data.items():
                if isinstance(data, NodeData):
                    self.data[name] = _allowed_path(name, data, settings)
                elif data.sha256 in local_data:
                    self.data[name] = local_data[data.sha256]
                else:
                    self._look_for_data(name, data)
        except BaseException:
            self.close()
            raise

    @property
    def pending(self) -> bool:
        return bool(self._steps) and self.error is None

    @property
    def at_work(self) -> bool:
        return self.pending and self._thread is not None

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
        if entry := self._cache.find(f"data-{data.sha256}"):
            self.data[name] = path_in(self._keep(entry), data)
        else:
            self._cache.check_fits(data.size)
            self._steps.append(functools.partial(self._fetch, name, data))

    def _fetch(self, name: str, data: SentData, store: Store) -> None:
        def report(share: float) -> None:
            if self._closed:
                raise _Withdrawn
            # In steps of a tenth, as a waiting run logs each new reason.
            self.activity = f"it is fetching data.{name} ({int(share * 10) * 10}%)"

        report(0)
        download = Download(store, self._program.run, data, report)
        entry = self._cache.get(f"data-{data.sha256}", data.size, download.fill)
        self.data[name] = path_in(self._keep(entry), data)


def _allowed_path(name: str, data: NodeData, settings: NodeSettings) -> Path:
    path = Path(os.path.realpath(data.path))
    if not any(path.is_relative_to(folder.expanduser().resolve()) for folder in settings.data):
        raise Refusal(
            f"it does not allow data.{name}; for that it needs --data {shlex.quote(str(path))}"
        )
    if not os.access(path, os.R_OK):
        raise Refusal(f"it lacks data.{name}: it cannot read {data.path}")
    return path
