"""The names that an episode's kernel starts with, and the part of the prompt that lists them."""

import linecache
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np

from explore_workers.kernel import cell
from explore_workers.kernel.inside.random_seeds import seed_everything
from explore_workers.robot.client import Robot
from explore_workers.robot.session import events
from explore_workers.robot.session.core import Session, Setup
from explore_workers.robot.session.registry import Registry, Skill, bind, heading
from explore_workers.robot.session.rungs import LAYERS
from explore_workers.robot.session.skills import BUILT_IN

_COMMON = {"np": np} | {kind: kind for kind in events.KINDS}


def namespace(
    rung: str,
    seed: int,
    listed: list[str] | None,
    skill_files: dict[str, str],
    guard_files: dict[str, str],
    **setup: Any,
) -> dict[str, Any]:
    """Build an episode's names: the built-in skills and the library's, as far as the rung allows.

    The reply's `state` gets `api` (the skills' text for the prompt), `skills` (their names) and
    `dropped` (why each other skill was left out).
    """
    session = Session(Robot(cell.sockets["robot"]), Setup(**setup))
    seed_everything(seed)
    cell.after_each.append(session.close_cell)
    usable = _bound(BUILT_IN, session)
    declared = BUILT_IN.skills.copy()
    # A library's code may use any skill that works here, whatever the model is given.
    shared = _COMMON | usable | {"__name__": "library"}
    for path, source in skill_files.items():
        library = Registry()
        _run(path, source, names := shared | {"skill": library.skill})
        added = _bound(library, session)
        for each in (usable, shared, names):
            each.update(added)
        declared |= library.skills
    for path, source in guard_files.items():
        _run(path, source, shared.copy())

    reasons = {name: _why_not(each, session, rung, listed) for name, each in declared.items()}
    given = {name: usable[name] for name, reason in reasons.items() if reason is None}
    dropped = {name: reason for name, reason in reasons.items() if reason}
    api = "\n".join(
        f"{heading(f)}\n{textwrap.indent(f.__doc__ or '', '  ')}" for f in given.values()
    )
    cell.set_state(api=api, skills=list(given), dropped=dropped, signals=session.signals().names)
    session.close_cell()
    return _COMMON | given


def _bound(registry: Registry, session: Session) -> dict[str, Callable[..., Any]]:
    return {
        name: bind(declared, session, built_in=registry is BUILT_IN)
        for name, declared in registry.skills.items()
        if not declared.lacks(session)
    }


def _run(path: str, source: str, names: dict[str, Any]) -> None:
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    exec(compile(source, path, "exec", dont_inherit=True), names)


def _why_not(declared: Skill, session: Session, rung: str, listed: list[str] | None) -> str | None:
    """Why the model is not given this skill, or None if it is."""
    if missing := declared.lacks(session):
        return f"it needs {' and '.join(missing)}"
    if declared.layer not in LAYERS[rung]:
        return f"{rung} has no {declared.layer} skills"
    return None if listed is None or declared.name in listed else "it is not listed"
