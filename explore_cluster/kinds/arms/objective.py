"""An experiment's objective: the number in each record that arms try to lower or raise."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from explore_cluster.base.inputs import Options, suggest
from explore_cluster.kinds.arms.records import Record

_OUR_NUMBERS = ("duration_minutes", "raw_value", "novel_value")
_LARGEST = 1e300  # Means of anything below this stay finite.


class Objective(Options):
    field: str = Field(min_length=1, max_length=200)
    """The field of the records that holds the number."""

    goal: Literal["minimize", "maximize"]
    """Whether a lower or a higher number is better."""

    @property
    def sign(self) -> int:
        """The factor that makes higher better."""
        return 1 if self.goal == "maximize" else -1

    def value_of(self, record: Record) -> float | None:
        """None if the record has no finite number there. NaN is stored as text, so it is none."""
        ours = self.field in _OUR_NUMBERS
        value = getattr(record, self.field) if ours else record.private.get(self.field)
        if record.failed or isinstance(value, bool) or not isinstance(value, int | float):
            return None
        return float(value) if abs(value) < _LARGEST else None

    def absence_from(self, records: Iterable[Record]) -> str | None:
        """A warning, if some of these records are results and none of them has the field."""
        results = [record for record in records if record.execution_status == "ok"]
        names = {name: None for record in results for name in record.private}
        if not results or self.field in names:
            return None
        return f'no record of epoch 1 has the field "{self.field}"; {suggest(self.field, names)}'
