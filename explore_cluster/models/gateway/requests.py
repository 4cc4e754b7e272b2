"""A program's request: refusing one that has no worst case, and making the rest the table's."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from explore_cluster.models.exchange import request_fields
from explore_cluster.models.gateway.apis import CHAT, MESSAGES, RESPONSES, Api, Refusal
from explore_cluster.models.prompt import TOKENS_FOR_TOOLS
from explore_cluster.models.table import Hosted
from explore_cluster.runs.caps import Tokens

_MAX_VALUES, _MAX_DEPTH = 1_000_000, 100
_TOKENS_A_PREDEFINED_TOOL = 2000  # The provider writes its description.
_ONLY: dict[str, tuple[object, ...]] = {
    "n": (1,),
    "service_tier": ("auto", "default", "standard_only"),
    "stream": (True, False),
}
_STORED = ("previous_response_id", "conversation", "prompt", "background", "container")
# A server would fetch or look up what these name, and so reach what the sandbox cannot.
_REFERENCE = re.compile(r".*_url|url|source|file(_id|_data)?|(input_)?audio|images|image_embeds")


class ProgramRequest:
    """Raises `Refusal` for one that cannot be passed on."""

    def __init__(self, api: Api, content: bytes, settled: frozenset[str] = frozenset()) -> None:
        """`settled` names the fields that the table replaces, whatever they hold."""
        self.api, self.fields = api, _parsed(content)
        self._images: list[str] = []
        self._stored_thoughts = self._tool_tokens = 0
        self._has_tools = False
        for name in self.fields.keys() - settled:
            self._check_field(name, self.fields[name])
        conversation = self.fields.get(api.conversation)
        if not (
            isinstance(conversation, list) or (api is RESPONSES and isinstance(conversation, str))
        ):
            raise Refusal(f"{api.conversation} must be a list")
        for name in (api.conversation, "system", "instructions"):
            self._check_parts(self.fields.get(name), are_messages=name != "system")
        self._check_tools(self.fields.get("tools"))

    @property
    def is_streamed(self) -> bool:
        return bool(self.fields.get("stream"))

    @property
    def hides_usage(self) -> bool:
        """Whether its stream will end with an event of usage that it did not ask for."""
        options = self.fields.get("stream_options") or {}
        return self.api is CHAT and not options.get("include_usage")

    def for_provider(self, table: Hosted) -> tuple[dict[str, Any], Tokens]:
        """What to send, and the most tokens that it can come to."""
        api, known = self.api, self.api.fields | {self.api.conversation}
        asked = [self.fields[name] for name in api.output_limits if self.fields.get(name)]
        limit = min([table.max_output_tokens, *asked])
        body = {name: value for name, value in self.fields.items() if name in known}
        body = self._defaults(table, limit) | body | table.extra_body | {"model": table.model}
        if api is CHAT and self.is_streamed:
            body["stream_options"] = (body.get("stream_options") or {}) | {"include_usage": True}
        budget = (body.get("thinking") or {}).get("budget_tokens")
        if isinstance(budget, int) and budget >= limit:  # It must be below the lowered limit.
            body["thinking"] = body["thinking"] | {"budget_tokens": limit - 1}
        size = len(json.dumps(body, ensure_ascii=False).encode()) - sum(map(len, self._images))
        unseen = (
            table.extra_input_tokens
            + table.max_image_tokens * len(self._images)
            + table.most_output_tokens * self._stored_thoughts
            + (TOKENS_FOR_TOOLS + self._tool_tokens if self._has_tools or body.get("tools") else 0)
        )
        output = table.most_output_tokens - table.max_output_tokens + limit
        return body, Tokens(input=size + unseen, output=output)

    def _defaults(self, table: Hosted, limit: int) -> dict[str, Any]:
        if self.api is CHAT:
            usual = request_fields(table.model_copy(update={"max_output_tokens": limit}))
            return dict(usual["extra_body"])
        fields: dict[str, Any] = {self.api.output_limits[0]: limit}
        if table.temperature is not None:
            fields["temperature"] = table.temperature
        if table.reasoning_effort and self.api is RESPONSES:
            fields["reasoning"] = {"effort": table.reasoning_effort}
        return fields

    def _check_field(self, name: str, value: Any) -> None:
        api = self.api
        if value is None or name == api.conversation:
            return
        if name in api.output_limits:
            if type(value) is not int or value < 1:
                raise Refusal(f"{name} must be a whole number above 0")
        elif name in _STORED and value:
            raise _no_worst_case(name, "send the whole conversation in each request")
        elif name not in api.fields and value is not False:
            raise _no_worst_case(name, "leave it out, or set it in the model's extra_body")
        elif name in _ONLY and value not in _ONLY[name]:
            raise _no_worst_case(f"{name} = {value}", "leave it out")
        elif name in ("stream_options", "thinking", "reasoning") and not isinstance(value, dict):
            raise Refusal(f"{name} must be an object")
        elif name == "reasoning" and value.get("mode") not in (None, "standard"):
            raise _no_worst_case("reasoning.mode", "leave it out")
        elif name == "context_management":
            edits = _objects(value.get("edits", []) if isinstance(value, dict) else value, name)
            if not all(str(edit.get("type")).startswith("clear_") for edit in edits):
                raise _no_worst_case("compaction by the provider", "leave it out")

    def _check_parts(self, parts: object, *, are_messages: bool = False) -> None:
        if parts is None or isinstance(parts, str):
            return
        for part in _objects(parts, "messages and their content"):
            kind = part.get("type") or ("message" if are_messages and "role" in part else None)
            if not isinstance(kind, str) or kind not in self.api.parts:
                raise _no_worst_case(f"content of the type {kind}", "send text and images")
            references = {n: v for n, v in part.items() if v and _REFERENCE.fullmatch(n)}
            if "image" in kind:
                self._images.append(_inline_image(references))
            elif references:
                raise _no_worst_case(min(references), "send text and images")
            # The provider may put back the reasoning that it stored under this item's id.
            self._stored_thoughts += kind == "reasoning" and not part.get("encrypted_content")
            for name in ("content", "output"):
                self._check_parts(part.get(name))
            self._check_tools(part.get("tools"))

    def _check_tools(self, tools: object) -> None:
        for tool in _objects([] if tools is None else tools, "tools"):
            kind = str(tool.get("type") or ("custom" if self.api is MESSAGES else None))
            if not re.fullmatch(self.api.tools, kind):
                raise _no_worst_case(f"the hosted tool {kind}", "offer only tools that you run")
            self._has_tools = True
            if kind not in ("function", "custom", "namespace"):
                self._tool_tokens += _TOKENS_A_PREDEFINED_TOOL
            self._check_tools(tool.get("tools"))


def _parsed(content: bytes) -> dict[str, Any]:
    if content.count(b",") + content.count(b"[") > _MAX_VALUES:
        raise Refusal(f"the request has more than {_MAX_VALUES:,} values", 413)
    try:
        fields = from_json(content, allow_inf_nan=False)
        json.dumps(fields, allow_nan=False)  # 1e999 is read as infinity.
    except ValueError as error:
        raise Refusal(f"the request is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise Refusal("the request must be a JSON object")
    level: list[Any] = [fields]
    for _ in range(_MAX_DEPTH):  # A transcript that held a deeper one could not be read again.
        inner = (v for each in level for v in (each.values() if isinstance(each, dict) else each))
        level = [value for value in inner if isinstance(value, dict | list)]
    if level:
        raise Refusal(f"the request is nested more than {_MAX_DEPTH} deep")
    return fields


def _objects(listed: object, what: str) -> Iterator[dict[str, Any]]:
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise Refusal(f"{what} must be a list of objects")
    return iter(listed)


def _inline_image(references: dict[str, Any]) -> str:
    """The encoded image of a part, given the part's fields that could name one."""
    match references if len(references) == 1 else None:
        case {"image_url": str(data) | {"url": str(data)}} if data.startswith("data:image/"):
            return data
        case {"source": {"type": "base64", "data": str(data)}}:
            return data
    raise Refusal("the gateway passes on no link to an image; send the image itself, as base64")


def _no_worst_case(what: str, remedy: str) -> Refusal:
    return Refusal(f"the gateway knows no bound on the cost of {what:.100}; {remedy}")
