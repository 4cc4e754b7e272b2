"""The report's figures that need every record, gathered in one pass and in bounded memory."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel

from explore_cluster.kinds.arms.experiment import replicate_folder
from explore_cluster.kinds.arms.records import AdapterError
from explore_cluster.kinds.arms.report.finds import Find, Finds
from explore_cluster.kinds.arms.report.replicates import ArmResult, VariantChoice
from explore_cluster.reports.html.timeline import Timeline
from explore_cluster.runs.storage.directory import RunDirectory
from explore_cluster.runs.storage.history import History

_MOST_ERROR_GROUPS = 2000
_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+")


class _Record(BaseModel):
    """The fields that a report needs. Leaving out the rest makes reading much quicker."""

    item_id: str
    family: str
    artifacts: dict[str, str] | None = None
    variant_spec_id: str | None = None
    execution_status: str = "ok"
    adapter_error: AdapterError | None = None
    raw_value: float = 0
    novel_value: float = 0


class _Entry(BaseModel):
    records: list[_Record]
    node: str | None = None
    began: int | None = None
    seconds: float = 0


@dataclass
class VariantTotals:
    """The totals of one spec in one arm, summed over the replicates that chose it."""

    arm_key: str
    first_choice: VariantChoice
    replicates: int = 0
    records: int = 0
    errors: int = 0
    raw_value: float = 0
    novel_value: float = 0


@dataclass
class ErrorGroup:
    """Errors of one type whose messages differ in nothing but numbers."""

    status: str
    first: AdapterError
    first_item: str
    varied: bool = False
    arms: Counter[str] = field(default_factory=Counter)


class RecordTally:
    def __init__(self, directory: RunDirectory, replicates: Sequence[ArmResult]) -> None:
        self.timeline, self.finds = Timeline(), Finds()
        self.last_work = 0
        """When the last unit ended, in milliseconds since 1970."""
        self.variants: dict[tuple[str, str], VariantTotals] = {}
        self.errors: dict[tuple[str, str, str], ErrorGroup] = {}
        self.ungrouped_errors = 0
        for replicate in replicates:
            self._add_replicate(directory, replicate)

    def _add_replicate(self, directory: RunDirectory, replicate: ArmResult) -> None:
        arm = replicate.arm_key
        for choice in replicate.variants:
            self.variants.setdefault(
                (arm, choice.spec_id), VariantTotals(arm, choice)
            ).replicates += 1
        history = History(directory, replicate_folder(arm, replicate.replicate))
        # Only as far as the result goes, for a run that is still going may have gone further.
        for epoch in range(1, replicate.epoch_count + 1):
            for entry in history.entries(epoch, _Entry):
                if entry.node is not None and entry.began is not None:
                    self.timeline.add(entry.node, arm, entry.began, entry.seconds)
                    self.last_work = max(self.last_work, entry.began + int(entry.seconds * 1000))
                for record in entry.records:
                    self._add_record(arm, record)
                    if record.artifacts and record.novel_value > 0:
                        self._add_find(replicate, epoch, record)

    def _add_find(self, replicate: ArmResult, epoch: int, record: _Record) -> None:
        files = (record.artifacts or {}).values()
        if file := next((each for each in files if each.lower().endswith(".png")), None):
            find = Find(file, record.novel_value, record.family, replicate.replicate, epoch)
            self.finds.add(replicate.arm_key, find)

    def _add_record(self, arm: str, record: _Record) -> None:
        if record.adapter_error:
            self._add_error(arm, record, record.adapter_error)
        if record.variant_spec_id is None or record.execution_status == "skipped":
            return
        if variant := self.variants.get((arm, record.variant_spec_id)):
            variant.records += 1
            variant.errors += record.adapter_error is not None
            variant.raw_value += record.raw_value
            variant.novel_value += record.novel_value

    def _add_error(self, arm: str, record: _Record, error: AdapterError) -> None:
        key = record.execution_status, error.type, _NUMBERS.sub("0", error.message)
        if key not in self.errors:
            if len(self.errors) == _MOST_ERROR_GROUPS:
                self.ungrouped_errors += 1
                return
            self.errors[key] = ErrorGroup(record.execution_status, error, record.item_id)
        group = self.errors[key]
        group.arms[arm] += 1
        group.varied |= error.message != group.first.message
