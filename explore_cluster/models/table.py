"""A `[models.NAME]` table: a model behind an endpoint, or a script that stands in for one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    StringConstraints,
    model_validator,
)

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import Options, read_toml
from explore_cluster.fleet.protocol.endpoints import BaseUrl, Endpoint, Variable

_Price = Annotated[float, Field(ge=0, le=1e9)]
_GROK_REASONING_TOKENS = 128_000
# With these a request could cost more than was reserved for it, or not be understood.
_OUR_FIELDS = frozenset(
    {"model", "models", "messages", "stream", "stream_options", "n", "n_cmpl", "best_of"}
    | {"max_tokens", "max_completion_tokens", "n_predict"}
)


def check_extra_body(fields: Mapping[str, JsonValue]) -> Mapping[str, JsonValue]:
    if taken := sorted(_OUR_FIELDS.intersection(fields)):
        raise ValueError(f"remove {', '.join(taken)}: the worst case of a call depends on that")
    return fields


class Hosted(Options):
    base_url: BaseUrl
    """Where Chat Completions are served, up to and including `/v1`."""

    model: str = Field(min_length=1, max_length=500)
    """The provider's name for the model."""

    api_key_env: Variable | None = None
    """The environment variable that holds the key. If not set, no key is sent."""

    max_output_tokens: int = Field(default=4096, ge=1, le=10_000_000)
    """Reasoning included. Too low cuts replies short, and too high reserves more of a cap."""

    usd_per_million_input: _Price | None = None
    """Give this and the output price, or neither. With neither, genai-prices is asked."""

    usd_per_million_output: _Price | None = None
    """The price of output, reasoning included."""

    usd_per_million_cache_read: _Price | None = None
    """If not set, the input price."""

    usd_per_million_cache_write: _Price | None = None
    """If not set, the input price times genai-prices's surcharge for this model's cache writes."""

    temperature: float | None = Field(default=None, ge=0)
    """If not set, the provider's own."""

    reasoning_effort: str | None = None
    """As the provider names it, such as `low`."""

    extra_body: Annotated[dict[str, JsonValue], AfterValidator(check_extra_body)] = {}
    """More fields for each request."""

    stream: bool = False
    """Have replies streamed, which keeps proxies from dropping a long one."""

    output_limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The request field that limits output. If not set, `max_completion_tokens` for OpenAI's and
    Azure's hosts, and otherwise `max_tokens`."""

    timeout_seconds: float = Field(default=300, gt=0, le=86400)
    """For one attempt. Too low, and replies that were paid for are lost."""

    max_retries: int = Field(default=5, ge=0, le=1000)
    """Further attempts after one that fails for a temporary reason."""

    retry_seconds: float = Field(default=300, ge=0, le=86400)
    """No retry starts later than this after the first attempt."""

    requests_per_minute: int | None = Field(default=None, ge=1)
    """The most attempts that the run starts in a minute, on all its nodes. Others wait."""

    tokens_per_minute: int | None = Field(default=None, ge=1)
    """The same for tokens. An open call counts at its worst case."""

    extra_input_tokens: int = Field(default=128, ge=0, le=10_000_000)
    """The most that the server's chat template adds to a prompt."""

    extra_output_tokens: int | None = Field(default=None, ge=0, le=10_000_000)
    """Reserved for reasoning that the output limit leaves out. If not set, 128,000 for Grok."""

    max_image_tokens: int = Field(default=5000, ge=1, le=10_000_000)
    """The most that the provider counts for one image."""

    @model_validator(mode="after")
    def _check_prices(self) -> Self:
        given = [value for name, value in self if name.startswith("usd_") and value is not None]
        if given and None in (self.usd_per_million_input, self.usd_per_million_output):
            raise ValueError("give both usd_per_million_input and usd_per_million_output")
        return self

    @property
    def most_output_tokens(self) -> int:
        """xAI applies the output limit to the answer alone, and bills the reasoning as well."""
        extra, name = self.extra_output_tokens, self.model.lower()
        if extra is None and "grok" in name and "non-reasoning" not in name:
            extra = _GROK_REASONING_TOKENS
        return self.max_output_tokens + (extra or 0)

    @property
    def endpoint(self) -> Endpoint:
        return Endpoint(base_url=self.base_url, api_key_env=self.api_key_env)


class ScriptedToolCall(Options):
    tool: str
    """The name of the tool that the reply calls."""

    arguments: dict[str, JsonValue] = {}
    """What it is called with."""


class Script(Options):
    replies: Sequence[str | ScriptedToolCall]
    """Texts or tool calls, given in order at no cost. After the last, every reply is `<finish>`."""

    verifier_replies: list[str] = []
    """Replies for calls of the kind `verifier`, given in order. After the last, it says YES."""


def _choose(given: object) -> object:
    if isinstance(given, Hosted | Script):
        return given
    scripted = isinstance(given, Mapping) and "replies" in given
    return (Script if scripted else Hosted).model_validate(given)


Table = Annotated[Hosted | Script, BeforeValidator(_choose)]
Tables = dict[Annotated[str, StringConstraints(pattern=r"^[\w-]{1,48}$")], Table]

FREE_FIELDS = tuple(
    f"models.*.{name}"
    for name in Hosted.model_fields
    if name not in ("model", "max_output_tokens", "temperature", "reasoning_effort", "extra_body")
)
"""For `ResumePolicy.free`: what a resume may change, because the replies do not depend on it."""


def inline_model_files(fields: dict[str, Any], folder: Path, origin: str) -> None:
    """In an experiment's fields, fill each model's table from the `file` that it names."""
    tables = fields.get("models")
    for name, table in tables.items() if isinstance(tables, dict) else ():
        if isinstance(table, dict) and "file" in table:
            file = table.pop("file")
            try:
                if not isinstance(file, str) or "\0" in file:
                    raise InputError("should be the path of a TOML file")
                kept = read_toml(folder / Path(file).expanduser())
                if "models" in kept:
                    raise InputError(f"{file}: remove its [models] heading; it is the table itself")
            except InputError as error:
                raise InputError(f"{origin}: models.{name}.file: {error}") from None
            table.update(kept | table)
