"""What tokens cost: by the model's table, or else by genai-prices."""

import contextlib
from decimal import Decimal

from explore_cluster.models.table import Hosted
from explore_cluster.runs.caps import Tokens

_USUAL_TIERS = ("default", "priority")
"""Service tiers that a provider may use for any request, whichever tier it asked for."""


def cost_of(
    table: Hosted, tokens: Tokens, tier: str | None = None, *, hour_cache: bool = False
) -> Decimal | None:
    """None if no price is known. `tier` is the service tier that served the call, if known."""
    asked = _asked_tier(table)
    if table.usd_per_million_input is None:
        return _listed_cost(table, tokens, tier or asked, hour_cache)
    usual = Decimal(str(table.usd_per_million_input))

    def price(given: float | None) -> Decimal:
        return usual if given is None else Decimal(str(given))

    # The table's prices are for the tier that it asks for. Where it has none for a cache write or
    # another tier, scale them by the ratio that genai-prices has.
    written = tokens.cache_write * price(table.usd_per_million_cache_write)
    if written and table.usd_per_million_cache_write is None:
        plain = Tokens(input=tokens.cache_write)
        cached = Tokens(input=plain.input, cache_write=plain.input)
        dearer = _listed_cost(table, cached, asked, hour_cache)
        written = _marked_up(written, dearer, _listed_cost(table, plain, asked))
    cost = (
        (tokens.input - tokens.cache_read - tokens.cache_write) * usual
        + tokens.cache_read * price(table.usd_per_million_cache_read)
        + written
        + tokens.output * price(table.usd_per_million_output)
    )
    if cost and tier and tier != asked:
        dearer = _listed_cost(table, tokens, tier)
        cost = _marked_up(cost, dearer, _listed_cost(table, tokens, asked))
    return cost.scaleb(-6)


def worst_cost(table: Hosted, most: Tokens, *, hour_cache: bool = False) -> Decimal | None:
    """The cost of so many tokens, whichever tier serves them and however the cache treats them."""
    ways = [{}, {"cache_write": most.input}, {"cache_read": most.input}]
    costs = [
        cost_of(table, most.model_copy(update=way), tier, hour_cache=hour_cache)
        for way in ways
        for tier in {_asked_tier(table), *_USUAL_TIERS}
    ]
    return max((cost for cost in costs if cost is not None), default=None)


def _asked_tier(table: Hosted) -> str:
    tier = table.extra_body.get("service_tier")
    return tier if isinstance(tier, str) else "default"


def _marked_up(cost: Decimal, dearer: Decimal | None, usual: Decimal | None) -> Decimal:
    return round(cost * dearer / usual, 6) if dearer and usual and dearer > usual else cost


_UNLISTED: set[tuple[str, str | None]] = set()
"""Models and URLs that genai-prices lacks. They are remembered because a failed lookup is slow."""


def _listed_cost(
    table: Hosted, tokens: Tokens, tier: str, hour_cache: bool = False
) -> Decimal | None:
    import genai_prices

    for url in (table.base_url, None):  # Behind a proxy, the model's name must tell its provider.
        if (table.model, url) in _UNLISTED:
            continue
        usage = genai_prices.Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
            cache_write_1h_tokens=tokens.cache_write if hour_cache else 0,
        )
        with contextlib.suppress(LookupError):
            return genai_prices.calc_price(
                usage, table.model, provider_api_url=url, price_context={"service_tier": tier}
            ).total_price
        _UNLISTED.add((table.model, url))
    return None
