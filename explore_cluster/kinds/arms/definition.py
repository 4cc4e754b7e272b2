"""Loads an experiment of arms from a file or a mapping, and builds its tracks."""

import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from explore_cluster.base.errors import InputError
from explore_cluster.base.files import as_file_name, write_atomically
from explore_cluster.base.inputs import validate
from explore_cluster.base.plugins import PinnedModules
from explore_cluster.base.seeds import derived_seed
from explore_cluster.crews.live import LiveCrews
from explore_cluster.crews.options import SELECTOR_MODEL
from explore_cluster.crews.selectors import Selector, make_selector
from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.code import PICKLED_PREFIX, Bundle, gather, hashes_of
from explore_cluster.fleet.protocol.units import Route
from explore_cluster.kinds.arms import retries
from explore_cluster.kinds.arms.adapter import Adapter
from explore_cluster.kinds.arms.catalog import Catalog, WatchedCatalog
from explore_cluster.kinds.arms.experiment import RESUME_POLICY, ArmsExperiment, replicate_folder
from explore_cluster.kinds.arms.inheritance import Inheritance
from explore_cluster.kinds.arms.kind import ADAPTER_HANDLER
from explore_cluster.kinds.arms.planners.plugin import LoadedPlanner
from explore_cluster.kinds.arms.planners.protocol import Planner
from explore_cluster.kinds.arms.planners.seeded import BUILT_IN
from explore_cluster.kinds.arms.report.replicates import stored_replicates
from explore_cluster.kinds.arms.state import ReplicateState
from explore_cluster.kinds.arms.track import ArmsBoundary, ArmsContext, ArmTrack
from explore_cluster.kinds.source import Source, plugin_name, read_source
from explore_cluster.models.metering import check_prices, for_program
from explore_cluster.runs.launch import Metering
from explore_cluster.runs.registry import KindName
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Fields, Manifest

PICKLED_FOLDER = "pickled"
"""Where a run keeps the code of an adapter that came from a script or a notebook, for `rerun`."""

OnBoundary = Callable[[ArmsBoundary], object]

log = logging.getLogger(__name__)


class ArmsDefinition:
    kind: KindName = "arms"

    def __init__(
        self,
        source: Source,
        overrides: Sequence[str] = (),
        on_boundary: OnBoundary | None = None,
        *,
        start_from: str | os.PathLike[str] | None = None,
        retry_failed: bool = False,
    ) -> None:
        named = _with_plugins_named(source) if isinstance(source, Mapping) else source
        self.origin, self.folder, fields = read_source(named, overrides)
        self.experiment = validate(ArmsExperiment, fields, self.origin)
        self.name, self.longest_minutes = self.experiment.name, self.experiment.longest_minutes
        self.fields: Fields = self.experiment.model_dump(mode="json")
        self.on_boundary: OnBoundary = on_boundary or (lambda _: None)
        self.start_from = None if start_from is None else Path(start_from)
        self.retry_failed = retry_failed
        self.resume_policy = (
            replace(RESUME_POLICY, requests=_retry_request) if retry_failed else RESUME_POLICY
        )

    def changed_code(self, directory: RunDirectory, stored: Manifest) -> list[str]:
        bundle = gather(self.folder, stored.code.plugins, self.experiment.code.include, ())
        own = {k: a.planner for k, a in self.experiment.arms.items() if a.planner not in BUILT_IN}
        planners = hashes_of(gather(self.folder, own, (), ()).code)
        return stored.changed_files(bundle.code, planners)

    def prepare(self, resumed: RunDirectory | None) -> "PreparedArms":
        if self.retry_failed and resumed is None:
            raise InputError(f"{retries.RETRY_FAILED}: name the run to retry with --run-dir")
        inheritance = Inheritance(self.start_from, resumed)
        try:
            return PreparedArms(self, resumed, inheritance)
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None


class PreparedArms:
    handler = ADAPTER_HANDLER

    def __init__(
        self, definition: ArmsDefinition, resumed: RunDirectory | None, inheritance: Inheritance
    ) -> None:
        self._definition, self._inheritance = definition, inheritance
        self._experiment = experiment = definition.experiment
        self.metering = _metering(experiment)
        code, built_in = experiment.code, built_ins().plugins.get(experiment.adapter)
        requirements = [*code.requirements, *(built_in.requirements if built_in else ())]
        self.bundle = gather(
            definition.folder, {"adapter": experiment.adapter}, code.include, requirements
        )
        self.settings = experiment.adapter_settings().model_dump_json()
        self._adapters = adapters = _adapters(experiment, self.bundle)
        self.traits: Fields = inheritance.traits | {
            "episode_mode": any(adapter.grouped for adapter in adapters.values()),
            "item_failure_policy": {
                k: a.item_failure_policy or adapters[k].policy for k, a in experiment.arms.items()
            },
        }
        self.crew_nodes = experiment.crew_nodes
        self._selectors = _selectors(experiment, definition.folder)
        self.coordinator_code: dict[str, str] = {}
        self._planners = {key: self._load_planner(key) for key in experiment.arms}
        self._catalogs: dict[str, tuple[Path, Catalog]] = {}
        for key, arm in experiment.arms.items():
            if arm.variant_catalog and not self._planners[key].takes_variants:
                log.warning(
                    "Arm %s is a %s, so it takes nothing from its variant_catalog.",
                    key,
                    arm.planner,
                )
            elif arm.variant_catalog:
                self._catalogs[key] = self._open_catalog(key, arm.variant_catalog, resumed)
        self._tracks: list[ArmTrack] = []

    def first_routes(self) -> set[Route]:
        needs, first = self._experiment.resources.needs, derived_seed(self._experiment.seed, 0, 1)
        seeds = (
            s for adapter in set(self._adapters.values()) for s in adapter.list_seeds(1, first)
        )
        return {Route(seed.queue, seed.keys, needs(seed.resources)) for seed in seeds}

    def waves(
        self, directory: RunDirectory, lease: RunLease, limiter: SpendLimiter
    ) -> list[list[ArmTrack]]:
        experiment, frozen = self._experiment, self._experiment.replicates > 1
        self._inheritance.keep_in(directory)
        for name in self.bundle.origins if experiment.adapter.startswith(PICKLED_PREFIX) else ():
            write_atomically(directory / f"{PICKLED_FOLDER}/{name}", self.bundle.contents[name])
        catalogs = {
            key: WatchedCatalog(path, contents, _kept_copy(directory, key), frozen=frozen)
            for key, (path, contents) in self._catalogs.items()
        }
        context = ArmsContext(
            *(experiment, self._adapters, self._planners, catalogs),
            *(directory, directory.read_manifest(), lease, self._definition.on_boundary),
        )
        rounds = [
            [ArmTrack(context, key, n) for key in experiment.arms]
            for n in range(experiment.replicates)
        ]
        self._tracks = [track for each in rounds for track in each]
        return rounds if experiment.arms_together else [[track] for track in self._tracks]

    def close(self) -> None:
        for track in self._tracks:
            track.close()

    def crews(
        self, directory: RunDirectory, lease: RunLease, limiter: SpendLimiter
    ) -> LiveCrews | None:
        if not self._selectors:
            return None
        return LiveCrews(self._selectors, self._experiment.seed, directory, lease, limiter)

    def _load_planner(self, key: str) -> type[Planner] | LoadedPlanner:
        arm = self._experiment.arms[key]
        if built_in := BUILT_IN.get(arm.planner):
            if arm.planner_options:
                raise InputError(
                    f"arms.{key}.planner_options: {arm.planner} takes none; its options, such as "
                    f"epoch_size, go directly under [arms.{key}]"
                )
            if not self._adapters[key].has("list_seed_items"):
                raise InputError(
                    f"adapter {self._experiment.adapter}: it has no method list_seed_items; add "
                    f"one, as the planner of arm {key} is {arm.planner}"
                )
            return built_in
        try:
            loaded = LoadedPlanner(arm, self._definition.folder)
        except InputError as error:
            raise InputError(f"arms.{key}.{error}") from None
        self.coordinator_code |= loaded.hashes
        return loaded

    def _open_catalog(
        self, key: str, name: str, resumed: RunDirectory | None
    ) -> tuple[Path, Catalog]:
        """An arm's catalog path and contents. A resume reads the saved copy, as the file may be
        broken."""
        if not self._adapters[key].has("compile_variant"):
            raise InputError(
                f"arms.{key}.variant_catalog: the adapter has no compile_variant; add it"
            )
        path = self._definition.folder / Path(name).expanduser()
        kept = _kept_copy(resumed, key) if resumed else None
        return path, Catalog.read(kept if kept and kept.exists() else path)


def _adapters(experiment: ArmsExperiment, bundle: Bundle) -> dict[str, Adapter]:
    """Each arm's. Arms with the same options share one."""
    modules, made = PinnedModules(bundle.folder, bundle.origins, bundle.contents), {}
    options = {key: json.dumps(arm.adapter_options) for key, arm in experiment.arms.items()}
    for key, own in options.items():
        if own not in made:
            made[own] = Adapter(experiment, key, modules)
    return {key: made[own] for key, own in options.items()}


def _retry_request(directory: RunDirectory, stored: Manifest) -> list[str]:
    if retries.open_retry(stored) is not None:  # This command resumes a retry.
        return []
    for each in stored_replicates(directory, stored):
        state = ReplicateState.of(each.checkpoint, each.history)
        if any(retries.failed_entries(each.history, state, each.checkpoint.epoch)):
            return [retries.RETRY_FAILED]
    log.info("There is nothing to retry: the run has no failed unit whose item it kept.")
    return []


def _metering(experiment: ArmsExperiment) -> Metering:
    arm_caps = {
        replicate_folder(key, replicate): arm.spend
        for key, arm in experiment.arms.items()
        for replicate in range(experiment.replicates)
    }
    check_prices(experiment.models, [experiment.spend, *arm_caps.values()])
    on_nodes = for_program(experiment.models)
    if any(c.model_among(experiment.models) == SELECTOR_MODEL for c in experiment.crews.values()):
        on_nodes.pop(SELECTOR_MODEL, None)
    return Metering(experiment.spend, arm_caps, on_nodes=on_nodes)


def _selectors(experiment: ArmsExperiment, folder: Path) -> dict[str, Selector]:
    selectors, strict = {}, experiment.confirmatory
    for key, crew in experiment.crews.items():
        try:
            selectors[key] = make_selector(crew, folder, experiment.models, confirmatory=strict)
        except InputError as error:
            raise InputError(f"arms.{key}.crew.{error}") from None
    roaming = [key for key in experiment.arms if key not in selectors]
    if selectors and roaming and experiment.arms_together:
        log.warning("Arm %s has no crew, so it also runs on the nodes of other arms.", roaming[0])
    return selectors


def _kept_copy(directory: RunDirectory, arm: str) -> Path:
    return directory / f"arms/{as_file_name(arm)}/catalog.json"


def _with_plugins_named(given: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(given)
    if "adapter" in fields:
        fields["adapter"] = plugin_name(fields["adapter"], "adapter")
    if isinstance(arms := fields.get("arms"), Mapping):
        fields["arms"] = {
            key: {**arm, "planner": plugin_name(arm["planner"], f"arms.{key}.planner")}
            if isinstance(arm, Mapping) and "planner" in arm
            else arm
            for key, arm in arms.items()
        }
    return fields
