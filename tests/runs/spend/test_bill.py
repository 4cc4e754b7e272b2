"""Eight slots against a provider that keeps its own bill."""

import itertools
import signal
from collections import Counter
from decimal import Decimal

from explore_cluster import load_run
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.lab import items
from tests.support.limiter import CALLER, calling_experiment, cost_in, journal_of
from tests.support.provider import KEY, KEY_VARIABLE
from tests.support.waiting import wait_for

ENDLESS = {"max_epochs": 10_000}


def start_nodes(lab, provider, *names):
    tie = ("--endpoint", f"{KEY_VARIABLE}={provider.url}")
    nodes = [lab.start_node(name, *tie, slots=4, allow=CALLER) for name in names]
    for name in names:
        lab.wait_for_node(name)
    return nodes


def places_with_the_key(lab):
    """Commands' output, Redis's append-only file, nodes' folders and the run directory."""
    files = [path for path in lab.folder.rglob("*") if path.is_file()]
    assert any(b"caller:Caller" in path.read_bytes() for path in files if ".aof" in path.name)
    return [path for path in files if KEY.encode() in path.read_bytes()]


def test_the_journal_equals_the_bill_and_the_cap_holds_through_every_fault(lab, keyed_provider):
    """One fleet serves both halves, because its eight runners are most of what the test costs."""
    provider = keyed_provider
    lab.use_server()
    doomed, _ = start_nodes(lab, provider, "a", "b")

    def write(cap, **table):
        fields = provider.table(stream=True, **table)
        spend = {"max_cost_usd": float(cap)}
        calling_experiment(lab, items(16, calls=2), fields, arm=ENDLESS, spend=spend)

    def hold_eight_calls():
        before = provider.held
        provider.faults.extend(["hold"] * 8)
        return lambda: wait_for(lambda: provider.held == before + 8, "a call on every slot")

    # With no faults.
    write(cap := Decimal("0.008"))
    wait = hold_eight_calls()
    run = lab.start_run()
    wait()
    provider.release()
    result = run.finish(3).json

    assert (result["status"], result["arms"][0]["stop_reason"]) == ("aborted", "spend_exhausted")
    assert "reached its cap, max_cost_usd = 0.008" in run.stderr
    assert cap * Decimal("0.9") <= provider.bill <= cap
    assert cost_in(journal_of(lab.folder / "run")) == provider.bill
    spend = result["spend"]
    assert (spend["cost_usd"], spend["calls"]) == (float(provider.bill), provider.billed_calls)
    assert spend["tokens"]["input"] == provider.input_tokens
    assert spend["tokens"]["output"] == provider.output_tokens

    # With a raised cap, a killed node and a killed coordinator.
    write(cap := Decimal("0.03"))
    provider.hold_again()
    wait = hold_eight_calls()
    run = lab.start_run()
    wait()
    doomed.signal_all(signal.SIGKILL)
    run.signal(signal.SIGKILL)
    run.finish(-signal.SIGKILL)
    assert load_run(lab.folder / "run").spend.open_calls == 8
    calls = len(provider.requests)
    provider.release()
    wait_for(lambda: not lab.fleet().nodes["b"].busy, "the units that ask nobody to be stopped")
    assert len(provider.requests) == calls

    # The provider fails in every way it can, and bills the most it may for what it loses.
    write(cap, timeout_seconds=2)
    provider.reply = lambda _: "long " * 100
    faults = ["429", None, "500", "stall", None, "cut", "early", None, "error", "422", None]
    provider.faults.extend(itertools.islice(itertools.cycle(faults), 1000))
    spend = lab.run(status=3).json["spend"]

    assert len(provider.faults) < 1000 - 2 * len(faults)
    assert spend["cost_usd"] < provider.bill <= cap
    assert provider.bill <= spend["cost_usd"] + spend["reserved_usd"] <= cap
    assert (spend["open_calls"], spend["calls"]) == (0, len(provider.requests))

    # Each attempt was closed once, and another resume changes nothing.
    journal = journal_of(lab.folder / "run")
    assert lab.run(status=3).json["spend"] == spend
    assert verify(RunDirectory(lab.folder / "run")).spend.model_dump() == spend
    assert journal_of(lab.folder / "run") == journal
    steps = Counter(entry["step"] for entry in journal)
    assert len({entry["id"] for entry in journal}) == len(journal)
    assert steps["reserve"] == steps["settle"] + steps["abandon"] == spend["calls"]
    assert steps["abandon"] == spend["unpriced_calls"] >= 4 + 8

    # The provider repeated the key in every refusal.
    errors = [r["adapter_error"]["message"] for r in lab.records() if "adapter_error" in r]
    assert any("[key]" in message for message in errors)
    assert places_with_the_key(lab) == []
