"""The text that models are sent in an episode. None of it reveals whether the task is done."""

from collections.abc import Iterable, Mapping, Sequence

from explore_cluster.base.text import count
from explore_cluster.kinds.episodes.library import Library
from explore_cluster.kinds.episodes.records import Execution, Turn
from explore_workers.robot.session.rungs import LAYERS, allows_programs
from explore_workers.robot.values import Episode, Image, State

_ROLE = (
    "You control a robot. Do the task that you are given. Nobody will tell you whether it is done, "
    "so judge that from what you see."
)
_PROGRAMS = """\
<python>a program</python> runs it. Variables last for the episode, and `np` is numpy. You see what
it prints."""
_ACTIONS = """\
<python>one call</python> does one action. Its arguments must be plain numbers, lists or text."""
_VERIFY = "<verify>a claim</verify> gets a second opinion on the scene, which may be wrong."
_FINISH = "<finish>a few words</finish> ends the episode."
_EVENTS = """\
Every motion ends in an event. COMPLETED and PREDICATE_SATISFIED are as planned. TIMEOUT, BLOCKED,
REGION_EXIT, GUARD_TRIGGERED, SHIELD_REJECTED, REACTIVE_FAULT and SKILL_ERROR are not: they stop
your code, and you are told."""
_TRACES = """\
A motion returns a trace with .ok and .event. It ends early when until(state) is true, or when the
hand leaves region=(low corner, high corner). `state` has: {signals}."""
_REACTIVE = """\
Guards, controllers and `until` run at every tick. They have 20 ms a call, and cannot move the robot
or use files."""
_MAX_EXECUTIONS_SHOWN = 12

NOT_ONE_ACTION = "Nothing ran. Write exactly one call of a skill, with plain values as arguments."
VERIFIER = (
    "You check a robot's work. Say whether the claim is true of the scene. Begin your answer with "
    "YES or NO, and give one sentence of reason."
)
VISION = "Answer the question about the robot's camera images, briefly."
POINTER = (
    "Point at the middle of the thing that is named. Answer with only [x, y], where x runs from 0 "
    "at the image's left to 1000 at its right, and y from 0 at its top to 1000 at its bottom. If "
    "the image does not show it, answer NONE."
)


def system_prompt(
    episode: Episode, rung: str, library: Library, api: str, signals: Iterable[str], facts: str
) -> str:
    events = [_EVENTS]
    if allows_programs(rung):
        events.append(_TRACES.format(signals=", ".join(signals)))
    if "reactive" in LAYERS[rung]:
        events.append(_REACTIVE)
    sections = {
        "Replies": _tags(rung),
        "Robot": f"{_robot(episode)}\n{facts}".strip(),
        "Events": "\n".join(events),
        "Skills": api,
        "Notes": "\n\n".join(library.part("notes").values()).strip(),
    }
    role = "\n\n".join(library.part("prompt").values()).strip() or _ROLE
    return "\n\n".join([role, *(f"# {title}\n{text}" for title, text in sections.items() if text)])


def reminder(rung: str) -> str:
    return f"Nothing ran: your reply had no tag that you may use, or was cut short.\n{_tags(rung)}"


def program_report(turn: Turn, left_out: int, guards: Sequence[str]) -> str:
    shown = turn.executions[-_MAX_EXECUTIONS_SHOWN:] if not left_out else []
    earlier = len(turn.executions) + left_out - len(shown)
    lines = [f"({count(earlier, 'motion')} not shown)"] if earlier else []
    lines += map(_execution, shown)
    if turn.stdout.strip():
        lines.append(f"It printed:\n{turn.stdout.rstrip()}")
    endings = {"ok": "It ran to its end.", "escalated": "It was stopped by", "error": "It failed:"}
    lines.append(f"{endings.get(turn.status or '', 'It ended.')} {turn.error or ''}".rstrip())
    if guards:
        lines.append(f"Guards in force: {', '.join(guards)}.")
    return "\n".join(lines)


def situation(episode: Episode, state: State) -> str:
    """The current tick, and each arm's measured state, as text for a model."""
    lines = [f"Tick {state.step} of {episode.profile.max_steps}."]
    for name, arm in state.arms.items():
        parts = [f"joints {_rounded(arm.joints)}"]
        if arm.hand:
            parts.insert(0, f"hand at {_rounded(arm.hand.position)}")
            parts.insert(1, f"orientation {_rounded(arm.hand.orientation)}")
        if arm.gripper is not None:
            parts.append(f"gripper {arm.gripper:.2f}")
        lines.append(f"{name}: {', '.join(parts)}.")
    return "\n".join(lines)


def cameras(images: Mapping[str, Image]) -> list[str]:
    """Each camera's size and geometry, which a model needs to turn a pixel into a place."""
    lines = [f"Cameras: {', '.join(images) or 'none'}."]
    for name, image in images.items():
        height, width = image.rgb.shape[:2]
        parts = [f"{width} pixels wide and {height} high"]
        if image.intrinsics:
            (fx, _, cx), (_, fy, cy), _ = image.intrinsics
            parts.append(f"focal lengths {_rounded([fx, fy])} and centre {_rounded([cx, cy])}")
        if image.camera_to_world:
            right, down, ahead, place = map(_rounded, zip(*image.camera_to_world[:3], strict=True))
            parts.append(
                f"at {place}, looking along {ahead}, with the image's right along {right} and "
                f"its down along {down}"
            )
        lines.append(f"{name}: {'; '.join(parts)}.")
    return lines


def _tags(rung: str) -> str:
    tags = [_PROGRAMS if allows_programs(rung) else _ACTIONS, *[_VERIFY] * (rung != "R0"), _FINISH]
    return "\n".join(["Put exactly one of these tags in each reply.", *tags])


def _robot(episode: Episode) -> str:
    profile = episode.profile
    lines = [
        "Units are metres, radians and seconds; z is up; an orientation is [w, x, y, z].",
        f"The episode ends after {profile.max_steps} ticks, at {profile.rate_hz:g} a second. "
        "Ticks pass only during motions.",
        f"A whole command is [{', '.join(profile.columns)}].",
        "A shield refuses a command that leaves the limits or leaps.",
    ]
    for arm in profile.arms:
        low, high = _rounded(arm.limits.low), _rounded(arm.limits.high)
        lines.append(f"{arm.name}: joints from {low} to {high}.")
        if box := arm.workspace:
            lines.append(f"{arm.name}: hand from {_rounded(box.low)} to {_rounded(box.high)}.")
    return "\n".join(lines)


def _execution(execution: Execution) -> str:
    event = execution.event
    said = f"{execution.call}: {event.kind} at tick {event.tick}"
    return f"{said} ({event.detail})" if event.detail else said


def _rounded(numbers: Iterable[float]) -> list[float]:
    return [round(number, 3) + 0.0 for number in numbers]
