"""Which runs a node will work for. It decides from names and hashes, and imports nothing."""

import contextlib
import logging
import os
import shlex
import shutil
import threading
import time
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError

from explore_cluster.base.errors import ExploreClusterError, InputError, describe
from explore_cluster.base.files import sha256_of
from explore_cluster.base.locks import take_lock
from explore_cluster.base.threads import repeating_thread
from explore_cluster.fleet.node.provisions import NodeTerms, Provisions, Refusal
from explore_cluster.fleet.node.server_process import ServerSpec
from explore_cluster.fleet.protocol import sandboxing
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.code import gather, installed_digest, software_of
from explore_cluster.fleet.protocol.environments import site_packages
from explore_cluster.fleet.protocol.program import Code, Installation, Program
from explore_cluster.fleet.protocol.workspace import EXIT_SECONDS, Workspace
from explore_cluster.fleet.store import blobs
from explore_cluster.fleet.store.connection import Store, Unreachable
from explore_cluster.fleet.store.survey import ANY_QUEUE

# A refusal is looked at again this often, in case the owner has installed what was missing.
_RECONSIDER_SECONDS = 5.0
# After a build or a download has failed, the next try waits longer.
_RETRY_PREPARING_SECONDS = 30.0
# A program is kept this long after its run has gone, in case Redis has only forgotten it.
_LINGER_SECONDS = 1.0

log = logging.getLogger(__name__)


class Admission:
    """Accepts or refuses each run, in a thread of its own so that no download delays a beat."""

    def __init__(
        self, terms: NodeTerms, workspace: Workspace, store: Store, news: threading.Event
    ) -> None:
        self._terms, self._settings = terms, terms.settings
        self._workspace, self._store, self._news = workspace, store, news
        self._folder = Path.cwd()
        self._wanted: Mapping[str, str] = {}
        self._last_wanted: dict[str, tuple[str, float]] = {}
        self._reconsider: dict[str, float] = {}
        self._exit_by: dict[str, float] = {}
        self._wake = threading.Event()
        self.servers: dict[tuple[str, str], ServerSpec] = {}
        """Those of accepted programs, by program and name. Replaced whole, never changed."""
        self._provisions: dict[str, Provisions] = {}
        self._worth_preparing: Collection[str] = ()
        self._unfetched: set[str] = set()
        """Programs that it would accept, but whose code stays in Redis until work waits."""
        self.verdicts: dict[str, str | None] = {}
        """For each program, why it is refused, or None. Replaced whole, never changed."""
        shutil.rmtree(workspace.programs, ignore_errors=True)
        repeating_thread("Checking runs' code", self._wake.wait, self._check_all).start()

    @property
    def preparing(self) -> dict[str, str]:
        """For each program whose code, data or environment is still missing, how that stands."""
        accepted = {program for program, why in self.verdicts.items() if why is None}
        return {n: p.activity for n, p in list(self._provisions.items()) if n not in accepted}

    @property
    def at_work(self) -> bool:
        return any(each.at_work for each in list(self._provisions.values()))

    def want(self, programs: Mapping[str, str], worth_preparing: Collection[str] = ()) -> None:
        """Name the program of each run that has a coordinator, and those that have work for us."""
        self._worth_preparing = worth_preparing
        self._wanted = {run: program for run, program in programs.items() if program.isalnum()}
        self._wake.set()

    def close(self) -> None:
        """Remove every program. It waits while idle runners, if any are left, exit."""
        self._wanted = {}
        while self._last_wanted:
            for program, (run, _) in list(self._last_wanted.items()):
                self._uninstall(run, program)
            time.sleep(0.01)

    def _check_all(self) -> None:
        self._wake.clear()
        for run, program in self._wanted.items():
            self._last_wanted[program] = run, time.monotonic()
            self._exit_by.pop(program, None)
            self._consider(run, program)
        self._drop_unwanted()

    def _consider(self, run: str, program: str) -> None:
        accepted = self._workspace.installation(program).exists()
        if not accepted and time.monotonic() < self._reconsider.get(program, 0):
            return
        if (provisions := self._provisions.get(program)) and provisions.pending:
            if program in self._worth_preparing:
                provisions.start(self._store.address, self._wake.set)
            return
        if program in self._unfetched and program not in self._worth_preparing:
            return
        self._unfetched.discard(program)
        verdict = None
        if not accepted:
            try:
                if not self._install(run, program):
                    self._news.set()
                    return
            except (Unreachable, blobs.BlobLost):
                return
            except Exception as error:  # It refuses this run, and goes on to the others.
                expected = isinstance(error, OSError | ExploreClusterError)
                verdict = str(error) if expected else f"checking its code raised {describe(error)}"
                failed = provisions and provisions.error
                pause = _RETRY_PREPARING_SECONDS if failed else _RECONSIDER_SECONDS
                self._reconsider[program] = time.monotonic() + pause
                self._release(program)
        if self.verdicts.get(program, "") != verdict:
            event = "refused a run" if verdict else "accepted a run"
            log.info(event, extra={"run": run} | ({"reason": verdict} if verdict else {}))
            self.verdicts = self.verdicts | {program: verdict}
            self._news.set()

    def _drop_unwanted(self) -> None:
        wanted = set(self._wanted.values())
        self.verdicts = {name: why for name, why in self.verdicts.items() if name in wanted}
        for program, (run, when) in list(self._last_wanted.items()):
            if program not in wanted and time.monotonic() - when > _LINGER_SECONDS:
                self._uninstall(run, program)

    def _uninstall(self, run: str, program: str) -> None:
        """Withdraw the program, which retires its runners. Call it again until they have exited."""
        self._workspace.installation(program).unlink(missing_ok=True)
        exit_by = self._exit_by.setdefault(program, time.monotonic() + EXIT_SECONDS)
        with contextlib.suppress(FileNotFoundError):
            if lock := take_lock(self._workspace.in_use(program)):
                lock.close()
            elif time.monotonic() < exit_by:
                return
        for table in (self._last_wanted, self._reconsider, self._exit_by):
            table.pop(program, None)
        self._release(program)
        if run not in self._wanted and (self._workspace.programs / program).exists():
            _remove_empty_folders(self._workspace.run_folder(run))
        shutil.rmtree(self._workspace.programs / program, ignore_errors=True)

    def _release(self, program: str) -> None:
        self._unfetched.discard(program)
        self.servers = {key: spec for key, spec in self.servers.items() if key[0] != program}
        if provisions := self._provisions.pop(program, None):
            provisions.close()

    def _install(self, run: str, name: str) -> bool:
        """Returns False if its data or environment must come first, or its code can wait."""
        try:
            program = Program.model_validate_json(blobs.fetch_piece(self._store, run, "program"))
        except ValidationError:
            raise Refusal("it cannot read the run's description") from None
        if program.digest() != name or program.run != run:
            raise blobs.BlobLost("the run's program has just changed")
        if program.handler not in built_ins().handlers:
            raise Refusal(f"it has no built-in handler {program.handler}")
        code, files = program.code, self._workspace.files(name)
        if built_ins().needs_sandbox(program.handler, code.plugins.values()):
            _check_sandbox()
        try:
            origins, sources = self._own_copy(code)
            folder = self._folder
        except Refusal:
            if not self._settings.accept_code:
                raise
            origins, folder = {path: str(files / path) for path in code.modules}, files
            sources = {
                path: blobs.fetch(self._store, run, facts.sha256, facts.size)
                for path, facts in code.files.items()
            }
        self._check_models(program)
        if name not in self._provisions:
            self._provisions[name] = Provisions(program, self._terms)
        provisions = self._provisions[name]
        if provisions.pending:
            return False
        if provisions.error:
            raise provisions.error
        packages = site_packages(provisions.environment) if provisions.environment else None
        _check_installed(code, packages)
        if folder == files and not (name in self._worth_preparing or self._expects_work(program)):
            self._unfetched.add(name)
            return False
        self._workspace.root.mkdir(exist_ok=True)  # but not a deleted run directory that held it
        files.mkdir(parents=True, exist_ok=True)
        for path, pieces in sources.items():
            (files / path).parent.mkdir(parents=True, exist_ok=True)
            with (files / path).open("wb") as file:
                file.writelines(pieces)
            (files / path).chmod(0o700 if code.files[path].executable else 0o600)
        installation = Installation(
            program=program,
            folder=str(folder),
            origins=origins,
            sent=folder == files,
            environment=provisions.environment,
            data=provisions.data,
            software=software_of(code, ((files / path).read_bytes() for path in origins), packages),
        )
        self.servers = self.servers | {
            (name, s): spec for s, spec in provisions.servers(folder).items()
        }
        (files.parent / "new").write_text(installation.model_dump_json(), encoding="utf-8")
        (files.parent / "new").replace(self._workspace.installation(name))
        return True

    def _expects_work(self, program: Program) -> bool:
        """Whether it serves the queue that such a program's units usually ask for."""
        home = built_ins().home_queue(program.handler, program.code.plugins.values())
        return not {home, ANY_QUEUE}.isdisjoint(self._settings.queues)

    def _check_models(self, program: Program) -> None:
        """An owner who names endpoints allows no others. With none, only sent code gets a key."""
        allowed = self._settings.endpoints
        confined = allowed or self._settings.endpoints_required
        for name, model in program.models.items():
            if (endpoint := model.endpoint) is None:
                continue
            guarded = confined or (endpoint.api_key_env and not self._settings.accept_code)
            if guarded and not endpoint.is_among(allowed):
                option = f"--endpoint {shlex.quote(str(endpoint))}"
                raise Refusal(f"it does not allow models.{name}, for which it needs {option}")
            if problem := endpoint.key_problem():
                raise Refusal(f"it lacks the key for models.{name}: {problem}")

    def _own_copy(self, code: Code) -> tuple[dict[str, str], dict[str, Iterable[bytes]]]:
        """The origins and sources of the code in the node's folder, if that is the run's code."""
        built_in, queues = built_ins().plugins, self._settings.queues
        allowed = {*self._settings.allow, *(n for n in built_in if built_in[n].queue in queues)}
        if strangers := sorted(set(code.plugins.values()) - allowed):
            raise Refusal(f"it does not allow {', '.join(strangers)}")
        try:
            own = gather(self._folder, code.plugins, [], [])
        except InputError as error:
            raise Refusal(f"it lacks the code: {error}") from None
        stale = own.code.differences(code.model_copy(update={"included": {}}))
        stale += [p for p, f in code.included.items() if _sha256(self._folder / p) != f.sha256]
        if stale:
            names = ", ".join(stale[:5])
            raise Refusal(f"its code in {self._folder} differs from the run's: {names}")
        return own.origins, {path: [own.contents[path]] for path in own.origins}


def _check_sandbox() -> None:
    try:
        sandboxing.working_mode()
    except ExploreClusterError as error:
        raise Refusal(str(error)) from None


def _check_installed(code: Code, first: Path | None) -> None:
    for package, digest in code.installed.items():
        if installed_digest(package, first) != digest:
            raise Refusal(f"it lacks the run's version of the installed package {package}")


def _sha256(path: Path) -> str | None:
    return sha256_of(path) if path.is_file() else None


def _remove_empty_folders(root: Path) -> None:
    for folder, _, _ in os.walk(root, topdown=False):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
