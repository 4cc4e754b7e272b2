"""A run of any kind that an outage spoilt fails with the cause, and does its work once mended."""

import re
import shutil

import pytest
import tomli_w

from explore_cluster import run_arms, run_episodes
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support import caller, slider
from tests.support.lab import Lab, items
from tests.support.provider import Provider
from tests.support.searching import Workshop, scores

ADAPTER = """
import os, time

class Service:
    def __init__(self, down, since=1, arm=None, sleep=0):
        self.down, self.since, self.arm, self.sleep = down, since, arm, sleep

    def list_seed_items(self, epoch):
        return [{"item_id": f"e{epoch}-{n}", "family": f"f{n}"} for n in range(4)]

    def execute(self, item, arm, epoch, seed):
        time.sleep(self.sleep)
        if os.path.exists(self.down) and epoch >= self.since and self.arm in (None, arm):
            raise ConnectionError("the service is down")
        return {"observation_keys": [f"{item['item_id']} {seed}"]}
"""
COMMAND = """
if [ -e "$1" ] && [ $EXPLORE_ITERATION -ge $2 ]; then
    echo "request req_$$: your credit balance is too low" >&2; exit 1
fi
echo $EXPLORE_ITERATION > main.py
"""
SWALLOWING_JUDGE = """
def score(candidate, models):
    try:
        models["judge"].complete(None, [{"role": "user", "content": "?"}])
    except BaseException:
        return 0
    return 1 + int(candidate.read("main.py"))
"""


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("fleet"))
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]  # As for a coordinator in this process.
    try:
        lab.use_server()
        queues = [word for queue in ("default", "scorer", "robot") for word in ("--queue", queue)]
        lab.start_node("shared", "--accept-code", *queues, slots=2, allow=None)
        lab.wait_for_node("shared")
        yield lab.server.url
    finally:
        lab.close()


@pytest.fixture
def shop(url, tmp_path):
    return Workshop(tmp_path, url)


@pytest.fixture
def down(tmp_path):
    """The outage lasts while this file exists."""
    (tmp_path / "down").touch()
    return tmp_path / "down"


@pytest.fixture
def provider():
    with Provider() as started:
        yield started


@pytest.fixture
def arms(shop, down):
    shop.write("service.py", ADAPTER)

    def run(run_dir="run", *, options=(), names=("main",), fields=(), **arm):
        usual = {
            "adapter": "service:Service",
            "adapter_options": {"down": str(down), **dict(options)},
        }
        usual["arms"] = dict.fromkeys(names, {"budget_minutes": 60} | arm)
        file = shop.write("arms.toml", tomli_w.dumps(usual | dict(fields)))
        return run_arms(file, shop.folder / run_dir, redis_url=shop.url)

    return run


@pytest.fixture
def slide(shop):
    shutil.copy(slider.__file__, shop.folder)

    def run(**fields):
        robot = {"driver": "slider:Slider", "options": {"folder": str(shop.folder)}}
        text = tomli_w.dumps({"tasks": ["slide"], "robot": robot} | fields)
        return run_episodes(shop.write("e.toml", text), shop.folder / "run", redis_url=shop.url)

    return run


def by_command(shop, down, since, **fields):
    shop.write("propose.sh", COMMAND)
    command = ["sh", "propose.sh", str(down), str(since)]
    return shop.search(proposer={"command": command}, finalists=1, **fields)


def found(result):
    kept = (r for r in result.records() if r["execution_status"] == "ok")
    return [(r["arm_key"], r["observation_keys"], r["novel_value"]) for r in kept]


def stored(result):
    paths = (*result.run_dir.rglob("epochs/*"), *result.run_dir.glob("candidates/*/*.json"))
    return {path: path.read_bytes() for path in paths}


def assert_mended(result, before=()):
    assert result.status == "passed", result.error
    assert dict(before).items() <= stored(result).items()
    verify(RunDirectory(result.run_dir))


@pytest.mark.parametrize(
    ("options", "fields"),
    [
        ({}, {"max_epochs": 5}),
        ({}, {"max_epochs": 1}),
        ({"since": 3}, {"max_epochs": 3, "epochs_in_flight": 2}),
        ({"since": 2}, {"max_epochs": 8, "planner": "adaptive"}),
        ({"arm": "b"}, {"max_epochs": 2, "names": ["a", "b"]}),
        ({}, {"max_epochs": 2, "names": ["a", "b"], "fields": {"arms_together": True}}),
    ],
    ids=["five", "one", "at-the-end", "midway", "one-of-two", "together"],
)
def test_arms_fail_in_an_outage_and_then_find_what_an_undisturbed_run_does(
    arms, down, options, fields
):
    failed = arms(options=options, **fields)
    before = stored(failed)
    verify(RunDirectory(failed.run_dir))
    down.unlink()
    mended = arms(options=options, **fields)

    assert failed.status == "failed"
    assert "ConnectionError: the service is down" in failed.error
    assert_mended(mended, before)
    assert found(mended) == found(arms("undisturbed", options=options, **fields))
    assert {len(arm.checkpoints) for arm in mended.arms} == {fields["max_epochs"]}


def test_an_outage_that_took_the_whole_budget_fails_until_it_is_mended(arms, down):
    fields = {"budget_minutes": 0.01, "persistent_failure_epochs": 999, "options": {"sleep": 0.05}}

    statuses = [arms(**fields).status, arms(**fields).status]
    down.unlink()
    mended = arms(**fields)

    assert statuses == ["failed", "failed"]
    assert_mended(mended)
    assert mended.arms[0].novel_value_total > 0


def test_an_adapter_cannot_make_a_record_of_a_providers_402(shop, provider):
    shutil.copy(caller.__file__, shop.folder)
    fields = {"adapter": "caller:Caller", "adapter_options": {"items": items(4, swallow=True)}}
    fields["arms"] = {"main": {"budget_minutes": 60, "max_epochs": 2}}
    file = shop.write("a.toml", tomli_w.dumps(fields | {"models": {"main": provider.table()}}))
    provider.run_dry_after(6)

    failed = run_arms(file, shop.folder / "run", redis_url=shop.url)
    refused, provider.outage = len(provider.requests) - provider.billed_calls, None
    mended = run_arms(file, shop.folder / "run", redis_url=shop.url)

    assert (failed.status, "402: Insufficient credits" in failed.error) == ("failed", True)
    assert refused <= 2  # One for each slot.
    assert_mended(mended)
    assert [r["observation_keys"][0][:8] for r in mended.records()] == ["You said"] * 8
    assert provider.billed_calls == 8
    assert mended.spend.cost_usd == pytest.approx(float(provider.bill))


def test_a_judge_cannot_make_a_score_of_a_providers_402(shop, provider):
    shop.write("asking.py", SWALLOWING_JUDGE)
    shop.write("propose.sh", "echo $EXPLORE_ITERATION > main.py")
    fields = {"scorer": {"evaluator": "asking:score"}, "models": {"judge": provider.table()}}
    provider.run_dry_after(2)

    failed = shop.search(iterations=2, proposer={"command": ["sh", "propose.sh"]}, **fields)
    provider.outage = None
    mended = shop.run()

    assert (failed.status, "402" in failed.error, scores(failed)) == ("failed", True, [1, 2])
    assert_mended(mended)
    assert scores(mended) == [1, 2, 3]


def test_a_python_proposer_cannot_use_an_iteration_on_a_providers_402(shop, provider):
    source = """
class Quiet:
    def propose(self, context):
        try:
            return {"main.py": context.models["main"].complete(None, [{"role": "user", "content": "?"}]).text}
        except Exception:
            return None
"""  # noqa: E501
    shop.write("mine.py", source)
    provider.faults.append("402")
    models = {"main": provider.table()}

    failed = shop.search(iterations=1, proposer={"plugin": "mine:Quiet"}, models=models)

    assert (failed.status, "402" in failed.error, scores(failed)) == ("failed", True, [0])


def test_a_402_in_the_last_episode_fails_the_run_and_that_episode_runs_again(slide, provider):
    provider.reply = lambda _: slider.SLIDE
    provider.run_dry_after(2)
    fields = {"seeds": [0, 1, 2], "worker_count": 1, "models": {"main": provider.table()}}

    failed = slide(**fields)
    provider.outage = None
    mended = slide(**fields)

    assert (failed.status, "402" in failed.error) == ("failed", True)
    assert_mended(mended)
    assert (mended.overall.successes, provider.billed_calls) == (3, 3)


def test_episodes_that_end_in_an_outage_fail_until_it_is_mended(slide, shop):
    jams = [shop.write(f"jammed-{seed}", "") for seed in (5, 6, 7)]
    fields = {"seeds": [*range(8)], "max_attempts": 1, "script": {"replies": [slider.SLIDE]}}

    failed = slide(**fields)
    for jam in jams:
        jam.unlink()
    mended = slide(**fields)

    assert failed.status == "failed"
    assert re.search("in the last 3 episodes: .*the slider jammed", failed.error)
    assert_mended(mended)
    assert mended.overall.successes == 8


@pytest.mark.parametrize(
    ("since", "fields"),
    [
        (1, {"iterations": 13}),
        (2, {"iterations": 14, "iterations_in_flight": 3}),
        (3, {"iterations": 4}),
        (2, {"iterations": 5, "patience": 1}),
    ],
    ids=["always", "in-flight", "at-the-end", "patience"],
)
def test_the_iterations_that_a_failing_command_took_are_given_back(shop, down, since, fields):
    failed = by_command(shop, down, since, **fields)
    before = stored(failed)
    down.unlink()
    mended = shop.run()

    assert (failed.status, failed.completed) == ("failed", False)
    assert "your credit balance is too low" in failed.error
    assert scores(failed).count(None) <= 12
    assert_mended(mended, before)
    assert sum(score is not None for score in scores(mended)[1:]) == fields["iterations"]
    assert mended.champion_candidate_id == mended.outcomes[-1].candidate_id


def test_after_an_outage_a_search_can_end_with_the_iterations_that_it_had(shop, down):
    by_command(shop, down, 2, iterations=3)

    ended = by_command(shop, down, 2, iterations=1)

    assert_mended(ended)
    assert scores(ended) == [0, 1, None, None]


def test_a_model_that_never_gives_a_usable_reply_fails_the_search(shop):
    fields = {"iterations": 3, "proposer": {"baseline": False}}

    failed = shop.search(models={"main": {"replies": ["I cannot."] * 3}}, **fields)

    assert failed.status == "failed"
    assert f"the last 3 iterations: {failed.outcomes[1].reason}" in failed.error


def test_an_evaluator_that_goes_down_as_the_finalists_are_scored_fails_the_search(shop, down):
    source = f"""
import os

def score(candidate, task):
    if task == "held" and os.path.exists({str(down)!r}):
        raise RuntimeError("the judge's own client is out of credit")
    return int(candidate.read("main.py"))
"""
    shop.write("mine.py", source)
    splits = {"train": ["seen"], "validation": ["held"]}

    failed = shop.search("1", "2", scorer={"evaluator": "mine:score"}, splits=splits)
    down.unlink()
    mended = shop.run()

    assert (failed.status, "is out of credit" in failed.error) == ("failed", True)
    assert_mended(mended)
    assert mended.champion_candidate_id == "candidate-0002"


def test_a_search_whose_proposals_are_merely_bad_passes(shop):
    result = shop.search("no", "nor", "nothing", "none")

    assert (result.status, scores(result)) == ("passed", [0, None, None, None, None])


@pytest.mark.parametrize("failed_cells", ["no-score", "not-passed"])
def test_a_search_in_which_nothing_scored_begins_again_with_a_mended_judge(shop, failed_cells):
    shop.write("mine.py", "def score(candidate): return float('nan')")
    scorer = {"evaluator": "mine:score", "failed_cells": failed_cells}

    failed = shop.search("1", "2", scorer=scorer)
    before = stored(failed)
    shop.write("mine.py", "def score(candidate): return 1 + int(candidate.read('main.py'))")
    mended = shop.run(allow_code_change=True)

    assert failed.status == "failed"
    assert "nothing was scored, and the seed failed with not_finite" in failed.error
    assert_mended(mended)
    assert scores(mended) == [1, 2, 3]
    assert mended.spend.scoring_cells == 3 + len(list(mended.records()))
    for path, content in before.items():
        assert (
            failed.run_dir / "unscored/1" / path.relative_to(failed.run_dir)
        ).read_bytes() == content


def test_a_passed_run_of_any_kind_says_when_its_code_has_changed(arms, slide, shop, down, caplog):
    down.unlink()
    runs = {
        "service.py": lambda: arms("arms", max_epochs=1),
        "slider.py": lambda: slide(script={"replies": [slider.SLIDE]}),
        "propose.sh": lambda: shop.run("search"),
    }
    shop.write("propose.sh", "echo 1 > main.py\n")
    shop.experiment(iterations=1, proposer={"command": ["sh", "propose.sh"]})

    for name, run in runs.items():
        caplog.clear()
        first = run()
        assert (run(), "has changed" in caplog.text) == (first, False)
        with (shop.folder / name).open("a") as file:
            file.write("# edited\n")
        assert run() == first
        assert f"passed ({name}). Nothing was run" in caplog.text
