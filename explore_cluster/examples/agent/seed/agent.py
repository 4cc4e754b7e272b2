"""An ordinary agent. It finds the gateway as the openai package finds any endpoint."""

import json
import subprocess
from pathlib import Path
from typing import Any

from openai import OpenAI

SYSTEM = "You are a careful bookkeeper. Use the tools to do what is asked."
MAX_STEPS = 2


def read_file(path: str) -> str:
    """The text of a file in the working folder."""
    return Path(path).read_text(encoding="utf-8")


def run_python(code: str) -> str:
    """Run a Python program in the working folder, and return what it printed."""
    done = subprocess.run(["python", "-c", code], capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


TOOLS: dict[str, Any] = {"read_file": read_file, "run_python": run_python}


def schema(name: str, argument: str) -> Any:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}}
    function = {"name": name, "description": TOOLS[name].__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


def solve(request: str) -> None:
    client, tools = OpenAI(), [schema("read_file", "path"), schema("run_python", "code")]
    messages: Any = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": request}]
    for _ in range(MAX_STEPS):
        reply = client.chat.completions.create(model="any", messages=messages, tools=tools)
        said: Any = reply.choices[0].message
        messages.append(said)
        if not said.tool_calls:
            return
        for call in said.tool_calls:
            try:
                result = TOOLS[call.function.name](**json.loads(call.function.arguments))
            except Exception:
                return
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
