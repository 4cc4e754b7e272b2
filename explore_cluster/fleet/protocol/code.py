"""Finding the files of a run's code, without importing any of it."""

import ast
import hashlib
import os
import platform
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import invalidate_caches, metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from explore_cluster.base.errors import InputError
from explore_cluster.base.files import files_under
from explore_cluster.base.inputs import suggest
from explore_cluster.base.plugins import IMPORT_STATE
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.program import Code, FileFacts
from explore_cluster.fleet.protocol.units import Software

MAX_FILES = 10_000
MAX_MIB = 256
PICKLED_PREFIX = "main__"
"""It starts the name of a module that holds a plug-in from a script or a notebook."""
_OURS = ("explore_cluster", "explore_workers")


@dataclass
class Bundle:
    """A run's code as it was read at one moment."""

    code: Code
    folder: Path
    contents: dict[str, bytes] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    _size: int = 0

    def add(self, path: Path, root: Path, *, module: bool) -> None:
        name = path.relative_to(root).as_posix()
        try:
            if name not in self.contents:
                self._size += path.stat().st_size
                if self._size > MAX_MIB * 2**20 or len(self.contents) >= MAX_FILES:
                    raise InputError(
                        f"{path}: the run's files pass the limit of {MAX_FILES} files or "
                        f"{MAX_MIB} MiB; name large data in [data] instead"
                    )
                self.contents[name] = path.read_bytes()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; make it readable") from None
        content = self.contents[name]
        (self.code.modules if module else self.code.included)[name] = FileFacts(
            sha256=hashlib.sha256(content).hexdigest(),
            size=len(content),
            executable=bool(path.stat().st_mode & 0o100),
        )
        if module:
            self.origins[name] = str(path)


def gather(
    folder: Path, plugins: Mapping[str, str], include: Sequence[str], requirements: Sequence[str]
) -> Bundle:
    """Read the plug-ins' modules or packages, the neighbours that they import, and `include`."""
    code = Code(
        plugins=dict(plugins), modules={}, included={}, installed={}, requirements=[*requirements]
    )
    bundle = Bundle(code, folder)
    with IMPORT_STATE:
        invalidate_caches()
        for name in plugins.values():
            _add_plugin(bundle, name.partition(":")[0].partition(".")[0])
    for pattern in include:
        for path in _matches(folder, pattern):
            bundle.add(path, folder, module=False)
    return bundle


def hashes_of(code: Code) -> dict[str, str]:
    """Of each file, and of each installed package that is a plug-in."""
    return code.installed | {path: facts.sha256 for path, facts in code.files.items()}


def unmet_requirements(requirements: Sequence[str]) -> str | None:
    """What this environment lacks, and the command that would install it."""
    unmet, wanted_texts, where = [], [], ""
    for text in requirements:
        wanted = Requirement(text)
        if wanted.marker is None or wanted.marker.evaluate():
            try:
                version = metadata.version(wanted.name)
            except metadata.PackageNotFoundError:
                unmet.append(f"{text} (not installed)")
                if extra := built_ins().extras.get(text):
                    where = "in a copy of Explore Cluster, "
                wanted_texts.append(f".[{extra}]" if extra else text)
            else:
                if not wanted.specifier.contains(version, prereleases=True):
                    unmet.append(f"{text} (has {version})")
                    wanted_texts.append(text)
    command = f"pip install {shlex.join(dict.fromkeys(wanted_texts))}"
    return f"{', '.join(unmet)}; {where}run: {command}" if unmet else None


def installed_digest(package: str, first: Path | None = None) -> str | None:
    """The hash of an installed package's Python files, or None if it is absent.

    `first` is a folder of packages that hide this process's own.
    """
    spec = (first and _find_in(first, package)) or _find_installed(package)
    if spec is None:
        return None
    digest = hashlib.sha256()
    if package not in _OURS:  # The fleet's version check covers those.
        for path in _sources(spec):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


def software_of(code: Code, sources: Iterable[bytes], first: Path | None = None) -> Software:
    """This Python, and the packages that the code imports or requires. It imports none of them."""
    own = {path.partition("/")[0].removesuffix(".py") for path in code.modules}
    imported = {name for source in sources for name in _imported(source)} | code.installed.keys()
    imported -= {*own, *_OURS, *sys.stdlib_module_names}
    required = {canonicalize_name(Requirement(text).name) for text in code.requirements}
    versions: dict[str, str] = {}
    path = [str(first), *sys.path] if first else sys.path
    for package in metadata.distributions(path=path) if imported or required else ():
        if imported & _top_names(package) or (required and _name(package) in required):
            versions.setdefault(_name(package), package.version)
    return Software(python=platform.python_version(), packages=dict(sorted(versions.items())))


def _name(package: metadata.Distribution) -> str:
    return canonicalize_name(package.name or "")


def _top_names(package: metadata.Distribution) -> set[str]:
    listed = package.read_text("top_level.txt") or package.read_text("RECORD") or ""
    return set(re.findall(r"(?m)^\w+(?=[/.]|$)", listed))


def _add_plugin(bundle: Bundle, top: str) -> None:
    beside = None if top in _OURS else _find_in(bundle.folder, top)
    if beside and top in sys.stdlib_module_names:
        raise InputError(f"{_location(beside)}: Python has a module of this name; rename yours")
    spec = beside or _find_installed(top)
    if spec is None:
        near = suggest(top, sorted(path.stem for path in bundle.folder.glob("*.py")))
        hint = f"; {near}" if near.endswith("?") else ""
        raise InputError(
            f"there is no module {top} in {bundle.folder}, and none is installed; "
            f"put {top}.py there or correct the name{hint}"
        )
    installed = _is_installed(spec) or top in sys.stdlib_module_names
    if top in _OURS or (installed and not beside):
        bundle.code.installed[top] = installed_digest(top) or ""
        return
    pending, seen = [spec], {top, *_OURS, *sys.stdlib_module_names}
    while pending:
        root = _location(spec := pending.pop()).parent
        for path in _sources(spec):
            bundle.add(path, root, module=True)
            for name in _imported(bundle.contents[path.relative_to(root).as_posix()]) - seen:
                seen.add(name)
                if neighbour := _find_in(root, name):
                    pending.append(neighbour)
                elif spec.name.startswith(PICKLED_PREFIX):  # Its neighbours are its script's.
                    pending += filter(_is_users_own, filter(None, [_find_installed(name)]))


def _is_installed(spec: ModuleSpec) -> bool:
    return _location(spec).parent.name in ("site-packages", "dist-packages")


def _is_users_own(spec: ModuleSpec) -> bool:
    return not _is_installed(spec) and any(_sources(spec))


def _find_in(folder: Path, top: str) -> ModuleSpec | None:
    spec = PathFinder.find_spec(top, [str(folder)])
    if spec and spec.origin is None:
        # Any folder passes for a namespace package, and in Python a real package wins over one.
        spec.submodule_search_locations = [str(folder / top)]
        rival = _find_installed(top)
        if (rival and rival.origin) or not any(_sources(spec)):
            return None
    return spec


def _find_installed(top: str) -> ModuleSpec | None:
    # `importlib.util.find_spec` would answer from `sys.modules`, which may hold another run's.
    specs = (finder.find_spec(top, None) for finder in sys.meta_path)
    return next((spec for spec in specs if spec), None)


def _location(spec: ModuleSpec) -> Path:
    return Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).absolute()


def _sources(spec: ModuleSpec) -> Iterator[Path]:
    location = _location(spec)
    if location.suffix == ".py" and location.is_file():
        yield location
    for folder, subfolders, names in os.walk(location):
        subfolders[:] = sorted(name for name in subfolders if name.isidentifier())
        for name in sorted(names):
            if name.endswith(".py") and name[:-3].isidentifier():
                yield Path(folder, name)


def _imported(source: bytes) -> set[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return set()  # Importing it will say what is wrong, if it is ever imported.
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.add(node.module)
    return {name.partition(".")[0] for name in names}


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    where = f'code.include: "{pattern}"'
    if Path(pattern).is_absolute() or ".." in Path(pattern).parts or not Path(pattern).parts:
        raise InputError(f"{where} must name files inside {folder}; move them there")
    found = False
    try:
        for match in [folder / pattern] if (folder / pattern).exists() else folder.glob(pattern):
            for path in files_under(match, lambda child: child.name != "__pycache__"):
                if "__pycache__" not in path.parts:
                    found = True
                    yield path
    except (ValueError, OSError) as error:
        raise InputError(f"{where}: {error}") from None
    if not found:
        raise InputError(f"{where} matches no file in {folder}; correct or remove it")
