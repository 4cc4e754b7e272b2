"""A virtual environment for a run's requirements, built with uv and kept in a cache.

It holds only those packages and what they need. The rest, this product included, it takes from the
environment of the process that built it.
"""

import contextlib
import hashlib
import json
import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import VERSION as PYDANTIC_VERSION

from explore_cluster.base.cache import Cache, CacheEntry
from explore_cluster.base.child import Child
from explore_cluster.base.errors import ExploreClusterError
from explore_cluster.fleet.protocol.settings import child_environment

_BUILD_SECONDS = 3600
_LONGEST_EXPLANATION = 1500
# Runners import pydantic, so the environment may not hide ours with a version that they cannot use.
_CONSTRAINTS = f"pydantic>=2.11,<{int(PYDANTIC_VERSION.partition('.')[0]) + 1}"


class BuildFailed(ExploreClusterError):
    """The message has the resolver's own words."""


def find_environment(cache: Cache, requirements: Sequence[str]) -> CacheEntry | None:
    return cache.find(_entry_name(requirements))


def build_environment(cache: Cache, requirements: Sequence[str]) -> CacheEntry:
    """The environment, which is built unless the cache has it."""
    return cache.get(_entry_name(requirements), None, lambda at: _build(cache, at, requirements))


def site_packages(environment: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))


def python_of(environment: Path | None) -> str:
    return str(environment / "bin/python") if environment else sys.executable


def activated(environment: Path | None, variables: dict[str, str]) -> dict[str, str]:
    """The variables of a process that runs in the environment, if there is one."""
    if environment is None:
        return variables
    first = {"PATH": environment / "bin", "PYTHONPATH": site_packages(environment)}
    return variables | {
        name: os.pathsep.join(filter(None, [str(path), variables.get(name)]))
        for name, path in first.items()
    }


def _entry_name(requirements: Sequence[str]) -> str:
    wanted = [*map(Requirement, requirements)]
    for each in wanted:
        each.name = canonicalize_name(each.name)
    identity = [sorted({*map(str, wanted)}), sys.version, sys.prefix, os.uname().machine]
    return f"environment-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]}"


def _build(cache: Cache, folder: Path, requirements: Sequence[str]) -> None:
    shutil.rmtree(folder)  # A build that was cut short cannot be trusted.
    folder.mkdir()
    (folder / "requirements.txt").write_text("\n".join(requirements), encoding="utf-8")
    (folder / "constraints.txt").write_text(_CONSTRAINTS, encoding="utf-8")
    # uv's downloads are an entry too, so that they count against the limit.
    with contextlib.closing(cache.pin("downloads")) as downloads:
        _uv(folder, downloads, "venv", "--allow-existing", "--python", sys.executable, ".")
        files = ("--requirements", "requirements.txt", "--constraints", "constraints.txt")
        python = ("--python", python_of(folder))
        _uv(folder, downloads, "pip", "install", "--compile-bytecode", *python, *files)
        with contextlib.suppress(ExploreClusterError):  # They can go once the build is over.
            cache.measure(downloads)
    outer = [*site.getsitepackages(), *([site.USER_SITE] if site.ENABLE_USER_SITE else [])]
    lines = (f"import site; site.addsitedir({path!a})\n" for path in outer)
    (site_packages(folder) / "outer-environment.pth").write_text("".join(lines), encoding="ascii")


def _uv(folder: Path, downloads: CacheEntry, *words: str) -> None:
    from uv import find_uv_bin

    log = folder / "build.log"
    with log.open("wb") as output:
        child = Child(
            [find_uv_bin(), "--quiet", "--color", "never", *words],
            environment={"UV_CACHE_DIR": str(downloads.path)} | child_environment(),
            output=output,
            folder=folder,
        )
    ending = child.close(patience=_BUILD_SECONDS)
    if not child.succeeded:
        said = " ".join(log.read_text("utf-8", "replace").split())
        shutil.rmtree(folder)
        if len(said) > _LONGEST_EXPLANATION:
            said = f"{said[: _LONGEST_EXPLANATION // 2]} … {said[-_LONGEST_EXPLANATION // 2 :]}"
        raise BuildFailed(f"uv could not install the requirements: {said or f'it {ending}'}")
