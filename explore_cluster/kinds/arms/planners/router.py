"""The router's statistics: how much each family has yielded, which decides whose units go first."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterable

from pydantic import BaseModel

from explore_cluster.kinds.arms.ledger import RouterSample, total

NEVER_RUN = 1e300
_SHORTEST_MINUTES = 0.001 / 60


class FamilyStatistics(BaseModel):
    runs: int
    novelty_rate: float
    accept_rate_ema: float
    value_rate_ema: float
    duration_ema: float
    infra_ema: float


class Router(BaseModel):
    """Each family's statistics. `probes` is the number of samples that it has learnt from."""

    probes: int = 0
    families: dict[str, FamilyStatistics] = {}

    def learn(self, samples: Iterable[RouterSample]) -> None:
        """Update each family's statistics from one epoch's samples."""
        by_family = defaultdict(list)
        for sample in samples:
            by_family[sample.family].append(sample)
            self.probes += 1
        for family, own in by_family.items():
            self.families[family] = _updated(self.families.get(family), own)

    def routing_value(self, family: str) -> float:
        known = self.families.get(family)
        if known is None:
            return NEVER_RUN
        ucb = min(1.5, 0.6 * math.sqrt(math.log(1 + self.probes) / (known.runs + 1)))
        promise = max(0.05, known.novelty_rate) * max(0.05, 1 + ucb - 0.5 * known.infra_ema)
        return known.value_rate_ema * promise

    def gain(self, family: str, epoch: int) -> float:
        """How much a variant of the family is worth trying in this epoch."""
        known = self.families.get(family)
        gain = 1.0
        if known is None:
            gain += 1.25
        else:
            gain += min(1.25, max(0, 1.25 * known.novelty_rate))
            gain += 0.25 if known.accept_rate_ema <= 0.5 else 0
        return round(gain + min(0.5, 0.03 * (epoch - 1)), 4)

    def ranked(self, families: Iterable[str], epoch: int) -> list[tuple[str, float]]:
        """Families and their gains, best first. Ties break differently in each epoch."""

        def order(pair: tuple[str, float]) -> tuple[float, int, str]:
            name, gain = pair
            digest = hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()
            return -gain, int(digest[:8], 16) * (2 * epoch + 1) % 1_000_003, name

        return sorted(((family, self.gain(family, epoch)) for family in families), key=order)


def _updated(old: FamilyStatistics | None, samples: list[RouterSample]) -> FamilyStatistics:
    def mean(values: Iterable[float]) -> float:
        return total(values) / len(samples)

    def blended(field: str, latest: float) -> float:
        return round(latest if old is None else 0.7 * getattr(old, field) + 0.3 * latest, 4)

    minutes = [max(sample.minutes, _SHORTEST_MINUTES) for sample in samples]
    rate = mean(sample.raw / spent for sample, spent in zip(samples, minutes, strict=True))
    novelty = mean(sample.novel / sample.raw for sample in samples if sample.raw > 0)
    acceptance = sum(sample.accepted for sample in samples) / sum(
        sample.judged for sample in samples
    )
    infra = mean(sample.infra_error for sample in samples)
    return FamilyStatistics(
        runs=len(samples) + (old.runs if old else 0),
        novelty_rate=round(novelty, 4),
        accept_rate_ema=blended("accept_rate_ema", acceptance),
        value_rate_ema=blended("value_rate_ema", rate),
        duration_ema=blended("duration_ema", mean(minutes)),
        infra_ema=round(0.5 * (old.infra_ema if old else 0) + 0.5 * infra, 4),
    )
