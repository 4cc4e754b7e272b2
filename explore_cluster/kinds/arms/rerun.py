"""`rerun`: one stored unit, run again on this machine. Nothing is written to the run."""

import contextlib
import json
import logging
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr
from rich.console import RenderableType

from explore_cluster.base.errors import InputError
from explore_cluster.base.stacks import as_traceback
from explore_cluster.base.text import shortened
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.fleet.protocol.code import Bundle, gather, software_of
from explore_cluster.fleet.protocol.program import Program
from explore_cluster.fleet.protocol.units import Unit
from explore_cluster.kinds.arms import origins
from explore_cluster.kinds.arms.definition import PICKLED_FOLDER, ArmsDefinition
from explore_cluster.kinds.arms.experiment import ArmsExperiment
from explore_cluster.kinds.arms.kind import ADAPTER_HANDLER
from explore_cluster.kinds.arms.ledger import MemoryLedger, credit
from explore_cluster.kinds.arms.records import UnitEntry
from explore_cluster.kinds.arms.report.replicates import stored_replicates
from explore_cluster.kinds.arms.unit_builder import UnitBuilder, entry_of
from explore_cluster.models.metering import for_program
from explore_cluster.models.table import Hosted
from explore_cluster.reports.results import Printed
from explore_cluster.reports.terminal import line, spend_parts
from explore_cluster.runs.caps import Spend
from explore_cluster.runs.foreground import run_in_foreground
from explore_cluster.runs.launch import Metering
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.manifest import Manifest
from explore_cluster.runs.storage.nodes import read_nodes
from explore_cluster.runs.surroundings import surroundings

_NOT_COMPARED = {"duration_minutes", "node", "attempt", "novel_value", "retryable_infra_error"}
_WIDEST_RECORD, _MOST_RECORDS = 2000, 20

log = logging.getLogger(__name__)


class Rerun(Printed):
    same: bool
    """Whether the records equal the stored ones, apart from where and how long they ran."""
    differing_fields: list[str]
    records: list[dict[str, Any]]
    traceback: str | None
    notes: list[str]
    """How this machine's code and packages differ from the run's."""
    spend: Spend
    _stored_count: int = PrivateAttr()

    def _parts(self) -> Iterator[RenderableType]:
        if self.same:
            yield line("The same as in the run.", "bold")
        elif len(self.records) != self._stored_count:
            yield line(
                f"Not the same: the run had {self._stored_count:,} of these records.", "bold"
            )
        else:
            yield line(f"Not the same as in the run: {', '.join(self.differing_fields)}.", "bold")
        for record in self.records[:_MOST_RECORDS]:
            yield line(shortened(json.dumps(record, ensure_ascii=False), _WIDEST_RECORD))
        if (more := len(self.records) - _MOST_RECORDS) > 0:
            yield line(f"and {more:,} more; --json has them all", "dim")
        if self.traceback:
            yield line(
                f"\n{(as_traceback(self.traceback) if self._died else None) or self.traceback}"
            )
        yield from spend_parts(self.spend, {})

    @property
    def _died(self) -> bool:
        return self.records[0]["execution_status"] in ("timeout", "crashed")


def rerun_unit(
    directory: RunDirectory,
    manifest: Manifest,
    unit_id: str,
    *,
    folder: Path | None,
    install: bool,
    confirm: Callable[[str], None],
) -> Rerun:
    place, stored = _find(directory, manifest, unit_id)
    if (job := origins.job_of(directory, stored)) is None:
        why = "its item was invalid" if stored.refused_item else "it was stored without its item"
        raise InputError(f"unit {place} cannot run again, as {why}")
    with contextlib.ExitStack() as undo:
        # For classes that came from a script or a notebook.
        sys.path.append(defined := str(directory / PICKLED_FOLDER))
        undo.callback(sys.path.remove, defined)
        folder = folder.absolute() if folder else _folder_of(directory, manifest)
        sys.path.append(str(folder))
        undo.callback(sys.path.remove, str(folder))
        with contextlib.chdir(folder):
            definition = ArmsDefinition(manifest.experiment)
        experiment = definition.experiment
        undo.enter_context(surroundings(definition, install=install))
        bundle = _code_in(folder, manifest, experiment)
        builder = UnitBuilder(experiment, manifest.run_id, *place[:2], job.policy, bool(job.group))
        unit = builder.again(job)
        notes = list(_differences(directory, manifest, bundle, stored.node))
        for note in notes:
            log.warning("Note: %s", note)
        if risks := list(_risks(experiment, unit, stored)):
            confirm(f"Unit {place} {', and '.join(risks)}")
        program, metering = _program(manifest, experiment, bundle, place.arm_key, job.folder)
        scratch = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="rerun-")))
        result, spend = run_in_foreground(program, bundle, unit, metering, scratch)
    return _compared(directory, place, stored, entry_of(unit, result, ()), notes, spend)


def _find(
    directory: RunDirectory, manifest: Manifest, unit_id: str
) -> tuple[origins.UnitId, UnitEntry]:
    replicates = {(r.arm_key, r.replicate): r for r in stored_replicates(directory, manifest)}
    place = origins.UnitId.parse(unit_id)
    if place and (own := replicates.get(place[:2])) and 0 < place.epoch <= own.checkpoint.epoch:
        for entry in own.history.entries_at(place.epoch, {place.position}, UnitEntry).values():
            return place, entry
    raise InputError(
        f"the run has no unit {unit_id!r:.200}; an id is ARM/REPLICATE/EPOCH/POSITION, and "
        "`findings`, `explain` and `export --with-items` print them"
    )


def _folder_of(directory: RunDirectory, manifest: Manifest) -> Path:
    """Where the experiment was, or else, as it may have moved, a folder nearby with its code."""
    nearby = [Path.cwd(), *directory.path.parents[:2]]
    places = [Path(manifest.folder), *nearby] if manifest.folder else nearby
    places = [place for place in places if place.is_dir()]
    having = (p for p in places if any((p / file).exists() for file in manifest.code.files))
    return next(having, places[0])


def _code_in(folder: Path, manifest: Manifest, experiment: ArmsExperiment) -> Bundle:
    code = manifest.code
    try:
        return gather(folder, code.plugins, experiment.code.include, code.requirements)
    except InputError as error:
        raise InputError(f"{error}. If the experiment is elsewhere, give --folder") from None


def _differences(
    directory: RunDirectory, manifest: Manifest, bundle: Bundle, node: str | None
) -> Iterator[str]:
    if changed := manifest.code.differences(bundle.code):
        yield f"the code has changed since the run: {', '.join(changed[:5])}"
    here = software_of(bundle.code, (bundle.contents[path] for path in bundle.origins))
    for there in [each for each in read_nodes(directory) if each.node == node][-1:]:
        ours, theirs = ({"Python": each.python} | each.packages for each in (here, there))
        for name in ours | theirs:
            if ours.get(name) != theirs.get(name):
                had, has = theirs.get(name, "(none)"), ours.get(name, "none")
                yield f"node {node} had {name} {had}, and this machine has {has}"


def _risks(experiment: ArmsExperiment, unit: Unit, stored: UnitEntry) -> Iterator[str]:
    if paid := [name for name, table in experiment.models.items() if isinstance(table, Hosted)]:
        yield f"may call models.{', models.'.join(paid)}, which the run's spend will not count"
    if stored.owned_keys:
        keys = ", ".join(stored.owned_keys)
        yield f"holds {keys}, which a node owned, and nothing here keeps other units off it"
    if device := built_ins().device_of(unit.queue):
        yield f"is for a physical {device.noun}, {unit.queue}"


def _program(
    manifest: Manifest, experiment: ArmsExperiment, bundle: Bundle, arm: str, track: str
) -> tuple[Program, Metering]:
    settings = experiment.adapter_settings()
    settings.by_arm = {arm: settings.by_arm[arm]}
    program = Program(
        run=manifest.run_id,
        handler=ADAPTER_HANDLER,
        settings=settings.model_dump_json(),
        code=bundle.code,
        models=for_program(experiment.models),
    )
    return program, Metering(experiment.spend, {track: experiment.arms[arm].spend})


def _compared(
    directory: RunDirectory,
    place: origins.UnitId,
    stored: UnitEntry,
    fresh: UnitEntry,
    notes: list[str],
    spend: Spend,
) -> Rerun:
    credit(MemoryLedger(), place.epoch, [fresh], for_router=False)
    before, after = (list(origins.with_origins(directory, place, each)) for each in (stored, fresh))
    differing: dict[str, None] = {}
    for old, new in zip(before, after, strict=False):
        died = old["execution_status"] in ("timeout", "crashed")  # Its message is the node's.
        names = ["execution_status"] if died else [n for n in old | new if n not in _NOT_COMPARED]
        differing |= {name: None for name in names if old.get(name, ...) != new.get(name, ...)}
    same = len(before) == len(after) and not differing
    for number, row in enumerate(after):  # Only the run's ledger knows what was new.
        row["novel_value"] = before[number]["novel_value"] if same else None
    rerun = Rerun(
        records=after,
        same=same,
        differing_fields=list(differing),
        traceback=fresh.traceback,
        notes=notes,
        spend=spend,
    )
    rerun._stored_count = len(before)
    return rerun
