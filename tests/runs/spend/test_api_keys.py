"""What is missing is named before any work starts, and a key goes only where it is tied."""

import pytest

from explore_cluster import InputError, run_arms
from tests.support.lab import items
from tests.support.limiter import CALLER, calling_experiment
from tests.support.provider import KEY, KEY_VARIABLE


def test_a_missing_key_or_an_unknown_price_is_bad_input_and_leaves_no_run(lab, provider):
    calling_experiment(lab, items(1), provider.table(api_key_env=KEY_VARIABLE))
    assert f"the variable {KEY_VARIABLE} is not set" in lab.run(status=2).stderr

    table = provider.table(usd_per_million_input=None, usd_per_million_output=None)
    file = calling_experiment(lab, items(1), table, arm={"spend": {"max_cost_usd": 1}})
    with pytest.raises(InputError, match='no price is known for "loopback-1"'):
        run_arms(file, lab.folder / "run")

    assert not (lab.folder / "run").exists()
    assert provider.requests == []


def test_a_node_without_the_tie_or_the_key_refuses_the_run_and_status_says_why(lab, keyed_provider):
    provider, tie = keyed_provider, f"{KEY_VARIABLE}={keyed_provider.url}"
    calling_experiment(lab, items(2), provider.table())
    lab.use_server()
    lab.start_node("untied", allow=CALLER)
    lab.start_node("keyless", "--endpoint", tie, allow=CALLER, environment={KEY_VARIABLE: ""})
    run = lab.start_run(environment={KEY_VARIABLE: ""})  # The coordinator calls no model.
    run.wait_to_say("node untied: it does not allow")
    run.wait_to_say("node keyless: it lacks")

    shown = " ".join(lab.cli("status").stdout.split())

    assert f"it does not allow models.main, for which it needs --endpoint {tie}" in shown
    assert f"it lacks the key for models.main: the variable {KEY_VARIABLE} is not set" in shown
    assert provider.requests == []

    run.process.kill()
    run.process.wait()
    assert lab.run("--local-slots", 1).json["status"] == "passed"
    assert provider.authorizations == [f"Bearer {KEY}"] * 2
    assert all(record["node"].startswith("local-") for record in lab.records())


def test_a_node_that_requires_endpoints_calls_no_other_even_without_a_key(lab, provider):
    calling_experiment(lab, items(1), provider.table())
    lab.use_server()
    lab.start_node("strict", allow=CALLER, environment={"EXPLORE_CLUSTER_ENDPOINTS_REQUIRED": "1"})

    lab.start_run().wait_to_say(f"for which it needs --endpoint {provider.url};")

    assert provider.requests == []
