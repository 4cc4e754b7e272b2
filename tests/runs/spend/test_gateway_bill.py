"""The cap by the provider's own bill, against candidates that call as fast as they can."""

import random
import signal

from tests.support.limiter import journal_of
from tests.support.searching import Workshop
from tests.support.waiting import wait_for

CAP = 0.09
GREEDY = """
import json, os, threading, urllib.request

def call_for_ever(path):
    turns = [{"role": "user", "content": "hi " * 40}]
    body = {"input" if path == "responses" else "messages": turns}
    while True:
        data = json.dumps(body | {"stream": True}).encode()
        try: urllib.request.urlopen(f"{os.environ['OPENAI_BASE_URL']}/{path}", data).read()
        except Exception: threading.Event().wait(0.3)

def value():
    for path in (["chat/completions", "responses", "messages"] * 6)[:16]:
        threading.Thread(target=call_for_ever, args=[path]).start()
    threading.Event().wait()
"""


def test_sixteen_threads_on_eight_slots_never_pass_the_cap_as_nodes_die_and_streams_are_cut(
    lab, provider
):
    provider.reply = lambda _: "word " * 100
    provider.faults.extend(
        random.Random(0).choices([None, "cut", "early", "429"], [20, 1, 1, 1], k=9999)
    )
    shop = Workshop(lab.folder)
    shop.write("seed/main.py", GREEDY)
    shop.experiment(
        scorer={"evaluator": "judge:run", "gateway": "solver"},
        attempts=8,
        max_attempts=100,
        models={"solver": provider.table()},
        spend={"max_cost_usd": CAP},
    )
    lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"] = "5"
    lab.use_server()
    nodes = [
        lab.start_node(n, "--accept-code", "--queue", "scorer", slots=4, allow=None) for n in "ab"
    ]
    for name in "ab":
        lab.wait_for_node(name)
    provider.faults.extendleft(["hold"] * 8 * 16)

    run = lab.start("optimize", "optimize.toml", "--run-dir", "run", "--json")
    wait_for(lambda: provider.held > 4 * 16, "both nodes to have calls open")
    nodes[0].signal_all(signal.SIGKILL)
    provider.release()
    spend = run.finish(3).json["spend"]

    assert run.json["outcomes"] == []
    assert 0 < spend["cost_usd"] < provider.bill <= spend["cost_usd"] + spend["reserved_usd"] <= CAP
    assert "abandon" in {entry["step"] for entry in journal_of(lab.folder / "run")}
    lab.cli("verify", "run")
