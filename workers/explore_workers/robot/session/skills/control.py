"""Handlers, guards, controllers, and the end of the episode."""

import math
import re
from collections.abc import Callable
from typing import Any, NoReturn, cast

from explore_cluster.base.errors import describe
from explore_workers.robot.errors import RobotFault
from explore_workers.robot.session import events
from explore_workers.robot.session.core import Guard, Motion, Predicate, Session
from explore_workers.robot.session.events import Ending, Trace
from explore_workers.robot.session.reactive import taking_one
from explore_workers.robot.session.registry import skill
from explore_workers.robot.session.signals import Signals

_ACTIONS = ("stop", "hold", "open_gripper")
_MAX_GUARDS = 64


@skill("analytic")
def on(session: Session, kind: str, handler: Callable[..., Any] | None) -> None:
    """Call handler(event) at each event of this kind, in this and later programs. An event has
    .kind, .source, .detail and .tick. Unless the handler returns False, the program goes on, and
    the motion returns a trace that is not ok. None removes the handler."""
    if handler is None:
        session.handlers.pop(kind.upper(), None)
    else:
        session.handlers[kind.upper()] = taking_one(handler, "the handler")


@skill("reactive")
def when(
    session: Session, predicate: Predicate, action: str = "stop", *, name: str | None = None
) -> str:
    """Add a guard that fires at any tick when predicate(state) is true. "stop" and "open_gripper"
    end the motion with GUARD_TRIGGERED, "hold" pauses it, and a name in capitals ends it with that
    event. It replaces a guard of the same name, and returns its name."""
    holds = taking_one(predicate, "the predicate")

    def fires(state: Signals) -> str | None:
        return "its predicate is true" if holds(state) else None

    return _add(session, name or _name_of(session, predicate), fires, action)


@skill("reactive")
def watch(
    session: Session,
    signal: str | Predicate,
    low: float | None = None,
    high: float | None = None,
    action: str | None = None,
    *,
    name: str | None = None,
) -> str:
    """Add a guard that fires when a signal leaves its range. The signal is a dotted path or a
    function of the state. The action is as for when; for "ee.2" it is by default the event
    EE_2_OUT_OF_RANGE."""
    if isinstance(signal, str):
        label, read = signal, cast(Predicate, lambda state: state[signal])
    else:
        label, read = name or _name_of(session, signal), taking_one(signal, "the signal")
    least, most = (
        -math.inf if low is None else float(low),
        math.inf if high is None else float(high),
    )
    if not least <= most:
        raise ValueError(f"the range from {low} to {high} is empty")

    def fires(state: Signals) -> str | None:
        value = float(read(state))
        if not math.isfinite(value):
            raise ValueError(f"{label} is {value}")
        inside = least <= value <= most
        return None if inside else f"{label} is {value:.4g}, outside {least:g} to {most:g}"

    default = re.sub(r"[^A-Z0-9]+", "_", label.upper())[:80] + "_OUT_OF_RANGE"
    return _add(session, name or label, fires, action or default)


@skill("reactive")
def clear_guards(session: Session, *names: str) -> None:
    """Remove these guards, or all. Until then a guard stays, even after it has fired."""
    for name in names or list(session.guards):
        session.guards.pop(name, None)


@skill("reactive")
def run_controller(
    session: Session,
    controller: Callable[..., Any],
    timeout: float = 5,
    *,
    until: Predicate | None = None,
    region: Any = None,
) -> Trace:
    """Call controller(state) at each tick, and send what it returns: a whole command, or a dict
    with any of "position", "orientation", "joints", "gripper" and "arm". None completes it."""
    motion = _controlled(session, taking_one(controller, "the controller"))
    return session.execute(motion, timeout, until, region)


@skill("primitive")
def finish(session: Session, message: object = "") -> NoReturn:
    """End the episode now."""
    session.end("finished", str(message) or None)


def _controlled(session: Session, controller: Predicate) -> Motion:
    def decide() -> Any:
        return controller(session.signals())

    while (action := session.limiter.run("controller", decide)) is not None:
        try:
            command = session.body.read_action(action)
        except RobotFault:
            raise
        except Exception as error:
            detail = f"it returned no action: {describe(error)}"
            raise Ending(events.REACTIVE_FAULT, detail, "controller") from None
        yield command


def _add(session: Session, name: str, fires: Callable[[Signals], str | None], action: str) -> str:
    if action in _ACTIONS:
        guard = Guard(fires, cast(Any, action))
    elif not re.fullmatch(rf"[A-Z0-9_]{{1,{events.MAX_NAME}}}", str(action)):
        raise ValueError(f"the action is {', '.join(_ACTIONS)} or an event's name in capitals")
    elif action in (*events.NOMINAL, events.EPISODE_ENDED):
        raise ValueError(f"a guard cannot raise {action}; choose another name")
    else:
        guard = Guard(fires, "stop", action)
    name = str(name)[: events.MAX_NAME]
    if name not in session.guards and len(session.guards) >= _MAX_GUARDS:
        raise ValueError(f"there are {_MAX_GUARDS} guards already; clear some")
    session.guards.pop(name, None)
    session.guards[name] = guard
    return name


def _name_of(session: Session, function: object) -> str:
    """A function's own name. Lambdas have none, and must not replace each other."""
    name = getattr(function, "__name__", "")
    if name.isidentifier():
        return name
    free = (f"guard_{number}" for number in range(1, _MAX_GUARDS + 2))
    return next(name for name in free if name not in session.guards)
