"""`models["main"].complete(system, messages)`, in a runner or on the coordinator."""

import json
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

from pydantic import JsonValue

from explore_cluster.base.inputs import suggest
from explore_cluster.models.metering import check_price_for
from explore_cluster.models.prompt import Messages, Part, Prompt
from explore_cluster.models.reasoning import answer_in
from explore_cluster.models.reply import Reply, tool_call
from explore_cluster.models.table import Script, ScriptedToolCall, Table, check_extra_body
from explore_cluster.models.transcript import Transcript
from explore_cluster.runs.caps import CallKind, Tokens
from explore_cluster.runs.spend.reservations import Account, LimiterChannel, Reserver

if TYPE_CHECKING:
    from explore_cluster.models.gateway.server import Gateway

_END_OF_SCRIPT = "<finish>the script has ended</finish>"


class Model:
    def __init__(
        self,
        name: str,
        table: Table,
        reserver: Reserver,
        kind: CallKind,
        transcript: Transcript | None = None,
    ) -> None:
        self._transcript = transcript
        self._name, self._table, self._reserver, self._kind = name, table, reserver, kind
        script = table if isinstance(table, Script) else None
        self._replies = enumerate(script.replies if script else (), 1)
        self._verdicts = iter(script.verifier_replies if script else ())

    def complete(
        self,
        system: str | None,
        messages: Messages,
        *,
        kind: CallKind | None = None,
        extra_body: Mapping[str, JsonValue] | None = None,
        tools: Sequence[Part] = (),
    ) -> Reply:
        """Ask the model. A message's `content` is text, or a list of text and image parts.

        Raises `SpendExhausted`, `ModelUnavailable`, `ContextOverflow` or another `ModelError`.
        """
        prompt, kind = Prompt(system, messages, tools), kind or self._kind
        if self._transcript is None:
            return self._ask(prompt, kind, extra_body)
        call = self._transcript.begin("chat/completions", prompt.fields)
        try:
            call.note(reply := self._ask(prompt, kind, extra_body))
        except Exception as error:
            call.error = str(error)
            raise
        return reply

    def gateway(
        self, max_calls: int | None = None, max_cost_usd: float | None = None, *, per: str = "cell"
    ) -> "Gateway":
        """A gateway to this model, for `Kernel(gateway=…)`. Use it in a `with` block."""
        from explore_cluster.models.gateway.allowance import Allowance
        from explore_cluster.models.gateway.server import Gateway

        check_price_for(f"max_cost_usd_per_{per}", max_cost_usd, self._name, self._table)
        kind: CallKind = "proposal" if self._kind == "proposal" else "agent"
        table, allowance = self._table, Allowance(max_calls, max_cost_usd, per)
        model = (lambda: self._replay(kind)) if isinstance(table, Script) else table
        return Gateway(self._name, model, self._reserver, kind, allowance)

    def _ask(
        self, prompt: Prompt, kind: CallKind, extra_body: Mapping[str, JsonValue] | None
    ) -> Reply:
        if isinstance(self._table, Script):
            return self._replay(kind)
        from explore_cluster.models.chat import ModelCall
        from explore_cluster.models.exchange import ChatRequest

        body = {**self._table.extra_body, **check_extra_body(extra_body or {})}
        table = self._table.model_copy(update={"extra_body": body})
        return ModelCall(self._name, ChatRequest(table, prompt), self._reserver, kind).make()

    def _replay(self, kind: CallKind) -> Reply:
        with self._reserver.attempt(self._name, kind, 0, Decimal(0)) as settlement:
            settlement.ending = "scripted"
        verifying = kind == "verifier"
        number, said = (
            (0, next(self._verdicts, "YES"))
            if verifying
            else next(self._replies, (0, _END_OF_SCRIPT))
        )
        reply = Reply(text="", usage=Tokens(), cost_usd=0, finish_reason="stop", scripted=True)
        if isinstance(said, ScriptedToolCall):
            reply.tool_calls = [tool_call(f"call_{number}", said.tool, json.dumps(said.arguments))]
            reply.finish_reason = "tool_calls"
        else:
            reply.text = answer_in(said)
        return reply


class Models(Mapping[str, Model]):
    """A run's models by name, for one caller. Each script starts at its first reply."""

    def __init__(
        self,
        tables: Mapping[str, Table],
        channel: LimiterChannel,
        account: Account,
        kind: CallKind,
        *,
        in_unit: bool = False,
        transcript: Transcript | None = None,
    ) -> None:
        """`kind` is that of the calls that name none. With `transcript`, they are kept there.

        A lasting refusal of a call `in_unit` fails the run. Any other caller gets a `ModelError`.
        """
        self._reserver = Reserver(channel, account, in_unit=in_unit)
        self._models = {
            name: Model(name, each, self._reserver, kind, transcript)
            for name, each in tables.items()
        }

    @property
    def exhausted(self) -> str | None:
        """The cap that denied a call, if one has. The caller's unit is then to be skipped."""
        return self._reserver.exhausted

    @property
    def lasting_refusal(self) -> str | None:
        """What a provider said when it refused the key or the account, if one has."""
        return self._reserver.lasting_refusal

    def __getitem__(self, name: str) -> Model:
        if name not in self._models:
            raise KeyError(f"the experiment has no [models.{name}]; {suggest(str(name), self)}")
        return self._models[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)
