"""The bubblewrap command line, and the error for a machine where no sandbox mode works."""

from collections.abc import Iterable
from pathlib import Path

from explore_cluster.fleet.local.installing import find_bubblewrap, sandbox_remedy
from explore_cluster.fleet.protocol.sandboxing import MODE_VARIABLE, Mode
from explore_workers.kernel.errors import SandboxError
from explore_workers.kernel.spec import Limits

HOME_IN_BUBBLEWRAP = Path("/sandbox")


def refusal(problems: dict[Mode, str]) -> SandboxError:
    found = "; ".join(f"{mode}: {problem}" for mode, problem in problems.items())
    return SandboxError(
        f"no sandbox works here ({found}); {sandbox_remedy()}, or set {MODE_VARIABLE}=none to run "
        "programs with all of your own rights"
    )


def bubblewrap_command(
    home: Path, readable: Iterable[Path], devices: Iterable[str], limits: Limits
) -> list[str]:
    """The arguments to put before a command, to run it in Linux namespaces of its own."""
    program = find_bubblewrap()
    if program is None:
        raise SandboxError("bwrap is not installed")
    inside, size = HOME_IN_BUBBLEWRAP, str(limits.disk_mib * 2**20)
    # --die-with-parent fires when the parent *thread* exits. That is safe here, because the keeper
    # has only one thread.
    words = [program, "--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"]
    words += ["--as-pid-1", "--cap-drop", "ALL", "--hostname", "sandbox"]
    words += ["--proc", "/proc", "--dev", "/dev", "--ro-bind", str(home), str(inside)]
    for folder in writable_in_bubblewrap():
        words += ["--size", size, "--tmpfs", folder]
    for path in map(str, readable):
        words += ["--ro-bind", path, path]
    for path in devices:
        words += ["--dev-bind", path, path]
    for folder in ("/proc", "/dev", "/"):
        words += ["--remount-ro", folder]
    return [*words, "--chdir", f"{inside}/work", "--"]


def writable_in_bubblewrap() -> list[str]:
    return [f"{HOME_IN_BUBBLEWRAP}/work", "/tmp", "/dev/shm"]
