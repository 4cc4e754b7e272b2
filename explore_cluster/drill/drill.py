"""A drill from start to verdict."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, computed_field

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.plugins import load_plugin
from explore_cluster.crews.history import CrewResult
from explore_cluster.crews.log import crew_results
from explore_cluster.drill.comparison import RunComparison, compare_runs
from explore_cluster.drill.injector import DrillSetup
from explore_cluster.drill.schedule import Fault, FaultKind, draw_schedule
from explore_cluster.drill.trial import InjectedFault, run_trial
from explore_cluster.fleet.local.cluster import divide_machine
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.settings import FleetSettings, read_settings
from explore_cluster.kinds.source import read_source
from explore_cluster.runs import preflight
from explore_cluster.runs.data import read_data
from explore_cluster.runs.launch import Definition, Launch
from explore_cluster.runs.loop.crews import crew_nodes
from explore_cluster.runs.registry import KINDS
from explore_cluster.runs.storage.directory import RunDirectory, write_stored
from explore_cluster.runs.surroundings import surroundings

# Faults fall in this share of the undisturbed run's time, so that the last still finds work.
_SHARE_WITH_FAULTS = 0.8
_USUAL_NODES = 3

log = logging.getLogger(__name__)

DrillVerdict = Literal["equal", "different", "not_deterministic", "failed", "inconclusive"]


class DrillReport(BaseModel):
    run_dir: Path
    seed: int
    verdict: DrillVerdict
    error: str | None
    """Why the disturbed run failed."""
    undisturbed_minutes: float
    disturbed_minutes: float
    faults_planned: int
    faults: list[InjectedFault]
    compared: RunComparison
    crews: list[CrewResult]
    """Of the disturbed run."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return self.verdict == "equal"


def run_drill(
    file: Path,
    folder: Path | None,
    *,
    overrides: Sequence[str],
    nodes: int | None,
    slots: int,
    seed: int,
    kinds: Collection[FaultKind],
    count: int,
) -> DrillReport:
    definition = _define(file, overrides)
    setup = _set_up(definition, file.expanduser().absolute(), overrides, nodes, slots)
    folder = _claim(
        folder or preflight.DEFAULT_ROOT / preflight.new_run_id(f"drill {definition.name}")
    )

    log.info("Running %s undisturbed, in %s", definition.name, folder / "undisturbed")
    undisturbed = _run_undisturbed(setup, folder / "undisturbed")
    minutes = undisturbed.read_manifest().active_minutes
    schedule = draw_schedule(
        seed,
        kinds,
        setup.nodes,
        count=count,
        between=(0, minutes * 60 * _SHARE_WITH_FAULTS),
        lease=read_settings(FleetSettings).lease_seconds,
    )
    report = _run_disturbed(setup, undisturbed, schedule, seed)
    if report.verdict == "different":
        log.info(
            "The records differ. Running it undisturbed again, to see whether faults did that."
        )
        if compare_runs(undisturbed, _run_undisturbed(setup, folder / "control")).difference:
            report.verdict = "not_deterministic"
    write_stored(folder / "drill.json", report)
    return report


def _define(file: Path, overrides: Sequence[str]) -> Definition:
    *_, fields = read_source(file, overrides)
    for kind in KINDS.values():
        if not kind.marker_fields.isdisjoint(fields):
            definition: Definition = load_plugin(kind.definition)(file, overrides)
            return definition
    raise InputError(
        f"{file} has no adapter, scorer or robot; name a file for run, optimize or episodes"
    )


def _set_up(
    definition: Definition, file: Path, overrides: Sequence[str], nodes: int | None, slots: int
) -> DrillSetup:
    data = read_data(definition)
    with surroundings(definition):
        prepared = definition.prepare(None)
        preflight.check_fleet(Launch(), prepared)
        routes = prepared.first_routes()
    for queue in {route.queue for route in routes}:
        if device := built_ins().device_of(queue):
            raise InputError(
                f"{file}: its work is for {queue}, and a drill never touches a physical "
                f"{device.noun}; drill a copy that names a simulator"
            )
    needed = crew_nodes(prepared)
    nodes = nodes or max(_USUAL_NODES, needed + 1)
    if nodes < needed:
        raise InputError(f"--nodes: the crews take {needed} nodes at once; give at least that many")
    largest = divide_machine(nodes * slots, alike=nodes)[0]
    for shortfall in filter(None, (largest.shortfall(route.needs) for route in routes)):
        raise InputError(
            f"a node of the drill is too small: {shortfall}; give more --slots, or fewer --nodes"
        )
    plugins = list(prepared.bundle.code.plugins.values())
    return DrillSetup(file, overrides, plugins, nodes, slots, KINDS[definition.kind].command, data)


def _claim(folder: Path) -> Path:
    folder = folder.expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InputError(
                f"{folder} is not empty, and a drill does not resume; choose a new one"
            )
    except OSError as error:
        raise InputError(
            f"cannot use {folder}: {error.strerror}; choose another --run-dir"
        ) from None
    return folder


def _run_undisturbed(setup: DrillSetup, run_dir: Path) -> RunDirectory:
    run_trial(setup, run_dir)
    directory = RunDirectory(run_dir)
    if error := directory.read_manifest().error:
        raise ExploreClusterError(f"the experiment fails even without faults: {error}")
    return directory


def _run_disturbed(
    setup: DrillSetup, undisturbed: RunDirectory, schedule: Sequence[Fault], seed: int
) -> DrillReport:
    disturbed = RunDirectory(undisturbed.path.with_name("disturbed"))
    log.info("Running it again under faults, in %s", disturbed.path)
    strikes = run_trial(setup, disturbed.path, schedule)
    manifest, comparison = disturbed.read_manifest(), compare_runs(undisturbed, disturbed)
    verdict: DrillVerdict = "equal" if strikes and comparison.records else "inconclusive"
    if manifest.status == "failed":
        verdict = "failed"
    elif comparison.difference:
        verdict = "different"
    return DrillReport(
        run_dir=disturbed.path.parent,
        seed=seed,
        verdict=verdict,
        error=manifest.error,
        undisturbed_minutes=undisturbed.read_manifest().active_minutes,
        disturbed_minutes=manifest.active_minutes,
        faults_planned=len(schedule),
        faults=strikes,
        compared=comparison,
        crews=crew_results(disturbed),
    )
