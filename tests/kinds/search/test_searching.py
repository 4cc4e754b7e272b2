"""The population loop, its proposers, and what follows the search."""

import csv
import io
import json
import signal
import sys

import pytest

from explore_cluster import DamagedRunError, InputError, load_run
from explore_cluster.reports.verify import verify
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support import dying
from tests.support.pages import ParsedPage
from tests.support.provider import texts_of
from tests.support.searching import reply, scores
from tests.support.waiting import wait_for

SPLITS = {"train": ["a", "b"], "validation": ["held-v"], "test": ["held-t"]}


def test_a_hang_a_nan_and_a_crash_never_outrank_a_negative_score(shop):
    shop.write("seed/main.py", "def value(): return -9")
    bodies = ["import time; time.sleep(600)", "return float('nan')", "import os; os.abort()"]
    programs = [f"def value(): {body}" for body in [*bodies, "return 1 / 0", "return -5"]]

    scorer = {"evaluator": "judge:run", "timeout_seconds": 3}
    result = shop.search(*programs, scorer=scorer, iterations_in_flight=5, finalists=1)

    assert scores(result) == [-9, None, None, None, None, -5]
    kinds = [outcome.reason.partition(":")[0] for outcome in result.outcomes[1:5]]
    assert kinds == ["timeout", "not_finite", "crash", "exception"]
    assert result.best_candidate_id == result.champion_candidate_id == "candidate-0005"


def test_a_model_outage_fails_the_run_resumably_and_uses_no_iteration(shop, provider):
    provider.reply = lambda _: reply("7")
    provider.faults.extend(["503", "503"])
    models = {"main": provider.table(max_retries=1)}

    failed = shop.search(iterations=1, proposer={}, models=models)
    resumed = shop.run()

    assert (failed.status, scores(failed), failed.completed) == ("failed", [0], False)
    assert "gave up after 2 attempts" in failed.error
    assert (resumed.status, scores(resumed), resumed.completed) == ("passed", [0, 7], True)
    assert resumed.spend.cost_usd == pytest.approx(float(provider.bill))
    assert resumed.baseline.iterations == 1
    assert verify(RunDirectory(resumed.run_dir)).candidates == 4


def test_at_a_cap_what_was_paid_for_is_scored_and_a_higher_cap_goes_on(shop, provider):
    provider.reply = lambda _: reply(str(len(provider.requests)))
    fields = {"iterations": 4, "proposer": {"baseline": False}, "tasks": ["a", "b", "c"]}
    fields |= {"models": {"main": provider.table()}, "iterations_in_flight": 2}

    stopped = shop.search(spend={"max_calls": 2}, **fields)
    resumed = shop.search(spend={"max_calls": 3}, **fields)
    ended = shop.search(spend={"max_calls": 3}, **fields | {"iterations": 3})

    for result, paid in [(stopped, 2), (resumed, 3)]:
        assert (result.status, result.reason) == ("aborted", "spend_exhausted")
        assert (len(result.outcomes) - 1, result.spend.calls) == (paid, paid)
        assert f"resume with iterations = {paid}" in result.warnings[0]
    assert (ended.status, ended.champion_score, len(provider.requests)) == ("passed", 3, 3)
    assert None not in scores(ended)


def test_an_interrupt_keeps_the_reply_that_was_on_its_way(shop, lab, provider):
    provider.reply = lambda _: reply("7")
    provider.faults.append("hold")
    shop.experiment(iterations=1, proposer={"baseline": False}, models={"main": provider.table()})

    search = lab.start("optimize", "optimize.toml", "--run-dir", "run")
    wait_for(lambda: provider.held, "the model to be called")
    search.signal(signal.SIGINT)
    search.wait_to_say("for 1 open call")
    provider.release()
    search.finish(130)
    resumed = shop.run()

    assert (scores(resumed), len(provider.requests), resumed.spend.unpriced_calls) == ([0, 7], 1, 0)


def test_no_validation_or_test_result_reaches_a_proposer(shop, provider):
    held = {"held-v": 1, "held-t": 1}
    provider.reply = lambda _: reply(json.dumps({"a": len(provider.requests)} | held))
    models = {"main": provider.table()}

    result = shop.search(iterations=4, proposer={"baseline": False}, models=models, splits=SPLITS)

    told = "\n".join(text for request in provider.requests for text in texts_of(request))
    assert "<a> gave 3" in told
    assert "<held" not in told
    seen = {split: set() for split in SPLITS}
    for record in result.records():
        seen[record["split"]].add(record["iteration"])
    assert (seen["validation"], seen["test"]) == ({0, 2, 3, 4}, {0, 2})
    assert (result.best_candidate_id, result.champion_candidate_id) == (
        "candidate-0004",
        "candidate-0002",
    )
    assert (result.final.score, result.seed_final.score, result.champion_score) == (1, 0, 1)


def test_idle_scorer_slots_are_warned_of(shop, caplog):
    shop.search("1", "2", max_new_iterations=0)

    assert "leaves 1 scorer slot idle. In a new run, iterations_in_flight = 2" in caplog.text


def test_iteration_n_builds_on_the_population_at_n_minus_k(shop):
    result = shop.search("1", "2", "3", "4", "5", iterations_in_flight=2)

    parents = [int(outcome.parent_id[-4:]) for outcome in result.outcomes[1:]]
    assert parents == [0, 0, 1, 2, 3]


def test_a_tree_seen_before_reuses_its_report_and_patience_ends_the_search(shop):
    result = shop.search("1", "1", "0", "1", "1", "9", patience=3, iterations_in_flight=2)

    reused = [outcome.reused_from and outcome.reused_from[-1] for outcome in result.outcomes]
    assert reused == [None, None, "1", "0", "1", "1"]
    assert (result.status, result.stop_reason, result.best_score) == ("passed", "patience", 1)
    assert result.spend.scoring_cells == 2 + 2 + 2


def test_a_command_edits_a_copy_and_what_it_gets_wrong_uses_an_iteration(shop):
    shop.write("seed/fixed.txt", "keep")
    shop.write(
        "propose.sh",
        """case $EXPLORE_ITERATION in
        1) [ -e "$1" ] || { touch "$1"; exit 75; }; echo 4 > main.py;;
        2) echo sorry; exit 3;;
        3) echo changed > fixed.txt;;
        4) ln -s main.py link;;
        5) cp "$EXPLORE_CONTEXT" "$1"; mkdir new; cp main.py new/copy.py;;
        esac""",
    )
    proposer = {"command": ["sh", "propose.sh", str(shop.folder / "note")]}

    result = shop.search(iterations=5, proposer=proposer, exclude=["*.txt"])

    assert [(outcome.kind, outcome.score or outcome.reason) for outcome in result.outcomes[1:]] == [
        ("scored", 4),
        ("invalid", "the command exited with status 3"),
        ("invalid", "fixed.txt is not among the files that may change"),
        ("invalid", "link is a link or a special file; a tree holds plain files only"),
        ("scored", 4),
    ]
    error = json.loads((result.run_dir / "candidates/candidate-0002/error.json").read_text())
    assert error["evidence"] == "sorry\n"
    context = json.loads((shop.folder / "note").read_text())
    assert (context["parent"]["score"], len(context["population"])) == (4, 5)
    assert context["cells"][0]["feedback"] == "<None> gave 4"
    assert (shop.folder / "seed/main.py").read_text() == "0\n"


def test_a_python_proposer_is_metered_and_its_bug_uses_no_iteration(shop, provider):
    provider.reply = lambda _: "5"
    source = """
class Adder:
    def __init__(self, extra):
        self.extra = extra

    def propose(self, context):
        said = context.models["main"].complete(None, [{"role": "user", "content": "?"}]).text
        return {"main.py": str(int(context.files["main.py"]) + int(said) + self.extra)}
"""
    shop.write("mine.py", source)
    fields = {"iterations": 1, "models": {"main": provider.table()}}

    failed = shop.search(proposer={"plugin": "mine:Adder", "options": {"extra": "1"}}, **fields)
    mended = shop.search(proposer={"plugin": "mine:Adder", "options": {"extra": 1}}, **fields)

    assert (failed.status, scores(failed)) == ("failed", [0])
    assert "mine:Adder raised TypeError" in failed.error
    assert (scores(mended), mended.spend.by_kind["proposal"].calls) == ([0, 6], 2)


def test_a_slow_proposer_holds_up_neither_scoring_nor_cancelling(shop, lab):
    script = "if [ $EXPLORE_ITERATION = 2 ]; then touch $0; sleep 600; fi; echo 1 > main.py"
    begun, folded = shop.folder / "begun", []
    command = ["env", f"EXPLORE_TEST_LAB={lab.folder}", "sh", "-c", script, str(begun)]
    shop.experiment(iterations=2, iterations_in_flight=2, proposer={"command": command})

    result = shop.run(
        on_boundary=folded.append, should_cancel=lambda: len(folded) == 2 and begun.exists()
    )

    assert (result.status, result.reason, scores(result)) == ("aborted", "cancelled", [0, 1])
    lab.close()  # It fails if the command lives on.


def test_variants_are_ranked_by_gates_under_every_profile(shop, lab):
    trees = {"uneven": {"x": 9, "y": 0}, "even": {"x": 1, "y": 1}, "half": {"x": 1, "y": 0.5}}
    for name, rewards in trees.items():
        shop.write(f"{name}.json", json.dumps(rewards))
    gate = {"metric": "pass_rate", "min": 0.5, "confidence": "wilson"}

    result = shop.search(
        variants={name: f"{name}.json" for name in trees},
        profiles={"x": {"as": "x"}, "y": {"as": "y"}},
        tasks=["<script>alert(1)</script>"],
        gates=[gate, {"metric": "twice", "max": 2, "split": "test"}],
        final_attempts=5,
    )

    assert [each.summary for each in result.ranking] == ["even", "half", "the seed", "uneven"]
    assert (result.best_candidate_id[-1], result.champion_candidate_id[-1]) == ("1", "2")
    shown = lab.cli("show", "run").stdout
    assert "0.5655 to 1 (95% wilson, n = 5)" in shown
    assert "The champion is candidate-0002, which is better than the seed" in shown
    lab.cli("report", "run")
    page = ParsedPage(shop.folder / "run/report.html")
    assert page.headline.startswith("The champion is candidate-0002")
    assert {"best-score", "lineage"} <= page.plotted.keys()
    assert ["<script>alert(1)</script>", "100%", "50%", "0%", "0%"] in page.rows["gates"]
    assert '-0+{"x": 1, "y": 1}' in page.text
    assert "script" not in page.tags


def test_a_search_can_be_exported_explained_and_gone_on_from(shop, lab):
    shop.experiment("3", "oops\n```\n>>>>>>> REPLACE", "2")
    words = ["optimize", "optimize.toml", "--json", "--run-dir"]

    part = lab.cli(*words, "run", "--max-new-iterations", 2, status=3).json
    whole = shop.run()

    assert (part["status"], part["reason"]) == ("aborted", "max_new_iterations")
    assert [each["kind"] for each in part["outcomes"]] == ["scored", "scored", "invalid"]
    assert (part["best_score"], part["champion_candidate_id"]) == (3, None)
    assert load_run(whole.run_dir) == whole
    rows = list(csv.DictReader(io.StringIO(lab.cli("export", "run", "--format", "csv").stdout)))
    assert [row["score"] for row in rows if row["stage"] == "search"] == ["0.0", "3.0", "", "2.0"]
    lab.cli("export", "run", "--tree", "best")
    assert (shop.folder / "best/main.py").read_text() == "3\n"
    assert "ends an edit that has no" in lab.cli("explain", "run", "candidate-0002").stdout
    assert scores(shop.run("next", start_from=whole.run_dir))[0] == 3


def test_an_edited_candidate_or_report_is_caught_by_verify_and_by_resume(shop):
    directory = RunDirectory(shop.search("1", "2", max_new_iterations=1).run_dir)
    candidate = directory.path / "candidates/candidate-0001"

    for name in ("source/main.py", "source/extra.py", "report.json", "proposal.json"):
        path = candidate / name
        kept = path.read_text() if path.exists() else None
        path.write_text((kept or "").replace("1", "8"))
        for check in (lambda: verify(directory), shop.run):
            with pytest.raises(DamagedRunError, match=f"candidate-0001/{name}"):
                check()
        path.unlink() if kept is None else path.write_text(kept)

    assert shop.run().status == "passed"
    assert verify(directory).reports == 3 + 3 + 2


def test_resume_refuses_whatever_scores_depend_on(shop):
    usual = {"tasks": ["a"], "max_new_iterations": 2}
    shop.search("1", "2", "3", **usual)
    changes = {
        "task list has changed": {"tasks": ["b"]},
        "attempts was 1": {"attempts": 2},
        "reward_mode was": {"scorer": {"reward_mode": "positive-binary"}},
        "iterations_in_flight was 1": {"iterations_in_flight": 2},
        "iterations is 1, and it has used 2": {"iterations": 1},
    }

    for complaint, change in changes.items():
        with pytest.raises(InputError, match=complaint):
            shop.search("1", "2", "3", **usual | change)
    for complaint, name in {"seed tree has": "seed/main.py", "evaluator has": "judge.py"}.items():
        kept = (shop.folder / name).read_text()
        shop.write(name, kept + "\n")
        with pytest.raises(InputError, match=complaint):
            shop.search("1", "2", "3", **usual)
        shop.write(name, kept)

    assert scores(shop.search("1", "2", "3", "4", **usual)) == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match="has passed never changes"):
        shop.search("1", "2", "3", "4", "5", **usual)


def test_an_openevolve_evaluator_that_raises_on_the_seed_can_be_mended(shop, caplog):
    evaluator = """
import helper
from openevolve.evaluation_result import EvaluationResult

async def evaluate(path):
    total = int(open(path).read()) + int(open("data.txt").read())
    return EvaluationResult({"combined_score": total, "error": "no jax"})
"""
    shop.write("evaluator.py", evaluator)
    shop.write("data.txt", "40")
    shop.write("helper.py", "")
    shop.write("seed/main.py", "two")
    scorer = {"kind": "openevolve", "evaluator": "evaluator.py"}

    failed = shop.search(scorer=scorer)
    shop.write("seed/main.py", "2")
    mended = shop.run()

    assert (failed.status, failed.outcomes) == ("failed", [])
    assert "the seed was not scored: the evaluator raised ValueError" in failed.error
    assert (mended.status, scores(mended), mended.champion_score) == ("passed", [42], 42)
    assert "The seed scored 42 with an error on node shared: no jax." in caplog.text


def test_a_kill_at_each_step_of_an_iteration_loses_nothing_and_buys_nothing_twice(shop, lab):
    asked = shop.folder / "asked"
    script = "echo $EXPLORE_ITERATION >> $0; echo $(($(cat main.py) + EXPLORE_ITERATION)) > main.py"
    shop.experiment(iterations=3, proposer={"command": ["sh", "-c", script, str(asked)]})
    expected = shop.run("unharmed")
    asked.unlink()
    steps = [
        "candidate-0001/source/main.py",  # proposed, but not yet accepted
        "candidate-0002/proposal.json",
        "plans/000003.json",
        "candidate-0002/report.json",
        "epochs/000003.jsonl",
        "search/checkpoint.json",
        "candidate-0003/final.json",
    ]

    for step in steps:
        prefix = [sys.executable, "-P", dying.__file__, step]
        words = ["optimize", "optimize.toml", "--run-dir", "run"]
        lab.start(*words, prefix=prefix).finish(-signal.SIGKILL)
    result = shop.run()

    assert result.outcomes == expected.outcomes
    assert (result.champion_candidate_id, result.champion_score) == ("candidate-0003", 6)
    assert asked.read_text().split() == ["1", "1", "2", "3"]
    assert verify(RunDirectory(result.run_dir)).spend == expected.spend
