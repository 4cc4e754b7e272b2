"""The sandbox, and the persistent Python kernel that runs in it.

As in a notebook, a kernel runs pieces of code, called cells, and keeps its variables between them.
The *owner* is the process that started the kernel, usually a runner. The *program* is the untrusted
code in it.

`cell` and the modules in `inside` run in the sandbox. The others run in the owner.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from explore_workers.kernel.adapter import Programs
    from explore_workers.kernel.errors import CallRefused, KernelDied, SandboxError
    from explore_workers.kernel.host import Kernel
    from explore_workers.kernel.messages import Attachment, Reply
    from explore_workers.kernel.spec import Limits

__all__ = [
    "Attachment",
    "CallRefused",
    "Kernel",
    "KernelDied",
    "Limits",
    "Programs",
    "Reply",
    "SandboxError",
]

_SUBMODULES = ("errors", "spec", "messages", "host", "adapter")


def __getattr__(name: str) -> object:
    # Imported lazily: every sandbox imports this package, and the owner's modules would slow its
    # start.
    for submodule in _SUBMODULES if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{submodule}"), name, None):
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
