"""A transcript: the calls that one cell or proposal made, with what was sent and what came back.

An agent sends its whole conversation again with each call. So a stored call has only what its
request adds to the one before, and a transcript grows with the conversation, not with its square.
"""

import itertools
import json
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from explore_cluster.models.reply import Reply, ToolCall
from explore_cluster.runs.caps import Tokens
from explore_cluster.runs.storage.directory import reading

TRANSCRIPT = "transcript.jsonl"
_MAX_MIB, _MAX_CALLS = 32, 20_000
_CONVERSATION = ("messages", "input")
_SYSTEM = ("system", "instructions")


class Call(BaseModel):
    api: str
    """The path that it was sent to, such as `chat/completions`."""
    request: dict[str, Any] = {}
    earlier_messages: int = 0
    """So many of the previous request's messages come before those in `request`."""
    earlier_fields: list[str] = []
    """Fields that are as in the previous request, and so are not in `request`."""
    text: str = ""
    tool_calls: list[ToolCall] = []
    finish_reason: str | None = None
    usage: Tokens | None = None
    cost_usd: float | None = None
    error: str | None = None
    scripted: bool = False

    def note(self, reply: Reply) -> None:
        for name in ("text", "tool_calls", "finish_reason", "usage", "cost_usd", "scripted"):
            setattr(self, name, getattr(reply, name))


class Transcript:
    """Any thread may add to it."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._last: dict[str, Any] = {}
        self._room, self._lock = _MAX_MIB * 2**20, threading.Lock()

    def begin(self, api: str, request: dict[str, Any]) -> Call:
        """Add a call, for the caller to fill in. Past a limit on size, requests are not kept."""
        with self._lock:
            call = _shortened(api, request, self._last)
            self._room -= len(json.dumps(call.request, default=str))
            if self._room < 0:
                call = Call(api=api, request={"left_out": f"the transcript passed {_MAX_MIB} MiB"})
            if len(self.calls) < _MAX_CALLS:
                self.calls.append(call)
            self._last = request or self._last
            return call

    def whole(self) -> list[dict[str, Any]]:
        """The calls as plain data, each with all of its request."""
        found: list[dict[str, Any]] = []
        last: dict[str, Any] = {}
        for call in self.calls:
            request = {name: last[name] for name in call.earlier_fields} | call.request
            for name in request.keys() & _CONVERSATION if call.earlier_messages else ():
                request[name] = last[name][: call.earlier_messages] + request[name]
            own = call.model_dump(exclude={"request", "earlier_messages", "earlier_fields"})
            found.append(own | {"request": request})
            last = request or last
        return found

    def encoded(self) -> bytes:
        lines = (
            json.dumps(call.model_dump(exclude_defaults=True), ensure_ascii=False, default=str)
            for call in self.calls
        )
        return "".join(f"{line}\n" for line in lines).encode(errors="replace")


def read_transcript(path: Path) -> list[Call]:
    with reading(path), path.open("rb") as file:
        return [Call.model_validate_json(line) for line in file]


def turns_of(calls: Iterable[Call]) -> Iterator[tuple[str, str]]:
    """Who said what, for people to read. A reply that a later request repeats is given once."""
    for number, call in enumerate(calls, 1):
        yield from (("system", _text(call.request[n])) for n in _SYSTEM if call.request.get(n))
        given: Any = next(
            (call.request[name] for name in _CONVERSATION if name in call.request), []
        )
        messages = given if isinstance(given, list) else [{"role": "user", "content": given}]
        if call.earlier_messages:
            messages = [*itertools.dropwhile(lambda each: _role(each) == "assistant", messages)]
        yield from ((_role(each), _text(each)) for each in messages)
        used = [f"{c['function']['name']}({c['function']['arguments']})" for c in call.tool_calls]
        who = f"call {number}{', scripted' if call.scripted else ''}"
        if call.error:
            yield f"{who}, failed", call.error
        else:
            yield who, "\n".join(filter(None, [call.text, *used]))


def _shortened(api: str, request: dict[str, Any], last: dict[str, Any]) -> Call:
    call = Call(api=api)
    for name, value in request.items():
        before = last.get(name)
        if name in _CONVERSATION and isinstance(value, list) and isinstance(before, list):
            pairs = zip(value, before, strict=False)
            call.earlier_messages = len([*itertools.takewhile(lambda p: p[0] == p[1], pairs)])
            call.request[name] = value[call.earlier_messages :]
        elif name in last and value == before and name not in _CONVERSATION:
            call.earlier_fields.append(name)
        else:
            call.request[name] = value
    return call


def _role(message: dict[str, Any]) -> str:
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    kinds = [str(each.get("type")) for each in (message, *parts) if isinstance(each, dict)]
    if any(kind.endswith(("_output", "tool_result")) for kind in kinds):
        return "tool"
    return str(message.get("role", "assistant"))


def _text(content: object) -> str:
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if "image" in str(content.get("type")):
        return "[an image]"
    inner = next((content[name] for name in ("text", "content", "output") if name in content), None)
    return json.dumps(content, ensure_ascii=False) if inner is None else _text(inner)
