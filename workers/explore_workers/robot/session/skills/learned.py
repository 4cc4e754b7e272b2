"""Policies: a simulator's scripted expert, and those that the runner serves."""

import itertools
from collections import deque
from typing import Any

import numpy as np

from explore_cluster.kinds.episodes.names import POLICY_ROLE
from explore_workers.kernel import cell
from explore_workers.robot.session.core import Motion, Predicate, Session
from explore_workers.robot.session.events import Trace
from explore_workers.robot.session.registry import skill

_REST_SECONDS, _REST_RADIANS = 0.5, 0.002


@skill("learned", services=["policies"])
def run_policy(
    session: Session,
    name: str,
    *,
    seconds: float = 5,
    until: Predicate | None = None,
    region: Any = None,
) -> Trace:
    """Let a policy work on the task until it stops, or for `seconds`. Either is COMPLETED, which
    does not say that the task is done."""
    if name not in session.setup.policies:
        raise LookupError(f"{name!r:.60} is not one of: {', '.join(session.setup.policies)}")
    served = POLICY_ROLE + name in session.setup.plugins
    motion = _served(session, name) if served else _expert(session)
    bounded = itertools.islice(motion, session.body.ticks(seconds))
    return session.execute(bounded, seconds, until, region)


@skill("learned", services=["policies"], instant=True)
def list_policies(session: Session) -> list[str]:
    """The names that run_policy takes."""
    return list(session.setup.policies)


def _served(session: Session, name: str) -> Motion:
    first = True
    while actions := cell.call("policy", {"text": name, "first": first}):
        first = False
        yield from map(session.body.read_action, actions)


def _expert(session: Session) -> Motion:
    """Follow the scripted expert until the arm is at rest.

    It does not stop at success, because that would reveal the outcome to the program.
    """
    body = session.body
    recent = deque[list[float]](maxlen=body.ticks(_REST_SECONDS))
    while len(recent) != recent.maxlen or np.ptp(recent, axis=0).max() > _REST_RADIANS:
        advice = session.robot.expert()
        hand = advice.hand
        yield body.command(
            position=hand.position, orientation=hand.orientation, gripper=advice.gripper
        )
        recent.append(body.measured() + body.state.target)
