"""A scripted model's reply, written as each API would send it."""

import json
from collections.abc import Iterator
from typing import Any

from explore_cluster.models.gateway.apis import CHAT, MESSAGES, Api
from explore_cluster.models.reply import Reply
from explore_cluster.runs.caps import Tokens

Fields = dict[str, Any]
MODEL = "scripted"


def whole_reply(api: Api, reply: Reply) -> bytes:
    build = _completion if api is CHAT else _message if api is MESSAGES else _response
    return json.dumps(build(reply)).encode()


def streamed_reply(api: Api, reply: Reply) -> list[bytes]:
    if api is CHAT:
        chunks = [*map(json.dumps, _completion_events(reply)), "[DONE]"]
        return [f"data: {chunk}\n\n".encode() for chunk in chunks]
    events = _message_events(reply) if api is MESSAGES else _response_events(reply)
    return [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n".encode() for each in events]


def _completion(reply: Reply) -> Fields:
    used = reply.usage or Tokens()
    message = {"role": "assistant", "content": reply.text or None}
    calls = {"tool_calls": reply.tool_calls} if reply.tool_calls else {}
    return {
        "id": reply.response_id,
        "object": "chat.completion",
        "created": 0,
        "model": MODEL,
        "choices": [{"index": 0, "message": message | calls, "finish_reason": reply.finish_reason}],
        "usage": {
            "prompt_tokens": used.input,
            "completion_tokens": used.output,
            "total_tokens": used.total,
        },
    }


def _completion_events(reply: Reply) -> Iterator[Fields]:
    whole = _completion(reply)
    chunk = whole | {"object": "chat.completion.chunk", "usage": None}
    delta = whole["choices"][0]["message"]
    if reply.tool_calls:
        delta["tool_calls"] = [call | {"index": n} for n, call in enumerate(reply.tool_calls)]
    yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish_reason}]}
    yield chunk | {"choices": [], "usage": whole["usage"]}


def _response(reply: Reply) -> Fields:
    used, done = reply.usage or Tokens(), {"status": "completed"}
    content = [{"type": "output_text", "text": reply.text, "annotations": []}]
    message = {"type": "message", "id": f"msg_{reply.response_id}", "role": "assistant"}
    calls = [
        {"type": "function_call", "id": f"fc_{c['id']}", "call_id": c["id"]} | c["function"] | done
        for c in reply.tool_calls
    ]
    return {
        "id": reply.response_id,
        "object": "response",
        "created_at": 0,
        "model": MODEL,
        **done,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "output": ([message | done | {"content": content}] if reply.text else []) + calls,
        "usage": {
            "input_tokens": used.input,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": used.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": used.total,
        },
    }


def _response_events(reply: Reply) -> Iterator[Fields]:
    whole = _response(reply)
    begun: Fields = whole | {"status": "in_progress", "output": [], "usage": None}
    events: list[tuple[str, Fields]] = [("created", {"response": begun})]
    for index, item in enumerate(whole["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            inner, (part,) = at | {"content_index": 0}, item["content"]
            events += [
                ("output_item.added", at | {"item": item | {"content": []}}),
                ("content_part.added", inner | {"part": part | {"text": ""}}),
                ("output_text.delta", inner | {"delta": part["text"], "logprobs": []}),
                ("output_text.done", inner | {"text": part["text"], "logprobs": []}),
                ("content_part.done", inner | {"part": part}),
            ]
        else:
            events += [
                ("output_item.added", at | {"item": item | {"arguments": ""}}),
                ("function_call_arguments.delta", at | {"delta": item["arguments"]}),
                ("function_call_arguments.done", at | {"arguments": item["arguments"]}),
            ]
        events.append(("output_item.done", at | {"item": item}))
    for number, (kind, fields) in enumerate([*events, ("completed", {"response": whole})]):
        yield {"type": f"response.{kind}", "sequence_number": number} | fields


def _message(reply: Reply) -> Fields:
    used = reply.usage or Tokens()
    calls = [
        {"type": "tool_use", "id": call["id"], "name": call["function"]["name"]}
        | {"input": json.loads(call["function"]["arguments"])}
        for call in reply.tool_calls
    ]
    return {
        "id": reply.response_id,
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": ([{"type": "text", "text": reply.text}] if reply.text else []) + calls,
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": used.input, "output_tokens": used.output},
    }


def _message_events(reply: Reply) -> Iterator[Fields]:
    whole = _message(reply)
    begun = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 0}}
    yield {"type": "message_start", "message": whole | begun}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    usage = {"output_tokens": whole["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": ending, "usage": usage}
    yield {"type": "message_stop"}
