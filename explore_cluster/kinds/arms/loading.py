"""Importing an adapter or a planner, with a message for each of the usual mistakes."""

import contextlib
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from explore_cluster.base.errors import InputError, describe
from explore_cluster.base.inputs import suggest
from explore_cluster.base.plugins import MISSING_PACKAGE, load_plugin

_OUR_MODULES = (
    "explore_cluster.kinds.arms",
    "explore_cluster.fleet",
    "explore_cluster.base.methods",
    "importlib",
)


def find_plugin(name: str) -> Any:
    module, _, attribute = name.partition(":")
    try:
        return load_plugin(name)
    except (Exception, SystemExit) as error:
        if module.endswith(".py") and getattr(error, "name", None) == module:
            raise InputError(f'leave out ".py": write "{module[:-3]}:{attribute}"') from None
        owner = getattr(error, "obj", None)
        if getattr(owner, "__name__", None) == module and getattr(error, "name", "") == attribute:
            classes = [n for n, each in vars(owner).items() if inspect.isclass(each)]
            raise InputError(
                f"{module} has no {attribute}; {suggest(attribute, classes)}"
            ) from None
        lacking = isinstance(error, ModuleNotFoundError)
        raise InputError(
            f"importing it raised {describe(error)}{place_of(error)}; "
            + (MISSING_PACKAGE if lacking else "mend that")
        ) from None


def unknown_option(factory: Callable[..., object], names: Iterable[str]) -> tuple[str, str] | None:
    """The first of these keywords that the factory does not take, and what to say of it."""
    with contextlib.suppress(TypeError, ValueError):  # It has no signature.
        taken = inspect.signature(factory).parameters
        if all(each.kind is not each.VAR_KEYWORD for each in taken.values()):
            for name in (name for name in names if name not in taken):
                return name, f"unknown option; {suggest(name, taken)}"
    return None


def place_of(error: BaseException) -> str:
    """Where in the user's code an error was raised."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or last.tb_frame.f_globals.get("__name__", "").startswith(_OUR_MODULES):
        return ""
    return f" ({last.tb_frame.f_code.co_filename}, line {last.tb_lineno})"
