"""The handler of an arm's units. It constructs the user's adapter once, and runs jobs on it."""

import functools
import importlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from explore_cluster.base.files import inside
from explore_cluster.base.methods import Method
from explore_cluster.base.plain import Malformed
from explore_cluster.fleet.protocol import sandboxing
from explore_cluster.fleet.protocol.data import data_keyword
from explore_cluster.fleet.protocol.handlers import Attempt, HandlerContext
from explore_cluster.fleet.protocol.units import AttemptOutcome
from explore_cluster.kinds.arms.items import JOB, AdapterSettings, Identity
from explore_cluster.kinds.arms.records import RECORDS, Record
from explore_cluster.models.client import Models
from explore_cluster.models.metering import tables_of
from explore_cluster.runs.spend.reservations import Account
from explore_workers.adapter.calls import AdapterCalls
from explore_workers.adapter.group import EpisodeGroup

_MAX_UNIT_MIB = 32


class AdapterHandler:
    def __init__(self, context: HandlerContext) -> None:
        settings = AdapterSettings.model_validate_json(context.program.settings)

        @functools.cache  # Arms with the same options share an adapter.
        def methods_with(options: str) -> Callable[[str], Method]:
            adapter = context.plugin("adapter")(**json.loads(options))
            return functools.cache(lambda name: Method(getattr(adapter, name)))

        self._methods = {
            arm: methods_with(json.dumps(settings.shared | own))
            for arm, own in settings.by_arm.items()
        }
        self._context, self._roots = context, dict[str, Path]()
        self._unsandboxed, self._data = sandboxing.is_turned_off(), data_keyword()
        self._tables = tables_of(context.program)
        if any(model.endpoint for model in context.program.models.values()):
            # This takes a second, which belongs to start-up and not to the first item or arm.
            importlib.import_module("explore_cluster.models.chat")
        self._branch = f"{context.node}-slot-{context.slot}"

    def __call__(self, attempt: Attempt) -> tuple[AttemptOutcome, bytes]:
        job = JOB.validate_json(attempt.payload)
        account = _account(job.folder, job.arm)
        models = Models(self._tables, attempt, account, "agent", in_unit=True)
        keywords = {
            "run_root": self._run_root(job.folder),
            "arm": job.arm,
            "epoch": job.epoch,
            "branch_id": self._branch,
            "fence": attempt.fence,
            "models": models,
            **self._data,
        }
        calls = AdapterCalls(
            self._methods[job.arm], job, attempt, keywords, sent=self._context.sent
        )
        records = calls.execute(job.members[0]) if job.group is None else EpisodeGroup(calls).run()
        for record in records if self._unsandboxed else ():
            record.private["unsandboxed"] = True
        if models.exhausted:  # Even if the adapter caught the error: its work was cut short.
            return AttemptOutcome(status="ok"), _encoded(Record.skipped(job))
        body = _encoded(records)
        if len(body) > _MAX_UNIT_MIB * 2**20:
            error = Malformed(f"the unit's records are over the size limit of {_MAX_UNIT_MIB} MiB")
            records = [calls.failure(error, Identity.of(job.members[0].item), None)]
            body = _encoded(records)
        return calls.outcome(records), body

    def _run_root(self, folder: str) -> Path:
        if folder not in self._roots:
            self._roots[folder] = inside(self._context.run_folder, folder)
        if not os.access(self._roots[folder], os.F_OK):  # An adapter may have removed it.
            self._roots[folder].mkdir(parents=True, exist_ok=True)
        return self._roots[folder]


@functools.cache
def _account(folder: str, arm: str) -> Account:
    return Account(track=folder, arm=arm)


def _encoded(records: list[Record]) -> bytes:
    return RECORDS.serializer.to_json(records, exclude_defaults=True)
