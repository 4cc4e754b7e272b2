"""Real coding agents as proposers: `python -m tests.agents.check TOOLS [AGENT…]`.

TOOLS holds `mini` and `codex`, installed as docs/how-to/coding-agent.md says. The commands are that
page's. A provider on loopback scripts the agents' tool calls.
"""

import contextlib
import json
import socket
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.release import pages
from tests.support.lab import Lab
from tests.support.provider import KEY, KEY_VARIABLE, Provider
from tests.support.searching import Workshop

EDIT = "echo $((7 + $(cat $EXPLORE_HISTORY/candidate-0000/source/main.py))) > main.py"
SCRIPTS = {
    "mini": [
        {"tool": "bash", "arguments": {"command": EDIT}},
        {"tool": "bash", "arguments": {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}},
    ],
    "codex": [{"tool": "exec_command", "arguments": {"cmd": EDIT}}, "Done."],
}


def check(name, fields, tools, mode):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Lab(Path(folder).resolve())) as lab,
        Provider(key=KEY) as provider,
    ):
        provider.reply = lambda _: SCRIPTS[name][min(provider.billed_calls, 1)]
        (lab.folder / "tools").symlink_to(tools)
        lab.environment |= {KEY_VARIABLE: KEY, "EXPLORE_CLUSTER_SANDBOX": mode}
        del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
        fields = fields | {"models": {"main": provider.table()}, "spend": {"max_cost_usd": 1}}
        fields["proposer"]["timeout_seconds"] = 90
        Workshop(lab.folder).experiment(iterations=1, max_attempts=1, **fields)
        words = ("optimize", "optimize.toml", "--run-dir", "run", "--local-slots", 1, "--json")
        run = lab.start(*words)
        run.process.wait()
        story = lab.cli("explain", "run", "candidate-0001").stdout if not run.process.poll() else ""
        evidence = "".join(p.read_text() for p in lab.folder.glob("run/candidates/*1/*.json"))
        result = json.loads(run.stdout or "{}")
        assert result.get("champion_score") == 7, f"{run.stderr}\n{story}\n{evidence}"
        assert result["spend"]["cost_usd"] == float(provider.bill)
        print(f"{name} under {mode}: its edit scored 7, after {provider.billed_calls} calls")


def main(tools, *names):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Outside agents run only where there is no network; use `make check-agents`.")
    for block in pages.blocks("docs/how-to/coding-agent.md", "toml"):
        (name,) = (fields := tomllib.loads(block))["data"]
        for mode in ("bubblewrap", "landlock") if name in (names or SCRIPTS) else ():
            check(name, fields, Path(tools).resolve(), mode)


if __name__ == "__main__":
    main(*sys.argv[1:])
