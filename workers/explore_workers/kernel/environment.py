"""A sandbox's environment: the paths that it may read, its Python, and its variables.

It may read libraries, packages and the run's data, but never a folder above them.

A checkout or a virtual environment may hold `.env` files and runs. So each sandbox has a small
virtual environment of its own, whose links and `.pth` file lead to just what it may import.
"""

import functools
import os
import shutil
import site
import sys
import sysconfig
from pathlib import Path

from explore_cluster.fleet.protocol.data import variable_of
from explore_workers.kernel import gpus, toolchains
from explore_workers.kernel.inside.loopback import HOST, PORT
from explore_workers.kernel.spec import SandboxSpec

_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"),
    *("/usr/bin", "/usr/include", "/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/local/lib"),
    *("/usr/share", "/usr/local/bin", "/usr/local/include", "/usr/local/share"),
    *("/etc/fonts", "/etc/mime.types", "/etc/os-release", "/etc/ssl/openssl.cnf"),
    "/sys/devices/system/cpu",
    # HTTP clients load these even for plain HTTP, and fail if they exist and cannot be read.
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem", "/etc/pki/tls/cert.pem"),
)
_JAVA_SETTINGS = ("java*/**/*.cfg", "java*/**/java.security", "java*/**/*.policy")
# A `multiprocessing` pool of the default size must fit the process limit, beside the kernel, a
# manager and multiprocessing's helpers.
_PROCESSES_BESIDE_A_POOL = 4
_THREAD_POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA", "RAYON")
_GATEWAY = {
    "OPENAI_BASE_URL": f"http://{HOST}:{PORT}/v1",
    "ANTHROPIC_BASE_URL": f"http://{HOST}:{PORT}",
    **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "stand-in-for-the-gateway"),
}


def libraries(spec: SandboxSpec) -> list[Path]:
    return [*_python_and_system(), *(each.resolve() for each in spec.packages)]


def readable(spec: SandboxSpec) -> list[Path]:
    """The fewest paths that cover all that the sandbox may read."""
    given = [*(path for _, path in spec.data), *spec.readable, *gpus.access_to(spec.gpus).readable]
    covering: list[Path] = []
    for path in sorted({*libraries(spec), *given}):
        if not any(path.is_relative_to(wider) for wider in covering):
            covering.append(path)
    return covering


def make_python(folder: Path, spec: SandboxSpec) -> None:
    """Make the sandbox's virtual environment."""
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    packages.mkdir(parents=True)
    (folder / "bin").mkdir()
    for name in ("python", "python3"):
        (folder / "bin" / name).symlink_to(_interpreter())
    for name, program in toolchains.programs().items():
        (folder / "bin" / name).symlink_to(program)
    (folder / "pyvenv.cfg").write_text(
        f"home = {_interpreter().parent}\ninclude-system-site-packages = false\n", encoding="utf-8"
    )
    (packages / "outer.pth").write_text("\n".join(map(str, _site_packages())), encoding="utf-8")
    cores = max(1, spec.limits.processes - _PROCESSES_BESIDE_A_POOL)
    if cores < (os.cpu_count() or 1):
        fewer = f"import os; os.cpu_count = os.process_cpu_count = lambda: {cores}"
        (packages / "cores.pth").write_text(fewer, encoding="utf-8")
    for package in spec.packages:
        if package.parent.resolve() not in _site_packages():
            (packages / package.name).symlink_to(package.resolve())


def variables(home: Path, spec: SandboxSpec) -> dict[str, str]:
    """All the variables of a sandbox whose own folder is `home`."""
    return {
        **{f"{pool}_NUM_THREADS": "1" for pool in _THREAD_POOLS},
        **{variable_of(name): str(path) for name, path in spec.data},
        **gpus.access_to(spec.gpus).variables,
        **(_GATEWAY if spec.gateway else {}),
        "PATH": f"{home}/python/bin:{_system_path()}",
        "HOME": f"{home}/work",
        "TMPDIR": f"{home}/work",
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "ASAN_OPTIONS": "detect_leaks=0",  # The leak detector needs ptrace.
        "GIT_CONFIG_NOSYSTEM": "1",
        "MALLOC_ARENA_MAX": "2",  # Each arena keeps memory that was freed.
        "MPLBACKEND": "agg",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
    }


def has_program(name: str) -> bool:
    """Whether a sandbox on this machine finds a program of this name on its PATH."""
    own = ("python", "python3", *toolchains.programs())
    return name in own or shutil.which(name, path=_system_path()) is not None


def _system_path() -> str:
    return ":".join(f"{each}/bin" for each in (*toolchains.folders(), "/usr/local", "/usr", ""))


@functools.cache
def _interpreter() -> Path:
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


@functools.cache
def _site_packages() -> tuple[Path, ...]:
    names = ("site-packages", "dist-packages")
    folders = [Path(entry) for entry in sys.path if Path(entry).name in names]
    folders += map(Path, site.getsitepackages())
    return tuple(dict.fromkeys(folder.resolve() for folder in folders if folder.is_dir()))


@functools.cache
def _python_and_system() -> list[Path]:
    prefixes = {sys.base_prefix, sys.base_exec_prefix}
    standard = [Path(prefix, name) for prefix in prefixes for name in ("lib", sys.platlibdir)]
    wanted = [*map(Path, _SYSTEM), _interpreter(), *_site_packages()]
    wanted += [*toolchains.folders(), *toolchains.programs().values()]
    wanted += [path for pattern in _JAVA_SETTINGS for path in Path("/etc").glob(pattern)]
    wanted += [library.resolve() for library in standard]
    return [path for path in wanted if os.access(path, os.R_OK)]
