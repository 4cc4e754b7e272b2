"""A candidate: tool loops as people write them with the stock packages, and nothing of ours."""

import json

import anthropic
import openai

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
QUESTION = [{"role": "user", "content": "Double 21."}]


def double(arguments):
    return str(2 * arguments["n"])


def chat(stream):
    client, messages = openai.OpenAI(), list(QUESTION)
    tools = [{"type": "function", "function": {"name": "double", "parameters": SCHEMA}}]
    while True:
        asked = {"model": "any", "messages": messages, "tools": tools, "max_tokens": 10**6}
        if stream:
            with client.chat.completions.stream(**asked) as events:
                said = events.get_final_completion().choices[0].message
        else:
            said = client.chat.completions.create(**asked).choices[0].message
        if not said.tool_calls:
            return said.content
        messages.append(said)
        for call in said.tool_calls:
            result = double(json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses(stream):
    client, items = openai.OpenAI(), list(QUESTION)
    tools = [{"type": "function", "name": "double", "parameters": SCHEMA}]
    while True:
        if stream:
            with client.responses.stream(model="any", input=items, tools=tools) as events:
                response = events.get_final_response()
        else:
            response = client.responses.create(model="any", input=items, tools=tools)
        if not (calls := [item for item in response.output if item.type == "function_call"]):
            return response.output_text
        items += response.output
        for call in calls:
            result = double(json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )


def messages(stream):
    client, turns = anthropic.Anthropic(), list(QUESTION)
    tools = [{"name": "double", "input_schema": SCHEMA}]
    while True:
        asked = {"model": "any", "messages": turns, "tools": tools, "max_tokens": 4000}
        if stream:
            with client.messages.stream(**asked) as events:
                said = events.get_final_message()
        else:
            said = client.messages.create(**asked)
        if said.stop_reason != "tool_use":
            return said.content[0].text
        results = [
            {"type": "tool_result", "tool_use_id": block.id, "content": double(block.input)}
            for block in said.content
        ]
        turns += [
            {"role": "assistant", "content": said.content},
            {"role": "user", "content": results},
        ]


def every_way():
    return [loop(stream) for loop in (chat, responses, messages) for stream in (False, True)]
