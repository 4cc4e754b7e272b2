"""Loads an experiment of arms from a file or a mapping, and builds its tracks."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from explore_cluster.base.errors import InputError
from explore_cluster.base.files import as_file_name
from explore_cluster.base.inputs import validate
from explore_cluster.base.seeds import derived_seed
from explore_cluster.crews.live import LiveCrews
from explore_cluster.crews.options import SELECTOR_MODEL
from explore_cluster.crews.selectors import Selector, make_selector
from explore_cluster.fleet.client.run_lease import RunLease
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.units import Route
from explore_cluster.kinds.arms.adapter import Adapter
from explore_cluster.kinds.arms.catalog import Catalog, WatchedCatalog
from explore_cluster.kinds.arms.experiment import RESUME_POLICY, ArmsExperiment, replicate_folder
from explore_cluster.kinds.arms.kind import ADAPTER_HANDLER
from explore_cluster.kinds.arms.track import ArmsBoundary, ArmsContext, ArmTrack
from explore_cluster.kinds.source import Source, plugin_name, read_source
from explore_cluster.models.metering import check_prices, for_program
from explore_cluster.runs.launch import Metering
from explore_cluster.runs.registry import KindName
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Fields, Manifest

OnBoundary = Callable[[ArmsBoundary], object]

log = logging.getLogger(__name__)


class ArmsDefinition:
    kind: KindName = "arms"
    resume_policy = RESUME_POLICY

    def __init__(
        self, source: Source, overrides: Sequence[str] = (), on_boundary: OnBoundary | None = None
    ) -> None:
        named = _with_adapter_named(source) if isinstance(source, Mapping) else source
        self.origin, self.folder, fields = read_source(named, overrides)
        self.experiment = validate(ArmsExperiment, fields, self.origin)
        self.name, self.longest_minutes = self.experiment.name, self.experiment.longest_minutes
        self.fields: Fields = self.experiment.model_dump(mode="json")
        self.on_boundary: OnBoundary = on_boundary or (lambda _: None)

    def changed_code(self, directory: RunDirectory, stored: Manifest) -> list[str]:
        bundle = gather(self.folder, stored.code.plugins, self.experiment.code.include, ())
        return stored.code.differences(bundle.code)

    def prepare(self, resumed: RunDirectory | None) -> "PreparedArms":
        try:
            return PreparedArms(self, resumed)
        except InputError as error:
            raise InputError(f"{self.origin}: {error}") from None


class PreparedArms:
    handler = ADAPTER_HANDLER

    def __init__(self, definition: ArmsDefinition, resumed: RunDirectory | None) -> None:
        self._definition = definition
        self._experiment = experiment = definition.experiment
        self.metering = _metering(experiment)
        code, built_in = experiment.code, built_ins().plugins.get(experiment.adapter)
        requirements = [*code.requirements, *(built_in.requirements if built_in else ())]
        self.bundle = gather(
            definition.folder, {"adapter": experiment.adapter}, code.include, requirements
        )
        self.settings = to_json(experiment.adapter_options).decode()
        self._adapter = adapter = Adapter(experiment, self.bundle)
        self.traits: Fields = {
            "episode_mode": adapter.grouped,
            "item_failure_policy": {
                k: a.item_failure_policy or adapter.policy for k, a in experiment.arms.items()
            },
        }
        self.crew_nodes = experiment.crew_nodes
        self._selectors = _selectors(experiment, definition.folder)
        self._catalogs: dict[str, tuple[Path, Catalog]] = {}
        for key, arm in experiment.arms.items():
            if arm.variant_catalog and arm.planner == "sweep":
                log.warning("Arm %s is a sweep, so it takes nothing from its variant_catalog.", key)
            elif arm.variant_catalog:
                self._catalogs[key] = self._open_catalog(key, arm.variant_catalog, resumed)

    def first_routes(self) -> set[Route]:
        seeds = self._adapter.list_seeds(1, derived_seed(self._experiment.seed, 0, 1))
        needs = self._experiment.resources.needs
        return {Route(seed.queue, seed.keys, needs(seed.resources)) for seed in seeds}

    def waves(
        self, directory: RunDirectory, lease: RunLease, limiter: SpendLimiter
    ) -> list[list[ArmTrack]]:
        experiment, frozen = self._experiment, self._experiment.replicates > 1
        catalogs = {
            key: WatchedCatalog(path, contents, _kept_copy(directory, key), frozen=frozen)
            for key, (path, contents) in self._catalogs.items()
        }
        context = ArmsContext(
            experiment, self._adapter, directory, lease, catalogs, self._definition.on_boundary
        )
        rounds = [
            [ArmTrack(context, key, n) for key in experiment.arms]
            for n in range(experiment.replicates)
        ]
        return (
            rounds if experiment.arms_together else [[track] for each in rounds for track in each]
        )

    def crews(
        self, directory: RunDirectory, lease: RunLease, limiter: SpendLimiter
    ) -> LiveCrews | None:
        if not self._selectors:
            return None
        return LiveCrews(self._selectors, self._experiment.seed, directory, lease, limiter)

    def _open_catalog(
        self, key: str, name: str, resumed: RunDirectory | None
    ) -> tuple[Path, Catalog]:
        """An arm's catalog path and contents. A resume reads the saved copy, as the file may be
        broken."""
        if not self._adapter.has("compile_variant"):
            raise InputError(
                f"arms.{key}.variant_catalog: the adapter has no compile_variant; add it"
            )
        path = self._definition.folder / Path(name).expanduser()
        kept = _kept_copy(resumed, key) if resumed else None
        return path, Catalog.read(kept if kept and kept.exists() else path)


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


def _with_adapter_named(given: Mapping[str, Any]) -> dict[str, Any]:
    fields = dict(given)
    if "adapter" in fields:
        fields["adapter"] = plugin_name(fields["adapter"], "adapter")
    return fields
