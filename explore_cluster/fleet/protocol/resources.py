"""What a unit needs of a node, and what a node offers. lua/resources.lua does the accounting."""

from collections.abc import Mapping, Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, Field

from explore_cluster.base.inputs import Options
from explore_cluster.base.text import count

MAX_SLOTS = 1024
MAX_GPUS = 256
MAX_MEMORY_MIB = 2**26
WHOLE_GPU = 1000
"""GPUs are counted in thousandths, so that shares add up exactly."""


class Needs(NamedTuple):
    slots: int = 1
    memory_mib: int = 0
    milli_gpus: int = 0

    def __str__(self) -> str:
        parts = [count(self.slots, "slot")]
        parts += [f"{self.memory_mib:,} MiB"] if self.memory_mib else []
        return ", ".join(parts + ([_gpus(self.milli_gpus)] if self.milli_gpus else []))

    def encoded(self) -> str:
        """As the script takes it. It is empty for the usual unit."""
        return "" if self == ONE_SLOT else ",".join(map(str, self))

    @classmethod
    def decoded(cls, text: str) -> Self:
        return cls(*map(int, filter(None, text.split(","))))


ONE_SLOT = Needs()


def _check_gpus(gpus: float) -> float:
    if gpus > 1 and gpus % 1:
        raise ValueError("give a whole number of GPUs, or a share of one, such as 0.25")
    return gpus


Gpus = Annotated[float, Field(ge=0, le=MAX_GPUS), AfterValidator(_check_gpus)]


def in_thousandths(gpus: float) -> int:
    """Rounded down, so that three thirds fit one GPU."""
    return max(1, int(gpus * WHOLE_GPU + 1e-6)) if gpus else 0


class Resources(Options):
    cpus: int = Field(default=1, ge=1, le=MAX_SLOTS)
    """The slots that a unit takes."""

    memory_mib: int | None = Field(default=None, ge=1, le=MAX_MEMORY_MIB)
    """The memory that is set aside for a unit. One that uses more is killed."""

    gpus: Gpus = 0
    """Whole GPUs, or a share of one, such as 0.25."""

    def needs(self, own: Mapping[str, float | None] | None = None) -> Needs:
        """With `own`, a unit's own checked fields, laid over these."""
        asked = self.model_copy(update=own) if own else self
        return Needs(asked.cpus, asked.memory_mib or 0, in_thousandths(asked.gpus))


class Offer(BaseModel):
    """All that a node has, whether or not it is in use."""

    slots: int
    memory_mib: int = 0
    gpus: list[str] = []

    @staticmethod
    def total(offers: Sequence["Offer"]) -> "Offer":
        return Offer(
            slots=sum(offer.slots for offer in offers),
            memory_mib=sum(offer.memory_mib for offer in offers),
            gpus=[gpu for offer in offers for gpu in offer.gpus],
        )

    def shortfall(self, needs: Needs) -> str | None:
        """Why a unit could not run here even alone."""
        if needs.slots > self.slots:
            return f"it has {count(self.slots, 'slot')}, and a unit needs {needs.slots}"
        if needs.memory_mib > self.memory_mib:
            return (
                f"it has {self.memory_mib:,} MiB of memory, and a unit needs {needs.memory_mib:,}"
            )
        if needs.milli_gpus > WHOLE_GPU * len(self.gpus):
            return (
                f"it has {count(len(self.gpus), 'GPU')}, and a unit needs {_gpus(needs.milli_gpus)}"
            )
        return None


def _gpus(milli_gpus: int) -> str:
    whole, share = divmod(milli_gpus, WHOLE_GPU)
    return f"{share / WHOLE_GPU:g} of a GPU" if share else count(whole, "GPU")
