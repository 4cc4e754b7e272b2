"""Declaring skills, and calling them."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

import numpy as np

from explore_cluster.base.errors import describe
from explore_workers.robot.errors import RobotFault
from explore_workers.robot.session.core import Session, SkillCall
from explore_workers.robot.session.events import MAX_NAME, SKILL_ERROR, Ending
from explore_workers.robot.session.rungs import Layer

SERVICES = (
    *("scene", "locator", "vision", "pointer"),
    *("verifier", "policies", "segmenter", "world_model"),
)
_LONGEST_PARAMETERS = 300

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Skill:
    function: Callable[..., Any]
    layer: Layer
    embodiment: frozenset[str]
    services: frozenset[str]
    instant: bool
    """It only reads or computes, so guards and controllers may call it."""

    @property
    def name(self) -> str:
        return self.function.__name__[:MAX_NAME]

    def lacks(self, session: Session) -> list[str]:
        """The services and robot features that the skill needs and this session does not have."""
        missing = self.services.difference(session.setup.services)
        return sorted(missing | (self.embodiment - _embodiment_of(session)))


class Registry:
    def __init__(self) -> None:
        self.skills: dict[str, Skill] = {}

    def skill(
        self,
        layer: Layer = "analytic",
        *,
        embodiment: Iterable[str] = (),
        services: Iterable[str] = (),
        instant: bool = False,
    ) -> Callable[[Function], Function]:
        """A decorator. The function's signature and docstring are what the model is told."""
        needs = _names(services)
        for names, known in (([layer], get_args(Layer)), (needs, SERVICES)):
            for name in set(names).difference(known):
                raise ValueError(f"@skill(…): {name!r:.60} is not one of {', '.join(known)}")

        def declare(function: Function) -> Function:
            declared = Skill(function, layer, _names(embodiment), needs, instant)
            self.skills[declared.name] = declared
            return function

        return declare


BUILT_IN = Registry()
skill = BUILT_IN.skill
"""Declares a built-in skill, whose first parameter is the session."""


def bind(declared: Skill, session: Session, *, built_in: bool) -> Callable[..., Any]:
    """The skill as a program calls it. An exception in it becomes a SKILL_ERROR."""
    function = functools.partial(declared.function, session) if built_in else declared.function
    signature = inspect.signature(function)

    def call(*given: Any, **named: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError("call skills from the program's main thread")
        if session.limiter.active:
            if not declared.instant:
                raise RuntimeError(f"a guard or controller cannot call {declared.name}")
            return function(*given, **named)
        session.refuse_if_ended()
        try:
            signature.bind(*given, **named)
        except TypeError as error:
            raise TypeError(f"{heading(call)}: {error}") from None
        session.calls.append(
            SkillCall(declared.name, _shown(given, named), session.body.state.step)
        )
        try:
            session.body.refresh()
            return function(*given, **named)
        except RobotFault as fault:
            session.end("error", str(fault))
        except Exception as error:
            return session.conclude(Ending(SKILL_ERROR, describe(error)))
        finally:
            session.calls.pop()

    call.__name__, call.__doc__ = declared.name, inspect.getdoc(declared.function)
    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def heading(bound: Callable[..., Any]) -> str:
    """A skill's name and parameters, without annotations."""
    parameters = inspect.signature(bound).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    return f"{bound.__name__}{bare}"


def _names(given: Iterable[str]) -> frozenset[str]:
    return frozenset([given] if isinstance(given, str) else given)


def _embodiment_of(session: Session) -> set[str]:
    profile = session.body.profile
    traits = {
        profile.name: True,
        "kinematics": session.body.episode.has_kinematics,
        "gripper": any(arm.has_gripper for arm in profile.arms),
        "camera": bool(profile.cameras),
        "two_arms": len(profile.arms) > 1,
    }
    return {trait for trait, has in traits.items() if has}


def _shown(given: tuple[Any, ...], named: dict[str, Any]) -> str:
    parts = [*map(_brief, given), *(f"{name}={_brief(value)}" for name, value in named.items())]
    return ", ".join(part for part in parts if part != "arm=None")[:_LONGEST_PARAMETERS]


def _brief(value: Any) -> str:
    """A short text for an argument. It has no memory address, so that traces are repeatable."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_brief, value[:10]))}{', …' * (len(value) > 10)}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, str | int | dict | None):
        return repr(value)
    return str(getattr(value, "__name__", type(value).__name__))
