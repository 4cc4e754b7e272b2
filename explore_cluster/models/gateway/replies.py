"""Reading the body of a Responses or a Messages reply, streamed or not, as a `Completion`."""

import json
from collections import defaultdict
from typing import Any

from explore_cluster.models.completion import Completion, Usage, events_in
from explore_cluster.models.reply import tool_call

_ENDINGS = {"completed": "stop", "incomplete": "length", "failed": "error"}
_STOP_REASONS = {"end_turn": "stop", "max_tokens": "length", "tool_use": "tool_calls"}


def read_response(body: bytes) -> Completion:
    response: dict[str, Any] = {}
    items: list[dict[str, Any]] = []
    error = None
    for event in events_in(body):
        response = _table(event.get("response") if "type" in event else event) or response
        if event.get("type") == "response.output_item.done":
            items.append(_table(event.get("item")))
        error = event.get("error") or (event if event.get("type") == "error" else error)
    items = _tables(response.get("output")) or items
    parts = [
        p for item in items if item.get("type") == "message" for p in _tables(item.get("content"))
    ]
    calls = [
        tool_call(
            item.get("call_id"),
            item.get("name") or item["type"],
            item.get("arguments") or item.get("input") or json.dumps(item.get("action")),
        )
        for item in items
        if str(item.get("type")).endswith("_call")
    ]
    usage, ending = _table(response.get("usage")), _ENDINGS.get(str(response.get("status")))
    counts = {
        "prompt_tokens": usage.get("input_tokens"),
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens_details": usage.get("input_tokens_details"),
        "completion_tokens_details": usage.get("output_tokens_details"),
    }
    return Completion(
        text="".join(str(part.get("text") or part.get("refusal") or "") for part in parts),
        tool_calls=calls,
        finish_reason="tool_calls" if calls and ending == "stop" else ending,
        response_id=_word(response.get("id")),
        service_tier=_word(response.get("service_tier")),
        usage=Usage.model_validate(usage | counts),
        error=error or response.get("error"),
    )


def read_message(body: bytes) -> Completion:
    message: dict[str, Any] = {}
    usage: dict[str, Any] = {}
    blocks: dict[str, dict[str, Any]] = {}
    deltas: defaultdict[str, list[str]] = defaultdict(list)
    for event in events_in(body):
        kind, index, delta = event.get("type"), str(event.get("index")), _table(event.get("delta"))
        if kind == "content_block_start":
            blocks[index] = _table(event.get("content_block"))
        elif kind == "content_block_delta":
            deltas[index].append(str(delta.get("text") or delta.get("partial_json") or ""))
        else:
            news = _table(event.get("message")) or event | delta
            message |= news
            usage |= {name: n for name, n in _table(news.get("usage")).items() if n is not None}
    blocks = blocks or {str(n): block for n, block in enumerate(_tables(message.get("content")))}
    texts, calls = [], []
    for index, block in blocks.items():
        streamed = "".join(deltas[index])
        if block.get("type") == "text":
            texts.append(str(block.get("text") or "") + streamed)
        elif block.get("type") == "tool_use":
            arguments = streamed or json.dumps(block.get("input"))
            calls.append(tool_call(block.get("id"), block.get("name"), arguments))
    # This API leaves the cache's tokens out of `input_tokens`.
    inputs = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    counts = {
        "prompt_tokens": sum(n for name in inputs if isinstance(n := usage.get(name), int)),
        "completion_tokens": usage.get("output_tokens"),
    }
    reason = _word(message.get("stop_reason"))
    return Completion(
        text="".join(texts),
        tool_calls=calls,
        finish_reason=reason and _STOP_REASONS.get(reason, reason),
        response_id=_word(message.get("id")),
        usage=Usage.model_validate(usage | counts),
        error=message.get("error"),
    )


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _tables(value: object) -> list[dict[str, Any]]:
    return [*map(_table, value)] if isinstance(value, list) else []


def _word(value: object) -> str | None:
    return value if isinstance(value, str) else None
