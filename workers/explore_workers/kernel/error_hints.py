"""Hints added to an error that the sandbox caused: which rule it met, and what to do.

The operating system gives a program only an error number. Its text is the same in every language,
so this also explains a compiler's output that an evaluator has put in an exception.
"""

import re

from explore_cluster.fleet.protocol.sandboxing import Mode
from explore_workers.kernel.inside.linux import MAX_OPEN_FILES
from explore_workers.kernel.spec import Limits

_WRITABLE = "write in the working folder, or where `tempfile` or $TMPDIR says"
_NO_NETWORK = (
    "The sandbox has no network, not even loopback. To let the program call a model, name one as "
    "`gateway`."
)
_ONLY_THE_GATEWAY = (
    "The sandbox has no network, and reaches only its gateway, at $OPENAI_BASE_URL and "
    "$ANTHROPIC_BASE_URL."
)
_EXPLANATIONS = {
    r"MemoryError|Cannot allocate memory": (
        "The sandbox limits memory to {memory_mib} MiB; `memory_mib` raises that."
    ),
    r"can't start new thread": (
        "Each thread's stack counts towards the sandbox's {memory_mib} MiB of memory; "
        "`memory_mib` raises that."
    ),
    r"File too large|File size limit exceeded|SIGXFSZ|No space left on device": (
        "The sandbox limits a file's size, and all files and shared memory together, to "
        "{disk_mib} MiB; `disk_mib` raises that."
    ),
    r"Too many open files": f"The sandbox allows a process {MAX_OPEN_FILES} open files.",
    r"Network is unreachable|ENETUNREACH|name resolution|Name or service not known|EAI_AGAIN"
    r"|APIConnectionError|(OPENAI|ANTHROPIC)_(API_KEY|BASE_URL)|resolve authentication method": (
        "{network}"
    ),
    r"Read-only file system": f"That path is read-only in the sandbox; {_WRITABLE}.",
    r"Permission denied: '/|: Permission denied": (
        "The sandbox can read only its own files, the run's [data] and the system's programs and "
        f"libraries, and all else is read-only or closed (under Landlock, /tmp too); "
        f"{_WRITABLE}."
    ),
    r"No such file or directory: '/(?!sandbox/|tmp/|dev/shm/)": (
        "The sandbox sees only its own files, the run's [data] and the system's programs and "
        "libraries. It follows no link out of those."
    ),
    r"in _execute_child\n.*\nFileNotFoundError": (
        "The sandbox finds programs in /usr/bin and /usr/local/bin, and the node's Node, Java, Go "
        "and Rust."
    ),
    r"AF_UNIX path too long": (
        "The sandbox's working folder has a long path; put the socket where `tempfile` says."
    ),
}


def explained(error: str, limits: Limits, mode: Mode, *, gateway: bool = False) -> str:
    """The error's text, followed by each hint whose pattern it matches."""
    found = [text for sign, text in _EXPLANATIONS.items() if re.search(sign, error)]
    if mode == "none" or not found:
        return error
    network = _ONLY_THE_GATEWAY if gateway else _NO_NETWORK
    lines = [text.format(network=network, **limits.model_dump()) for text in found]
    return "\n".join([error.rstrip("\n"), *lines, ""])
