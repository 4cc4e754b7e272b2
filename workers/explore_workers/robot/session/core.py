"""`Session`, which runs motions tick by tick, with their guards, and handles their events.

An *execution* is one run of a motion. It has a time limit, and ends in exactly one event. An
unplanned event with no handler *escalates*: it ends the cell, and the model is told.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np

from explore_cluster.base.errors import describe
from explore_workers.kernel import cell
from explore_workers.kernel.inside.interpreter import trace_for_program
from explore_workers.robot.client import Robot
from explore_workers.robot.errors import EpisodeEnded, RobotFault, ShieldRejected
from explore_workers.robot.session import events
from explore_workers.robot.session.body import Body, vector
from explore_workers.robot.session.events import Ending, Event, Trace
from explore_workers.robot.session.reactive import Limiter, taking_one
from explore_workers.robot.session.signals import Signals
from explore_workers.robot.values import Scene, Vector

MAX_TRACES_A_CELL = 500
_OPENING_SECONDS = 0.3

Predicate = Callable[[Signals], Any]
Motion = Iterator[Vector]
"""A motion yields one command a tick. It returns when complete, or raises `Ending`."""


@dataclass(frozen=True)
class Guard:
    """A condition that is checked before every tick, and what to do when it is met."""

    fires: Callable[[Signals], str | None]
    """Returns the reason if the guard fires, and otherwise None."""
    action: Literal["stop", "hold", "open_gripper"]
    kind: str = events.GUARD_TRIGGERED


@dataclass(frozen=True)
class Setup:
    """What the runner tells a session."""

    services: list[str]
    policies: list[str]
    plugins: list[str]
    """The roles that the runner serves. The other services are the simulator's."""
    hand_speed: float
    sample_ticks: int
    """How often the runner wants to look at the robot during a motion. 0 is never."""


@dataclass(frozen=True)
class SkillCall:
    """A call of a skill that is in progress, as its trace will describe it."""

    skill: str
    parameters: str
    start_tick: int


class Session:
    """The state that an episode's skills share: the robot, guards, handlers and running skills."""

    def __init__(self, robot: Robot, setup: Setup) -> None:
        self.robot, self.setup, self.body = robot, setup, Body(robot)
        self.limiter = Limiter()
        self.guards: dict[str, Guard] = {}
        self.handlers: dict[str, Callable[[Event], Any]] = {}
        self.calls: list[SkillCall] = []
        """The skills that are running, outermost first."""
        self._handling: set[str] = set()
        self._ending: tuple[cell.Status, str | None] | None = None
        self._traces = 0

    def signals(self) -> Signals:
        scene = self.scene if "scene" in self.setup.services else None
        return Signals(self.body.state, self.body.rate_hz, scene)

    def scene(self) -> Scene:
        with self.limiter.uninterrupted():
            return self.robot.scene()

    def execute(
        self, motion: Motion, timeout: float, until: Predicate | None = None, region: Any = None
    ) -> Trace:
        """Run a motion to its event, which is then handled or escalates."""
        if not 0 < timeout < math.inf:
            raise ValueError(f"the time must be a number of seconds above 0, not {timeout!r:.60}")
        until = None if until is None else taking_one(until, "until")
        region = None if region is None else _corners(region)
        began = self.body.state.step
        try:
            self._follow(motion, timeout, until, region)
        except Ending as caught:
            ending = caught
        except RobotFault:
            raise
        except Exception as error:
            ending = Ending(events.SKILL_ERROR, describe(error))
        if self.body.state.step > began:
            if ending.kind not in (events.COMPLETED, events.SHIELD_REJECTED):
                self._brake()
            cell.call("look", {"frame": True})
        return self.conclude(ending)

    def conclude(self, ending: Ending) -> Trace:
        """Record the end of the innermost skill, and give its event to a handler."""
        call, tick = self.calls[-1], self.body.state.step
        event = Event(ending.kind, ending.source or call.skill, ending.detail, tick)
        within = self.calls[0].skill if len(self.calls) > 1 else None
        trace = Trace(call.skill, call.parameters, call.start_tick, tick, event, within)
        self._traces += 1
        if self._traces <= MAX_TRACES_A_CELL:
            cell.add_event(dataclasses.asdict(trace) | {"ok": trace.ok})
        handled = self._handle(event)
        if event.kind == events.EPISODE_ENDED:
            self.end("episode_ended")
        if not (handled or trace.ok):
            self.end("escalated", str(event))
        return trace

    def end(self, status: cell.Status, reason: str | None = None) -> NoReturn:
        self._ending = self._ending or (status, reason)
        cell.end(*self._ending)

    def refuse_if_ended(self) -> None:
        """A program that caught the end of its cell may not go on moving the robot."""
        if self._ending:
            cell.end(*self._ending)

    def close_cell(self) -> None:
        left_out = max(0, self._traces - MAX_TRACES_A_CELL)
        cell.set_state(guards=list(self.guards), executions_left_out=left_out)
        self._ending, self._traces = None, 0

    def _follow(
        self, motion: Motion, timeout: float, until: Predicate | None, region: Any
    ) -> NoReturn:
        for ticks in itertools.count():
            if self.body.state.ended:
                raise Ending(events.EPISODE_ENDED, "the episode has used its ticks", "robot")
            holding = self._try_guards()
            if until and self.limiter.run("until", lambda: bool(until(self.signals()))):
                raise Ending(events.PREDICATE_SATISFIED)
            if region is not None:
                self._check_region(*region)
            command = self.body.state.target if holding else next(motion, None)
            if command is None:
                raise Ending(events.COMPLETED)
            if ticks >= self.body.ticks(timeout):
                held = f", and the guard {holding} is holding it" if holding else ""
                raise Ending(events.TIMEOUT, f"it was not complete after {timeout:g} s{held}")
            self._tick(command)
        raise AssertionError

    def _try_guards(self) -> str | None:
        """Check the guards. Raises `Ending` if one stops the motion; names one that pauses it."""
        for name, guard in self.guards.items():
            why = self.limiter.run(name, functools.partial(guard.fires, self.signals()))
            if why is None:
                continue
            if guard.action == "hold":
                return name
            if guard.action == "open_gripper":
                opened = self.body.measured(gripper=1)
                with contextlib.suppress(Ending):
                    for _ in range(self.body.ticks(_OPENING_SECONDS)):
                        self._tick(opened)
            raise Ending(guard.kind, why, name)
        return None

    def _check_region(self, low: Vector, high: Vector) -> None:
        for name in self.body.state.arms:
            place = np.array(self.body.hand(name).position)
            if (place < low).any() or (place > high).any():
                raise Ending(events.REGION_EXIT, f"the hand is at {place.round(3).tolist()}")

    def _tick(self, command: Vector) -> None:
        try:
            state = self.body.tick(command)
        except ShieldRejected as rejection:
            raise Ending(events.SHIELD_REJECTED, str(rejection), "shield") from None
        except EpisodeEnded as ended:
            raise Ending(events.EPISODE_ENDED, str(ended), "robot") from None
        if self.setup.sample_ticks and state.step % self.setup.sample_ticks == 0:
            cell.call("look", {"frame": False})
        if state.clamped:
            raise Ending(events.BLOCKED, f"the robot clamped a command: {state.clamped}", "robot")

    def _brake(self) -> None:
        """Send the measured pose, or an interrupted arm would push on towards its last target."""
        with contextlib.suppress(Ending):
            self._tick(self.body.measured())

    def _handle(self, event: Event) -> bool:
        """Call the event's handler, and return whether the program may go on.

        A handler is never re-entered: an event of its kind, from a motion that it makes, is
        unhandled.
        """
        handler = self.handlers.get(event.kind)
        if handler is None or event.kind in self._handling:
            return False
        self._handling.add(event.kind)
        try:
            answer = handler(event)
            return answer is None or bool(answer)
        except Exception as error:
            self.end("error", f"the handler of {event} failed:\n{trace_for_program(error)}")
        finally:
            self._handling.remove(event.kind)


def _corners(region: Any) -> tuple[Vector, Vector]:
    if len(region) != 2:
        raise ValueError("a region is two corners: ([x, y, z], [x, y, z])")
    corners = np.array([vector(corner, 3, "a region's corner") for corner in region])
    return corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
