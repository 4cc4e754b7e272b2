"""What every view says about spend: one table, and the caveats that go with it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from explore_cluster.base.text import count, number
from explore_cluster.runs.caps import Figures, Spend


@dataclass(frozen=True)
class SpendTable:
    names: list[str]
    """The first columns, which say whose spend a row is."""
    figures: list[str]
    rows: list[list[str]]


def dollars(amount: float) -> str:
    """To the cent, and small sums to three digits."""
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${Decimal(f'{amount:#.3g}'):f}"


def has_calls(spend: Figures) -> bool:
    return bool(spend.calls or spend.open_calls)


def spend_line(spend: Spend) -> str:
    reserved = f", {dollars(spend.reserved_usd)} reserved" if spend.reserved_usd else ""
    return f"{_cost(spend)} in {count(spend.calls, 'call')}{reserved}"


def spend_table(spend: Spend, novelty_per_usd: Mapping[str, float | None]) -> SpendTable:
    """A row for each kind of call in each arm, and a sum wherever there are several."""
    by_arm, rated = bool(spend.by_arm), any(r is not None for r in novelty_per_usd.values())
    owners = [(arm, part, novelty_per_usd.get(arm)) for arm, part in spend.by_arm.items()]
    if len(owners) != 1 or owners[0][1].calls != spend.calls:
        owners.append(("(whole run)", spend, None))
    rows = []
    for owner, whole, rate in owners:
        parts: list[tuple[str, Figures]] = sorted(whole.by_kind.items())
        if len(parts) > 1:
            parts.append(("(all)", whole))
        for place, (kind, part) in enumerate(parts, 1):
            counts = [f"{n:,}" for n in (part.calls, part.tokens.input, part.tokens.output)]
            value = number(rate) if rate is not None and place == len(parts) else ""
            rows.append([*[owner] * by_arm, kind, *counts, _cost(part), *[value] * rated])
    figures = ["calls", "tokens in", "tokens out", "cost", *["novelty per $"] * rated]
    return SpendTable([*["arm"] * by_arm, "kind"], figures, rows)


def spend_notes(spend: Spend) -> Iterator[str]:
    """Caveats on the cost, such as calls that had no price or are still open."""
    if spend.scripted_calls:
        yield f"A script, and no model, answered {count(spend.scripted_calls, 'call')}."
    if spend.refused_calls:
        yield f"The provider refused {count(spend.refused_calls, 'call')}, which cost nothing."
    if spend.unpriced_calls:
        yield (
            f"The cost leaves out {count(spend.unpriced_calls, 'unpriced call')}: "
            "the reply was lost or had no usage, or the model's price is not known."
        )
    if spend.open_calls:
        yield f"The end of {count(spend.open_calls, 'call')} is not yet known."
    if spend.reserved_usd or spend.reserved_tokens:
        worst = [dollars(spend.reserved_usd)] if spend.reserved_usd else []
        worst += [count(spend.reserved_tokens, "token")] if spend.reserved_tokens else []
        yield f"The worst case of those calls, {' and '.join(worst)}, counts against the caps."


def spend_samples(
    spend: Spend, read: Callable[[Figures], float]
) -> Iterator[tuple[str, str, float]]:
    """One figure by arm and kind of call, in parts that add up to the run's."""
    for kind, whole in spend.by_kind.items():
        parts = {
            arm: each.by_kind[kind] for arm, each in spend.by_arm.items() if kind in each.by_kind
        }
        yield from ((arm, kind, read(part)) for arm, part in parts.items())
        if whole.calls + whole.open_calls > sum(p.calls + p.open_calls for p in parts.values()):
            yield "", kind, read(whole) - sum(map(read, parts.values()))


def _cost(part: Figures) -> str:
    unknown = part.unpriced_calls and not part.cost_usd
    return "unknown" if unknown else dollars(part.cost_usd)
