"""How a kernel can fail, and whose fault each failure is."""

from typing import Literal

from explore_cluster.base.errors import ExploreClusterError

Cause = Literal[
    "timeout", "memory", "disk", "output", "processes", "exit", "protocol", "gateway", "outside"
]


class SandboxError(ExploreClusterError):
    """No sandbox could be started here. That is never a program's fault."""

    retryable_infra_error = True


class KernelDied(ExploreClusterError):
    """The kernel is gone, with its variables. `stdout` is what it printed last."""

    seconds = 0.0
    """How long the cell had run."""

    def __init__(self, message: str, cause: Cause = "exit", stdout: str = "") -> None:
        super().__init__(message)
        self.cause, self.stdout = cause, stdout

    @property
    def retryable_infra_error(self) -> bool:
        """Whether something other than the program ended it."""
        return self.cause == "outside"


class CallRefused(Exception):
    """Raised by a function that the kernel called, to hand the program an error it may catch."""
