"""Deciding whether a launch starts a run, resumes one or is refused. Nothing here writes."""

import logging
import re
import secrets
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

from explore_cluster.base.errors import InputError, encodable
from explore_cluster.fleet.local.cluster import (
    MAX_LOCAL_NODES,
    default_slots,
    divide_machine,
    too_small,
)
from explore_cluster.fleet.local.installing import require_server
from explore_cluster.fleet.protocol.code import unmet_requirements
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.resources import MAX_SLOTS, ONE_SLOT, Needs, Offer
from explore_cluster.fleet.protocol.settings import FleetSettings, read_settings
from explore_cluster.fleet.store.connection import Store
from explore_cluster.runs.data import RunData
from explore_cluster.runs.launch import Definition, Hosting, Launch, Metering, Prepared
from explore_cluster.runs.loop.crews import crew_nodes
from explore_cluster.runs.registry import KINDS
from explore_cluster.runs.resume_policy import ResumePolicy, refuse_changes
from explore_cluster.runs.storage.directory import MANIFEST, RunDirectory, reading
from explore_cluster.runs.storage.manifest import CodeChange, Extension, Manifest, digest_of, now

DEFAULT_ROOT = Path("runs")

log = logging.getLogger(__name__)


def new_run_id(name: str) -> str:
    slug = "-".join(re.findall("[a-z0-9]+", name.lower()))[:32]
    return "-".join(filter(None, [f"{datetime.now():%Y%m%d-%H%M%S}", slug, secrets.token_hex(3)]))


def stored_manifest(
    directory: RunDirectory, definition: Definition, data: RunData
) -> Manifest | None:
    """The manifest of the run in the directory, if there is one. It must be of this experiment."""
    if not directory.holds_run:
        return None
    manifest = directory.read_manifest()
    if manifest.kind != definition.kind:
        raise InputError(
            f"{directory.path} holds a run that `explore-cluster {KINDS[manifest.kind].command}` "
            "began; choose another --run-dir"
        )
    finished = manifest.status == "passed"
    changes = definition.resume_policy.refusals(
        manifest.experiment, definition.fields, finished=finished
    )
    with reading(directory / MANIFEST):
        refuse_changes(directory.path, changes)
    before, after = manifest.data, data.identities
    changed = (name for name in before | after if before.get(name) != after.get(name))
    refuse_changes(directory.path, (f"data.{name} has changed" for name in changed))
    return manifest


def extension_of(
    directory: RunDirectory, stored: Manifest, definition: Definition
) -> Extension | None:
    """What this launch adds to the stored run, if anything."""
    policy, had_passed = definition.resume_policy, stored.status == "passed"
    if not policy.extends:
        return None
    changes = policy.growth(stored.experiment, definition.fields)
    requests = policy.requests(directory, stored)
    if not (changes or requests):
        return None
    return Extension(at=now(), had_passed=had_passed, changes=changes, requests=requests)


def say_it_has_passed(directory: RunDirectory, stored: Manifest, definition: Definition) -> None:
    """Log that the run has already passed, with a warning if its code has changed since.

    Changed code is no error here, because programs read a result by launching the run again.
    """
    try:
        changed = ", ".join(definition.changed_code(directory, stored)[:5])
    except (InputError, OSError) as error:
        changed = str(error)
    if not changed:
        log.info("This run has already passed. To run it afresh, choose another --run-dir.")
        return
    log.warning(
        "The code has changed since %s passed (%s). Nothing was run, and this is the result of "
        "the old code. To run the new code, choose another --run-dir.",
        directory.path,
        changed,
    )


def check_fleet(launch: Launch, prepared: Prepared) -> None:
    read_settings(FleetSettings)
    if launch.local_slots is not None and not 1 <= launch.local_slots <= MAX_SLOTS:
        raise InputError(f"--local-slots must be from 1 to {MAX_SLOTS}, not {launch.local_slots}")
    _check_keys(launch, prepared.metering)
    if launch.address:
        Store.reach(launch.address, "this coordinator").close()
        return
    require_server()
    if (needed := crew_nodes(prepared)) > MAX_LOCAL_NODES:
        raise InputError(
            f"the crews need {needed:,} nodes, and a local cluster has at most {MAX_LOCAL_NODES}; "
            "make them smaller, or name a fleet with --redis"
        )
    if unmet := unmet_requirements(prepared.bundle.code.requirements):
        raise InputError(f"code.requirements: this machine lacks {unmet}, or add --install")


def local_nodes(
    launch: Launch, definition: Definition, prepared: Prepared, needs: Collection[Needs]
) -> list[Offer]:
    """The nodes to start on this machine. With no fleet, units of these needs must fit them."""
    if not (slots := launch.local_slots or (0 if launch.address else default_slots())):
        return []
    crews = 0 if launch.address else crew_nodes(prepared)
    whole = bool(definition.experiment.servers) or any(each != ONE_SLOT for each in needs)
    offers = divide_machine(slots, crews and max(crews, min(2, slots)), whole=whole)
    for each in () if launch.address else needs:
        if shortfall := offers[0].shortfall(each):
            raise InputError(f"resources: {too_small(shortfall)}")
    return offers


def new_manifest(
    run_id: str, definition: Definition, prepared: Prepared, data: RunData
) -> Manifest:
    return Manifest(
        run_id=run_id,
        kind=definition.kind,
        name=definition.name,
        started_at=now(),
        experiment=definition.fields,
        experiment_sha256=digest_of(definition.fields),
        traits=prepared.traits,
        data=data.identities,
        servers=data.servers,
        code=prepared.bundle.code,
        code_sha256=prepared.bundle.code.digest(),
        coordinator_code=prepared.coordinator_code if isinstance(prepared, Hosting) else {},
        folder=encodable(str(definition.folder)),
    )


def resumed_manifest(
    directory: RunDirectory,
    stored: Manifest,
    definition: Definition,
    prepared: Prepared,
    data: RunData,
    launch: Launch,
    extension: Extension | None,
) -> Manifest:
    of_traits = ResumePolicy(appendable=["*"] if extension else [])  # A new part has its own.
    refuse_changes(
        directory.path, of_traits.refusals(stored.traits, prepared.traits, finished=False)
    )
    manifest = new_manifest(stored.run_id, definition, prepared, data)
    manifest.started_at, manifest.journal_entries = stored.started_at, stored.journal_entries
    manifest.spend, manifest.spend_by_track = stored.spend, stored.spend_by_track
    manifest.active_minutes = directory.active_seconds(stored) / 60
    manifest.code_changes = list(stored.code_changes)
    manifest.extensions = [*stored.extensions, *filter(None, [extension])]
    servers = [f"servers.{n}" for n, was in stored.servers.items() if data.servers.get(n) != was]
    if files := stored.changed_files(manifest.code, manifest.coordinator_code) + servers:
        if not launch.allow_code_change:
            raise InputError(
                f"the code has changed since {directory.path} began ({', '.join(files[:5])}); "
                "add --allow-code-change to go on with it, or choose another --run-dir"
            )
        change = CodeChange(
            at=now(), before=stored.code_sha256, after=manifest.code_sha256, files=files
        )
        manifest.code_changes.append(change)
    if extension:
        log.info("This extends the run: %s.", extension)
    return manifest


def program_of(run_id: str, definition: Definition, prepared: Prepared, data: RunData) -> Program:
    experiment = definition.experiment
    return Program(
        run=run_id,
        handler=prepared.handler,
        settings=prepared.settings,
        code=prepared.bundle.code,
        models=dict(prepared.metering.on_nodes),
        max_units_per_runner=experiment.max_units_per_runner,
        resources=experiment.resources,
        data=data.sets,
        keep_output=experiment.keep_output,
        servers=experiment.servers,
        server_files=data.server_files,
    )


def _check_keys(launch: Launch, metering: Metering) -> None:
    """Check the API keys that this machine will use. A fleet's nodes check their own."""
    local = metering.on_nodes if launch.local_slots or not launch.address else {}
    for name, model in {**local, **metering.on_coordinator}.items():
        if model.endpoint and (problem := model.endpoint.key_problem()):
            raise InputError(f"models.{name}.api_key_env: {problem}; export the key in it")
