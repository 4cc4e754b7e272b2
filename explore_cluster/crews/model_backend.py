"""The agent's `model` backend: ask the cache, then the model, and else fall back."""

import contextlib
import json
import logging
import re
from pathlib import Path

import platformdirs
from pydantic import JsonValue

from explore_cluster.base.files import write_atomically
from explore_cluster.crews.decisions import CrewChoice, CrewState, Provenance, Source
from explore_cluster.crews.options import CrewOptions
from explore_cluster.crews.pinning import weights_digest
from explore_cluster.crews.policies import Pool, fewest_deaths
from explore_cluster.models.client import Models
from explore_cluster.models.errors import ModelError
from explore_cluster.models.reply import why_cut_short
from explore_cluster.models.table import Hosted, Script, Table
from explore_cluster.runs.spend.reservations import Account, LimiterChannel, SpendExhausted
from explore_cluster.runs.storage.manifest import digest_of

_INSTRUCTIONS = (
    "You pick a crew of compute nodes. `deaths` lists every live node, and how often it has died. "
    "Pick exactly `size` different nodes from it, those least likely to die next. "
    'Reply with JSON alone: {"crew": ["name", ...]}'
)
_REPLY_DEPENDS_ON = {"max_output_tokens", "reasoning_effort", "extra_body", "replies"}
_LIST_OF_NAMES = re.compile(r'\[(?:\s*"(?:[^"\\]|\\.)*"\s*,?)+\s*\]')
_LONGEST_REPLY = 2**20
_LONGEST_ENUM = 250  # Providers limit the size of a schema.

log = logging.getLogger(__name__)


class ModelBackend:
    def __init__(self, options: CrewOptions, name: str, table: Table) -> None:
        """It asks the server for the digest of its weights, which is pinned from then on."""
        if isinstance(table, Hosted):
            # The arm is idle until we answer, and the heuristic is at hand, so nothing is retried.
            seconds = min(options.timeout_seconds, table.timeout_seconds)
            ours = {"temperature": 0, "timeout_seconds": seconds, "max_retries": 0}
            table = table.model_copy(update=ours)
        self._name, self._table = name, table
        self._models: dict[str, Models] = {}
        hosted = table if isinstance(table, Hosted) else None
        digest = weights_digest(hosted) if hosted else None
        request = table.model_dump(include=_REPLY_DEPENDS_ON) | {"instructions": _INSTRUCTIONS}
        self.provenance = Provenance(
            policy=options.policy,
            size=options.size,
            backend="model",
            model=hosted.model if hosted else "(scripted)",
            base_url=hosted.base_url if hosted else None,
            weights_digest=digest,
            request_sha256=digest_of(request),
            exploratory=digest is None,
        )

    def choose(self, pool: Pool, channel: LimiterChannel, account: Account) -> CrewChoice:
        state = CrewState.of(pool, whole=True)
        question = json.dumps({"size": pool.size, "deaths": state.deaths}, ensure_ascii=False)
        path = self._cache_path(pool.seed, question)
        source: Source = "cache"
        if (crew := _recall(path, pool)) is None:
            try:
                crew, source = self._ask(pool, question, channel, account), "model"
            except (ModelError, SpendExhausted) as error:
                log.warning("The choice of a crew falls back to the heuristic: %s", error)
                crew = sorted(fewest_deaths(*pool))
                return CrewChoice(state=state, choice=crew, source="fallback", reason=str(error))
            _remember(path, crew)
        return CrewChoice(state=state, choice=crew, source=source)

    def _ask(
        self, pool: Pool, question: str, channel: LimiterChannel, account: Account
    ) -> list[str]:
        table, pinned = self._table, self.provenance.weights_digest
        if isinstance(table, Hosted) and pinned and weights_digest(table) != pinned:
            raise ModelError(f"models.{self._name}: its server no longer reports weights {pinned}")
        if account.track not in self._models:  # A script goes on from its last reply.
            self._models[account.track] = Models({self._name: table}, channel, account, "selector")
        model = self._models[account.track][self._name]
        messages = [{"role": "user", "content": question}]
        settled: dict[str, JsonValue] = {"seed": pool.seed, "temperature": 0}
        if isinstance(table, Hosted) and "response_format" not in table.extra_body:
            settled["response_format"] = _response_format(pool)
        reply = model.complete(_INSTRUCTIONS, messages, extra_body=settled)
        crew = _last_list_in(reply.text)
        if flaw := why_cut_short(reply, self._name) or pool.flaw_in(crew):
            raise ModelError(f"models.{self._name}: the answer is no crew, as {flaw}")
        return sorted(crew or ())

    def _cache_path(self, seed: int, question: str) -> Path | None:
        if isinstance(self._table, Script):  # Its replies do not depend on the question.
            return None
        identity = self.provenance.model_dump(exclude={"product_version"})
        name = digest_of(identity | {"seed": seed, "question": question})
        return platformdirs.user_cache_path("explore-cluster") / "crews" / f"{name}.json"


def _response_format(pool: Pool) -> JsonValue:
    """A JSON schema for the reply, as small models follow a format only if the server enforces
    it."""
    name: dict[str, JsonValue] = {"type": "string"}
    if len(pool.live) <= _LONGEST_ENUM:
        name["enum"] = list(pool.live)
    crew: JsonValue = {"type": "array", "items": name, "minItems": pool.size, "maxItems": pool.size}
    schema: JsonValue = {
        "type": "object",
        "properties": {"crew": crew},
        "required": ["crew"],
        "additionalProperties": False,
    }
    return {"type": "json_schema", "json_schema": {"name": "crew", "schema": schema}}


def _last_list_in(text: str) -> list[str] | None:
    """The last JSON list of names in a reply, which may have fences or reasoning around it."""
    with contextlib.suppress(IndexError, ValueError):
        return list(json.loads(_LIST_OF_NAMES.findall(text[-_LONGEST_REPLY:])[-1]))
    return None


def _recall(path: Path | None, pool: Pool) -> list[str] | None:
    with contextlib.suppress(OSError, ValueError):
        crew = json.loads(path.read_bytes()) if path else None
        return None if pool.flaw_in(crew) else crew
    return None


def _remember(path: Path | None, crew: list[str]) -> None:
    try:
        if path:
            write_atomically(path, json.dumps(crew).encode(), durable=False)
    except OSError as error:
        log.warning("The model's choice of a crew is not cached: %s", error)
