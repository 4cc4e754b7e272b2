"""What is sent to a model, and the most tokens that it can come to."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from explore_cluster.base.inputs import problems
from explore_cluster.models.table import Hosted

Part = Mapping[str, Any]
Messages = Sequence[Mapping[str, Any]]

TOKENS_FOR_TOOLS = 1000
"""The most that a provider or a template writes to explain tools to the model."""
_TOKENS_A_MESSAGE = 8  # for the marks around it, and its role
_WORD_OR_NUMBER = re.compile(r"[A-Za-z]+|[0-9]+")


class _Image(BaseModel, extra="forbid"):
    url: str
    detail: str | None = None


class _Part(BaseModel, extra="forbid"):
    """Text or an image. Audio and files are refused, as we know no bound on their tokens."""

    type: Literal["text", "image_url"]
    text: str | None = None
    image_url: _Image | None = None
    cache_control: dict[str, str] | None = None


class _Message(BaseModel, extra="forbid"):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: list[_Part]
    tool_calls: list[dict[str, Any]] = []
    tool_call_id: str = ""


class _Tool(BaseModel, extra="forbid"):
    """A function. A tool that the provider runs is refused, as we know no bound on its cost."""

    type: Literal["function"]
    function: dict[str, Any]


class _Prompt(BaseModel):
    messages: list[_Message]
    tools: list[_Tool]


def text_part(text: str) -> Part:
    return {"type": "text", "text": text}


def image_part(image: bytes, media_type: str = "image/png") -> Part:
    """An encoded image, as one of the parts that a message's `content` may list."""
    url = f"data:{media_type};base64,{base64.b64encode(image).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


class Prompt:
    def __init__(self, system: str | None, messages: Messages, tools: Sequence[Part] = ()) -> None:
        """Raises `ValueError` for what cannot be sent."""
        if not isinstance(messages, list | tuple) or not isinstance(system, str | None):
            raise ValueError('call complete(system, messages), with [{"role": …, "content": …}]')
        try:
            parts = [_in_parts(each) for each in messages]
            self._messages = _Prompt.model_validate({"messages": parts, "tools": tools}).messages
        except ValidationError as error:
            raise ValueError(problems(error)[0]) from None
        # OpenAI refuses an empty list of tool calls.
        self.messages = [{n: v for n, v in m.items() if v or n != "tool_calls"} for m in messages]
        self.tools = [dict(each) for each in tools]
        if system:
            self._messages.insert(0, _Message(role="system", content=[_Part(**text_part(system))]))
            self.messages.insert(0, {"role": "system", "content": system})

    @property
    def fields(self) -> dict[str, Any]:
        return {"messages": self.messages} | ({"tools": self.tools} if self.tools else {})

    @property
    def _parts(self) -> list[_Part]:
        return [part for message in self._messages for part in message.content]

    @property
    def asks_for_hour_cache(self) -> bool:
        """Writing to a cache that lasts an hour costs more than to the usual one."""
        return any((part.cache_control or {}).get("ttl") == "1h" for part in self._parts)

    def fewest_tokens(self) -> int:
        """A lower bound on the prompt's tokens: no tokenizer merges words or numbers with each
        other."""
        return sum(len(_WORD_OR_NUMBER.findall(part.text or "")) for part in self._parts)

    def most_tokens(self, table: Hosted) -> int:
        """An upper bound on the prompt's tokens: one a byte, counting tools and schemas too."""
        parts = self._parts
        texts = [part.text for part in parts if part.text]
        nested = [value for value in table.extra_body.values() if isinstance(value, dict | list)]
        nested += [*self.tools, *(call for each in self._messages for call in each.tool_calls)]
        texts += [json.dumps(value, indent=1) for value in nested]
        texts += [each.tool_call_id for each in self._messages if each.tool_call_id]
        return (
            sum(len(text.encode()) + 1 for text in texts)
            + table.max_image_tokens * sum(part.image_url is not None for part in parts)
            + _TOKENS_A_MESSAGE * len(self._messages)
            + (TOKENS_FOR_TOOLS if self.tools else 0)
            + table.extra_input_tokens
        )


def _in_parts(message: object) -> object:
    if isinstance(message, Mapping) and isinstance(message.get("content"), str):
        return {**message, "content": [text_part(message["content"])]}
    if isinstance(message, Mapping) and message.get("tool_calls") and not message.get("content"):
        return {**message, "content": []}
    return message
