"""An episode's own folder in the run directory: its manifest, summary, trace and frames."""

import hashlib
import os
import shutil
from pathlib import Path

from pydantic import BaseModel

from explore_cluster.base.errors import DamagedRunError, InputError
from explore_cluster.base.files import as_file_name, make_folder
from explore_cluster.fleet.protocol.handlers import ARTIFACTS
from explore_cluster.kinds.episodes.experiment import RobotTable
from explore_cluster.kinds.episodes.jobs import TRACE, TRACK, EpisodeDelivery
from explore_cluster.kinds.episodes.options import EpisodeOptions, PolicyTable, Services
from explore_cluster.kinds.episodes.records import Trace
from explore_cluster.models.table import Script
from explore_cluster.runs.storage.directory import MANIFEST, RunDirectory, read_stored, write_stored
from explore_cluster.runs.storage.seals import seal_of
from explore_cluster.version import VERSION

SUMMARY = "summary.json"


class EpisodeManifest(BaseModel):
    run_id: str
    product_version: str = VERSION
    task: str
    seed: int
    policy: str | None = None
    policy_table: PolicyTable | None = None
    robot: RobotTable
    episode: EpisodeOptions
    services: Services
    models: dict[str, str]
    """For each role, the provider's name for the model, or `script`."""
    library_sha256: str | None
    code_sha256: str
    node: str


def folder_of(task: str, seed: int, policy: str | None = None) -> str:
    """Relative to the run directory."""
    name = as_file_name(task)
    if len(name.encode()) > 200:
        name = hashlib.sha256(task.encode()).hexdigest()
    return f"{TRACK}/{name}-seed-{seed}" + (f"/{as_file_name(policy)}" if policy else "")


def write_folder(
    directory: RunDirectory, manifest: EpisodeManifest, delivery: EpisodeDelivery
) -> dict[str, str]:
    """Write an episode's folder in place of any earlier one. Returns each file's SHA-256."""
    folder = directory / folder_of(manifest.task, manifest.seed, manifest.policy)
    if folder.exists():
        shutil.rmtree(folder)
    make_folder(folder)
    for name, kept in delivery.files.items():
        make_folder((folder / name).parent)
        os.link(directory / f"{ARTIFACTS}/{kept}", folder / name)
    write_stored(folder / MANIFEST, manifest)
    write_stored(folder / SUMMARY, delivery.summary)
    return {name: seal_of(folder / name) for name in (MANIFEST, SUMMARY, *delivery.files)}


def recorded_scripts(source: Path, task: str, seed: int) -> dict[str, Script]:
    """What each model said in a recorded episode. `source` is its folder, or its run's."""
    folder = source if (source / SUMMARY).exists() else source / folder_of(task, seed)
    if not (folder / TRACE).exists():
        raise InputError(
            f"script.replay: {source} has no recording of {task}, seed {seed}; "
            "give an episode's folder, or the directory of a run that has this episode"
        )
    try:
        turns = read_stored(Trace, folder / TRACE).turns
        roles = read_stored(EpisodeManifest, folder / MANIFEST).models
    except DamagedRunError as error:
        raise InputError(f"script.replay: {error}") from None

    def said(role: str) -> list[str]:
        return [call.reply for turn in turns for call in turn.service_calls if call.model == role]

    main = Script(replies=[turn.reply for turn in turns], verifier_replies=said("verifier"))
    others = (role for role in ("vision", "pointer") if role in roles)
    return {"main": main} | {role: Script(replies=said(role)) for role in others}
