"""What the fleet knows of the sandbox: which programs need it, and whether this machine has one."""

import functools
import os
from typing import Literal, get_args

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import suggest
from explore_cluster.base.plugins import load_plugin

Mode = Literal["bubblewrap", "landlock", "none"]
MODE_VARIABLE = "EXPLORE_CLUSTER_SANDBOX"
GRANTED_GPUS_VARIABLE = "EXPLORE_CLUSTER_GRANTED_GPUS"
"""The GPUs that a runner was granted. Only these may be given to its sandboxes."""
SCRATCH_VARIABLE = "EXPLORE_CLUSTER_SCRATCH"
"""Where sandboxes keep their files, if not in the temporary folder. A runner sets it."""


def allowed_modes() -> tuple[Mode, ...]:
    """The modes to try, in order. `none` is among them only when it is asked for by name."""
    wanted = _wanted()
    if wanted == "auto":
        return "bubblewrap", "landlock"
    if named := tuple(mode for mode in get_args(Mode) if mode == wanted):
        return named
    hint = suggest(wanted, ("auto", *get_args(Mode)))
    raise InputError(f'{MODE_VARIABLE}: "{wanted:.40}" is no sandbox mode; {hint}')


def is_turned_off() -> bool:
    return _wanted() == "none"


@functools.cache
def working_mode() -> Mode:
    """Start a sandbox, and say of which kind it was. Raises an error that names the remedy."""
    with load_plugin("explore_workers.kernel:Kernel")(keep_spare=False) as kernel:
        mode: Mode = kernel.mode
    return mode


def _wanted() -> str:
    return os.environ.get(MODE_VARIABLE, "").strip().lower() or "auto"
