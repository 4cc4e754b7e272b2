"""Run experiments against llama.cpp: `python -m tests.llama.check LLAMA_SERVER MODEL_FILE`.

The journal's tokens are compared with the server's own counters, and not with its replies.
"""

import contextlib
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.lab import Lab, items
from tests.support.limiter import calling_experiment, journal_of
from tests.support.replays import write_replay
from tests.support.server import free_port
from tests.support.waiting import wait_for

CONTEXT = 512
QUESTIONS = ["What is the capital of France?", "Name a colour. 🙂é漢", "Count from 1 to 100."]


class LlamaServer:
    def __init__(self, program, model, log, context=CONTEXT):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        options = f"--host 127.0.0.1 --port {port} -c {context} -np 1 -t 1 --offline --metrics"
        with log.open("wb") as output:
            command = [program, "-m", model, *options.split()]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)

    def counters(self):
        """The prompt tokens that it has processed, and the tokens that it has made."""
        assert self._process.poll() is None, "the server has exited"
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{self.url}/metrics") as reply:
            families = text_string_to_metric_families(reply.read().decode())
            values = {s.name: int(s.value) for family in families for s in family.samples}
            return [values[f"llamacpp:{n}_total"] for n in ("prompt_tokens", "tokens_predicted")]

    def close(self):
        self._process.kill()
        self._process.wait()


def check(lab, server, name, questions, **table):
    table |= {"base_url": f"{server.url}/v1", "model": "smollm2", "max_output_tokens": 24}
    work = [{"item_id": f"q{n}", "text": text} for n, text in enumerate(questions)]
    calling_experiment(lab, work, table | {"temperature": 0}, spend={"max_tokens": 100_000})
    before = server.counters()
    tokens = lab.run("--local-slots", 1, run_dir=name).json["spend"]["tokens"]
    theirs = [now - then for now, then in zip(server.counters(), before, strict=True)]
    ours = [tokens["input"] - tokens["cache_read"], tokens["output"]]
    print(f"{name}: the journal has {tokens}; the server processed {theirs[0]}, made {theirs[1]}")
    assert ours == theirs
    lab.cli("verify", name)
    changes = [entry["change"] for entry in journal_of(lab.folder / name)]
    for reserved, settled in zip(changes[::2], changes[1::2], strict=True):
        used = settled.get("tokens", {})
        assert used.get("input", 0) + used.get("output", 0) <= reserved["reserved_tokens"]
    return lab.records(name)


def check_crews(lab, server):
    """The model chooses a live run's crew, which a replay of the same state then has cached."""
    table = {"base_url": f"{server.url}/v1", "model": "smollm2", "max_output_tokens": 60}
    asking, models = {"size": 2, "backend": "model"}, {"selector": table}
    lab.environment["XDG_CACHE_HOME"] = str(lab.folder / "cache")
    lab.experiment(items(2), arm={"crew": asking}, models=models)
    (live,) = lab.run("--local-slots", 1, run_dir="crew").json["crews"]
    nodes = {"seed": 0, "nodes": ["local-1", "local-2"], "events": []}
    write_replay(lab.folder, **nodes, **asking, policy="agent", models=models)
    (again,) = lab.cli("crews", "replay", "replay.toml", "--json").json["arms"]
    print(f"crews: {live['initial_crew']} from {live['sources']}, then from {again['sources']}")
    assert (live["sources"], again["sources"]) == ({"model": 1}, {"cache": 1})


def main(program, model):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Lab(Path(folder).resolve())) as lab,
        contextlib.closing(LlamaServer(program, model, lab.folder / "llama.log")) as server,
    ):
        wait_for(server.counters, "llama.cpp to load its model")
        for name, stream in [("plain", False), ("streamed", True)]:
            replies = [
                r["observation_keys"] for r in check(lab, server, name, QUESTIONS, stream=stream)
            ]
            print(f"  replies: {replies}")
            assert "Paris" in replies[0][0]
        (record,) = check(lab, server, "overflow", ["word " * CONTEXT])
        print(f"  {record['adapter_error']}")
        assert record["adapter_error"]["type"] == "ContextOverflow"
        check_crews(lab, server)


if __name__ == "__main__":
    main(*sys.argv[1:])
