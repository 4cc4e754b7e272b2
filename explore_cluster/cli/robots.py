"""Commands for a physical robot. They run on its own machine, and need no Redis."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from explore_cluster.base.errors import InputError
from explore_cluster.cli.options import Json
from explore_cluster.cli.output import emit
from explore_cluster.kinds.episodes.names import address_of

if TYPE_CHECKING:
    from explore_cluster.fleet.protocol.settings import NodeSettings
    from explore_cluster.fleet.protocol.sidecar import Sidecar

Profile = Annotated[Path, Argument(metavar="PROFILE", help="The robot's profile.")]
Robot = Annotated[
    str,
    Argument(metavar="PROFILE", help="The profile that its node was started with, or its name."),
]


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to put it.")], as_json: Json = False
) -> None:
    """Copy the profile of an SO-101 arm, ready to edit."""
    from explore_workers.robot import physical

    files = sorted(Path(physical.__file__).with_name("so101").glob("so101*"))
    if taken := [path.name for path in files if (folder / path.name).exists()]:
        raise InputError(f"{folder} already has {', '.join(taken)}; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path in files:
        shutil.copyfile(path, folder / path.name)
    profile = folder / "so101.toml"
    emit({"profile": profile}, [f"Edit {profile}, then run: explore-cluster robot check {profile}"])


def check(
    profile: Profile,
    connect: Annotated[
        bool,
        Option("--connect", help="Also read the hardware. This turns the torque on, then off."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Check a profile and its driver, without moving the robot. Exits 1 if a check fails."""
    from explore_workers.robot.physical.checking import check_robot

    checks = check_robot(profile, connect=connect)
    sound = all(check.status != "failed" for check in checks)
    emit({"ok": sound, "checks": checks}, (f"{c.status:8}{c.name}: {c.detail}" for c in checks))
    raise typer.Exit(0 if sound else 1)


def arm(robot: Robot, as_json: Json = False) -> None:
    """Let the robot take work, and move. Its node must be running."""
    name = _order(robot, "arm")
    emit({"robot": name, "armed": True}, [f"Robot {name} is armed, and may move at any moment."])


def stop(
    robot: Annotated[
        str | None,
        Argument(
            metavar="[PROFILE or NAME]", help="Default: every robot of this user on this machine."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Hold the robot where it is, with its torque on, and disarm it. Exits 1 if that fails."""
    from explore_cluster.cli.robot_stop import stop_robots

    document, lines = stop_robots(robot)
    if "error" in document:
        emit(document, lines)
        raise typer.Exit(1)
    # The keys are spelt out because the list of public names is read from this call.
    emit({"robot": document["robot"], "armed": False, **document}, lines)


def confirm(
    robot: Robot,
    success: Annotated[
        bool | None,
        Option("--success/--failure", help="Your verdict, when asked for one.", show_default=False),
    ] = None,
    as_json: Json = False,
) -> None:
    """Say that the scene is set and you are clear of the arm, or judge an episode."""
    name = _order(robot, "confirm", success=success)
    emit({"robot": name, "success": success}, [f"Confirmed. Robot {name} may move at any moment."])


def _order(robot: str, call: str, **given: object) -> str:
    """Send a robot's server a command that lets it move, and return the robot's name.

    Unlike `stop`, it refuses a name that could mean several robots.
    """
    from explore_cluster.base.inputs import read_toml
    from explore_workers.robot.physical.discovery import find_servers, surely_meant
    from explore_workers.robot.physical.operating import NoServer, order

    running = [server for server in find_servers() if server.running]
    meant = surely_meant(robot, running)
    if len(meant) > 1:
        names = " or ".join(server.name for server in meant)
        raise InputError(f"{robot} may mean robot {names}; give the name of the one that you mean")
    if meant:
        order(meant[0].name, call, None, folder=meant[0].folder, **given)
        return meant[0].name
    name, profile = robot, "PROFILE"
    if robot.endswith(".toml") or "/" in robot or Path(robot).is_file():
        name, profile = read_toml(Path(robot)).get("name", ""), robot
        if not name:
            raise InputError(f"{profile}: name: this is required; add the robot's name")
    raise NoServer(
        f"robot {name} has no node running on this machine as this user; "
        f"run: explore-cluster worker --robot {profile}"
    )


def robot_node(profile: Path, given: dict[str, object]) -> tuple["NodeSettings", "Sidecar"]:
    """What `worker --robot` runs with. `given` has the command's other options."""
    from explore_cluster.fleet.protocol.settings import NodeSettings, read_settings
    from explore_workers.robot.physical.profile_file import read_profile
    from explore_workers.robot.physical.sidecar import RobotSidecar

    name = read_profile(profile).name
    address = address_of(name)
    usual = {"name": name, "slots": 1, "queues": [address]}
    chosen = {option: value for option, value in given.items() if value is not None}
    settings = read_settings(NodeSettings, **usual | chosen)
    if settings.accept_code:
        raise InputError(
            "a robot's node never takes --accept-code; --allow the code that you trust"
        )
    if settings.slots != 1 or not {*settings.queues} <= {address, "robot"}:
        raise InputError("a robot's node has one slot and its own queue; omit --slots and --queue")
    fixed = {"queues": [address], "owns": [*settings.owns, address], "endpoints_required": True}
    return settings.model_copy(update=fixed), RobotSidecar(profile, name)


COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command for command in (init, check, arm, stop, confirm)
}
