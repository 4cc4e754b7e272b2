"""The three APIs that the gateway serves: what a request may hold, and how an error looks.

Each list is of what is known to have a worst case. Whatever is not listed is refused, because some
server may give it a meaning that costs more, as `n`, `n_predict` and `plugins` have.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

from explore_cluster.models.completion import Completion
from explore_cluster.models.gateway.replies import read_message, read_response


class Refusal(Exception):
    """The gateway does not pass a request on. The message is for the program."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Api:
    path: str
    conversation: str
    """The field that holds the messages."""
    output_limits: tuple[str, ...]
    fields: frozenset[str]
    parts: frozenset[str]
    """The types of messages and of their parts."""
    tools: str
    """A pattern for the types of tools that the program runs itself."""
    read: Callable[[bytes], Completion]


def _words(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


_COMMON = "model stream temperature top_p top_k tools tool_choice metadata service_tier"
_OPENAI = (
    "stream_options parallel_tool_calls store user safety_identifier top_logprobs "
    "prompt_cache_key prompt_cache_retention reasoning"
)

CHAT = Api(
    "chat/completions",
    "messages",
    ("max_tokens", "max_completion_tokens"),
    _words(
        _COMMON,
        _OPENAI,
        "n stop seed response_format reasoning_effort verbosity functions function_call logprobs",
        "logit_bias frequency_penalty presence_penalty repetition_penalty repeat_penalty min_p",
        "thinking include_reasoning usage cache_control",
    ),
    _words("message text refusal image_url thinking redacted_thinking"),
    "function|custom",
    Completion.read,
)
RESPONSES = Api(
    "responses",
    "input",
    ("max_output_tokens",),
    _words(_COMMON, _OPENAI, "instructions text include truncation client_metadata"),
    _words(
        "message input_text output_text text refusal input_image reasoning reasoning_text",
        "function_call function_call_output custom_tool_call custom_tool_call_output",
        "local_shell_call local_shell_call_output apply_patch_call apply_patch_call_output",
        "additional_tools",
    ),
    "function|custom|namespace|local_shell|apply_patch",
    read_response,
)
MESSAGES = Api(
    "messages",
    "messages",
    ("max_tokens",),
    _words(
        _COMMON,
        "system stop_sequences thinking output_config output_format cache_control",
        "context_management",
    ),
    _words("message text image tool_use tool_result thinking redacted_thinking"),
    r"custom|(bash|text_editor|computer|memory)_\d{8}",
    read_message,
)
APIS = {api.path: api for api in (CHAT, RESPONSES, MESSAGES)}

_ERROR_TYPES = {402: "billing_error", 404: "not_found_error", 413: "request_too_large"}


def error_body(path: str, status: int, message: str) -> bytes:
    """An error in the form that callers of this path expect."""
    kind = "api_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
    error = {"type": kind, "message": message}
    if path.startswith(MESSAGES.path):
        return json.dumps({"type": "error", "error": error}).encode()
    return json.dumps({"error": error | {"param": None, "code": None}}).encode()
