"""llama.cpp behind the gateway: `python -m tests.llama.gateway LLAMA_SERVER MODEL_FILE`.

The journal's tokens are compared with the server's own counters, for each API, plain and streamed.
"""

import contextlib
import itertools
import sys
import tempfile
from pathlib import Path

from tests.llama.check import LlamaServer
from tests.support.lab import Lab
from tests.support.searching import Workshop
from tests.support.waiting import wait_for

CANDIDATE = """
import anthropic, openai

def ask(api, stream, question):
    asked = {"model": "any", "stream": stream}
    turns = [{"role": "user", "content": question}]
    if api == "chat":
        reply = openai.OpenAI().chat.completions.create(messages=turns, **asked)
    elif api == "responses":
        reply = openai.OpenAI().responses.create(input=turns, **asked)
    else:
        reply = anthropic.Anthropic().messages.create(messages=turns, max_tokens=4000, **asked)
    if stream:
        list(reply)
"""
JUDGE = """
def score(candidate, task):
    for question in ("What is the capital of France?", "Count from 1 to 100. 🙂é漢"):
        candidate.call("main:ask", task["api"], task["stream"], question)
    return "Paris" in candidate.transcript[0]["text"]
"""


def check(lab, server, api, stream):
    shop, name = Workshop(lab.folder), f"{api}-{'streamed' if stream else 'plain'}"
    shop.write("seed/main.py", CANDIDATE)
    shop.write("judge.py", JUDGE)
    table = {"base_url": f"{server.url}/v1", "model": "smollm2", "max_output_tokens": 24}
    shop.experiment(
        scorer={"evaluator": "judge:score", "gateway": "solver"},
        tasks=[{"api": api, "stream": stream}],
        models={"solver": table | {"temperature": 0}},
    )
    before = server.counters()
    result = lab.cli(
        "optimize", "optimize.toml", "--run-dir", name, "--local-slots", 1, "--json"
    ).json
    tokens = result["spend"]["tokens"]
    theirs = [now - then for now, then in zip(server.counters(), before, strict=True)]
    print(f"{name}: the journal has {tokens}; the server processed {theirs[0]}, made {theirs[1]}")
    assert [tokens["input"] - tokens["cache_read"], tokens["output"]] == theirs
    assert (result["best_score"], result["spend"]["reserved_tokens"]) == (1, 0), result["outcomes"]


def main(program, model):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Lab(Path(folder).resolve())) as lab,
        contextlib.closing(LlamaServer(program, model, lab.folder / "llama.log")) as server,
    ):
        del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
        wait_for(server.counters, "llama.cpp to load its model")
        for api, stream in itertools.product(("chat", "responses", "messages"), (False, True)):
            check(lab, server, api, stream)


if __name__ == "__main__":
    main(*sys.argv[1:])
