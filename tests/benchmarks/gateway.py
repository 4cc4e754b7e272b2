"""What the gateway adds to a call, from a candidate's sandbox on a local cluster.

A judge sends one request to a provider on loopback by turns: straight, and from its candidate
through the gateway, with the same client code. It pauses between calls as a real model would make
it. The figure includes reserving and the journal's sync. A stream is timed to its first event.
"""

import contextlib
import json
import statistics
import tempfile
from pathlib import Path

from tests.support.lab import Lab
from tests.support.provider import Provider
from tests.support.searching import Workshop

CALLS = 40
AIM_MS = 15
_TIMER = """
import http.client, json, os, time, urllib.parse

def timed(kilobytes, stream, url=None):
    turns = [{"role": "user", "content": "word " * 200}] * kilobytes
    body = json.dumps({"messages": turns, "stream": stream, "max_tokens": 16})
    began = time.perf_counter()
    connection = http.client.HTTPConnection(
        urllib.parse.urlsplit(url or os.environ["OPENAI_BASE_URL"]).netloc
    )
    connection.request("POST", "/v1/chat/completions", body)
    response = connection.getresponse()
    response.readline()
    taken = 1000 * (time.perf_counter() - began)
    assert response.status == 200
    response.read()
    return taken
"""
_JUDGE = """
import json, random, time
from timer import timed

def score(candidate, task):
    times = {"bare": [], "gateway": []}
    for _ in range(task["calls"]):
        time.sleep(random.uniform(0.02, 0.1))
        times["bare"].append(timed(task["kilobytes"], task["stream"], task["url"]))
        time.sleep(random.uniform(0.02, 0.1))
        times["gateway"].append(candidate.call("main:timed", task["kilobytes"], task["stream"]))
    return {"reward": 1, "feedback": json.dumps(times)}
"""


def main():
    cases = {
        "1 kB, plain": {"kilobytes": 1, "stream": False},
        "1 kB, streamed": {"kilobytes": 1, "stream": True},
        "100 kB, plain": {"kilobytes": 100, "stream": False},
    }
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Lab(Path(folder).resolve())) as lab,
        Provider() as provider,
    ):
        del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
        shop, usual = Workshop(lab.folder), {"calls": CALLS, "url": provider.url}
        for name, text in (("seed/main.py", _TIMER), ("timer.py", _TIMER), ("judge.py", _JUDGE)):
            shop.write(name, text)
        shop.experiment(
            scorer={"evaluator": "judge:score", "gateway": "solver"},
            tasks=[{"id": name} | case | usual for name, case in cases.items()],
            models={"solver": provider.table()},
            spend={"max_cost_usd": 100},
        )
        lab.cli("optimize", "optimize.toml", "--run-dir", "run", "--local-slots", 1)
        records = lab.records()
    for name in cases:
        cells = [json.loads(each["feedback"]) for each in records if each["task"] == name]
        bare, through = ([ms for cell in cells for ms in cell[way]] for way in ("bare", "gateway"))
        low, high = statistics.median(bare), statistics.median(through)
        tail = statistics.quantiles(through, n=20)[-1] - statistics.quantiles(bare, n=20)[-1]
        print(
            f"  {name}, {len(bare)} calls each way: median {low:.1f} ms bare and {high:.1f} ms "
            f"through it, so {high - low:.1f} ms more ({tail:.1f} at p95)"
        )
    print(f"  the aim is at most {AIM_MS} ms more at the median")
