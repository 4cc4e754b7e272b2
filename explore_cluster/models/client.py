"""`models["main"].complete(system, messages)`, in a runner or on the coordinator."""

from collections.abc import Iterator, Mapping
from decimal import Decimal

from pydantic import JsonValue

from explore_cluster.base.inputs import suggest
from explore_cluster.models.prompt import Messages, Prompt
from explore_cluster.models.reasoning import answer_in
from explore_cluster.models.reply import Reply
from explore_cluster.models.table import Script, Table, check_extra_body
from explore_cluster.runs.caps import CallKind, Tokens
from explore_cluster.runs.spend.reservations import Account, LimiterChannel, Reserver

_END_OF_SCRIPT = "<finish>the script has ended</finish>"


class Model:
    def __init__(self, name: str, table: Table, reserver: Reserver, kind: CallKind) -> None:
        self._name, self._table, self._reserver, self._kind = name, table, reserver, kind
        script = table if isinstance(table, Script) else None
        self._replies = iter(script.replies if script else ())
        self._verdicts = iter(script.verifier_replies if script else ())

    def complete(
        self,
        system: str | None,
        messages: Messages,
        *,
        kind: CallKind | None = None,
        extra_body: Mapping[str, JsonValue] | None = None,
    ) -> Reply:
        """Ask the model. A message's `content` is text, or a list of text and image parts.

        Raises `SpendExhausted`, `ModelUnavailable`, `ContextOverflow` or another `ModelError`.
        """
        prompt, kind = Prompt(system, messages), kind or self._kind
        if isinstance(self._table, Script):
            return self._replay(kind)
        from explore_cluster.models.chat import ModelCall

        body = {**self._table.extra_body, **check_extra_body(extra_body or {})}
        table = self._table.model_copy(update={"extra_body": body})
        return ModelCall(self._name, table, prompt, self._reserver, kind).make()

    def _replay(self, kind: CallKind) -> Reply:
        with self._reserver.attempt(self._name, kind, 0, Decimal(0)) as settlement:
            settlement.ending = "scripted"
        verifying = kind == "verifier"
        text = next(self._verdicts, "YES") if verifying else next(self._replies, _END_OF_SCRIPT)
        return Reply(
            text=answer_in(text), usage=Tokens(), cost_usd=0, finish_reason="stop", scripted=True
        )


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
    ) -> None:
        """`kind` is that of the calls that name none.

        A lasting refusal of a call `in_unit` fails the run. Any other caller gets a `ModelError`.
        """
        self._reserver = Reserver(channel, account, in_unit=in_unit)
        self._models = {
            name: Model(name, each, self._reserver, kind) for name, each in tables.items()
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
