"""Commands that look at a fleet, or tell it what to do."""

import contextlib
import sys
from collections.abc import Callable
from typing import Annotated

from typer import Argument, Option

from explore_cluster.base.errors import InputError
from explore_cluster.cli.options import FleetOf, Json, Node, Redis, Run
from explore_cluster.cli.output import console, emit, say

_WATCH_SECONDS = 1


def status(
    run: Annotated[
        str | None, Argument(metavar="[RUN]", help="A run's directory or id. Default: all.")
    ] = None,
    redis: Redis = None,
    watch: Annotated[
        bool, Option("--watch", help="Refresh every second, until the run ends or Ctrl-C.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show nodes, queues, key holders, progress and the expected finish."""
    from rich.console import Group
    from rich.live import Live

    from explore_cluster.reports.status import follow_status, read_status
    from explore_cluster.reports.target import Target
    from explore_cluster.reports.terminal import line, status_parts

    target = Target.find(run, redis)
    if not watch:
        with target.consult() as store:
            now = read_status(target, store)
        emit(now, status_parts(now))
        return
    if as_json:
        raise InputError("--json prints one document, so it cannot go with --watch; leave one out")
    live = Live(console=console(), auto_refresh=False) if sys.stdout.isatty() else None
    with live or contextlib.nullcontext():
        for news in follow_status(target, _WATCH_SECONDS):
            parts = [line(news, "red")] if isinstance(news, str) else list(status_parts(news))
            if live:
                live.update(Group(*parts), refresh=True)
            else:
                emit(None, [*parts, ""])


def explain(
    run: Run,
    item: Annotated[str, Argument(metavar="ITEM", help="An item's id, or a unit's.")],
    redis: Redis = None,
    as_json: Json = False,
) -> None:
    """Tell one item's history, and why it waits."""
    from explore_cluster.reports import explain
    from explore_cluster.reports.target import Target
    from explore_cluster.reports.terminal import story_parts

    story = explain.explain(Target.find(run, redis), item)
    emit(story, story_parts(story))


def _flag(run: str, redis: str | None, flag: str, on: bool, outcome: str) -> None:
    from explore_cluster.fleet.client.control import flag_run
    from explore_cluster.fleet.store.survey import survey_work
    from explore_cluster.reports.target import Target

    target = Target.find(run, redis)
    with target.connect() as store:
        flag_run(store, target.run_id or run, flag, on)
        about = survey_work(store).runs.get(target.run_id or run)
    if about and not about.attended and flag == "paused":
        outcome = f"has no coordinator; once resumed, it will {'be paused' if on else 'go on'}"
    emit({"run_id": target.run_id, flag: on}, [f"Run {target.run_id} {outcome}."])


def pause(run: Run, redis: Redis = None, as_json: Json = False) -> None:
    """Pause a run. Running units finish, no more start, and its budget's clock stops."""
    _flag(run, redis, "paused", True, "is paused; running units will finish")


def unpause(run: Run, redis: Redis = None, as_json: Json = False) -> None:
    """Let a paused run go on."""
    _flag(run, redis, "paused", False, "goes on")


def cancel(run: Run, redis: Redis = None, as_json: Json = False) -> None:
    """Stop a run, and kill its running units. It can be resumed."""
    _flag(run, redis, "cancelled", True, "is cancelled, and any running units are being killed")


def clear(run: Run, redis: Redis = None, as_json: Json = False) -> None:
    """Remove an abandoned run from Redis. Its directory can still be resumed."""
    from explore_cluster.fleet.client import control
    from explore_cluster.fleet.store.survey import survey_work
    from explore_cluster.reports.target import Target

    target = Target.find(run, redis)
    with target.connect() as store:
        if (name := target.run_id or run) not in survey_work(store).runs:
            raise control.unknown_run(store, name)
        control.clear_run(store, name)
    emit({"run_id": name, "cleared": True}, [f"Redis holds nothing more of run {name}."])


def drain(
    node: Node,
    wait: Annotated[
        bool, Option("--wait", help="Return once its running units have finished.")
    ] = False,
    redis: Redis = None,
    run: FleetOf = None,
    as_json: Json = False,
) -> None:
    """Let a node finish its units and take no more, even after it restarts."""
    from explore_cluster.base.text import count
    from explore_cluster.fleet.client import control
    from explore_cluster.reports.target import Target

    with Target.find(run, redis).connect() as store:
        control.drain(store, node, True)
        if (busy := control.find_node(store, node).busy) and wait:
            say(f"Waiting for {count(busy, 'unit')} on node {node}.")
            control.wait_until_idle(store, node)
            busy = 0
    state = "draining" if busy else "drained"
    emit({"node": node, "state": state, "busy": busy}, [f"Node {node} is {state}."])


def undrain(node: Node, redis: Redis = None, run: FleetOf = None, as_json: Json = False) -> None:
    """Let a drained or benched node take units again."""
    from explore_cluster.fleet.client import control
    from explore_cluster.reports.target import Target

    with Target.find(run, redis).connect() as store:
        control.drain(store, node, False)
        state = control.find_node(store, node).state
    emit({"node": node, "state": state}, [f"Node {node} is {state}."])


def release(
    key: Annotated[str, Argument(metavar="KEY", help="A quarantined key.")],
    redis: Redis = None,
    run: FleetOf = None,
    as_json: Json = False,
) -> None:
    """Lift a key's quarantine. First make sure that its work has stopped."""
    from explore_cluster.fleet.client.control import release_key
    from explore_cluster.reports.target import Target

    with Target.find(run, redis).connect() as store:
        release_key(store, key)
    emit({"key": key, "released": True}, [f"Key {key} is free."])


def forget(node: Node, redis: Redis = None, as_json: Json = False) -> None:
    """Remove a node that will not come back, and end its ownership of keys."""
    from explore_cluster.fleet.client.control import forget_node
    from explore_cluster.reports.target import Target

    with Target.find(None, redis).connect() as store:
        forget_node(store, node)
    emit({"node": node, "forgotten": True}, [f"The fleet has forgotten node {node}."])


COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command
    for command in (status, explain, pause, unpause, cancel, clear, drain, undrain, release, forget)
}
