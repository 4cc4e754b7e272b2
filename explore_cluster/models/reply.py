"""What a call to a model gives."""

from typing import Any

from pydantic import BaseModel

from explore_cluster.runs.caps import Tokens

ToolCall = dict[str, Any]
"""As Chat Completions writes one, so that it can go back in an assistant's message."""


def tool_call(identifier: object, name: object, arguments: object) -> ToolCall:
    function = {"name": str(name), "arguments": str(arguments)}
    return {"id": str(identifier), "type": "function", "function": function}


class Reply(BaseModel):
    text: str
    """The answer, without the model's reasoning."""
    usage: Tokens | None
    """None if the provider did not say."""
    cost_usd: float | None
    """Of the attempt that gave this reply. None if no price is known."""
    finish_reason: str
    """`length` means that `max_output_tokens` cut it short."""
    response_id: str | None = None
    seconds: float = 0
    """Of the attempt that gave this reply."""
    scripted: bool = False
    tool_calls: list[ToolCall] = []


def why_cut_short(reply: Reply, model: str) -> str | None:
    """Why the reply is incomplete, if it is. Never act on such a reply: it may be all reasoning."""
    if reply.finish_reason == "length":
        return f"the reply was cut short; raise models.{model}.max_output_tokens"
    if reply.finish_reason.lower().startswith(("content_filter", "recitation", "safety")):
        return "the reply was cut short by the provider's content filter"
    return None
