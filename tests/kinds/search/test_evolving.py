"""An archive, several models, repairs and repeats, in real searches. And comparing searches."""

import json

from explore_cluster.kinds.search import resume_policy
from explore_cluster.reports.readers import compare_runs
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support.provider import texts_of
from tests.support.searching import reply, scores


def test_models_share_a_diverse_search_repair_its_failures_and_are_reported(lab, shop, provider):
    replies = [reply("[oops]"), reply("1"), "No <b>edit</b> today.", *map(reply, "2345678")]
    provider.reply = lambda _: replies[len(provider.requests) - 1]
    features = {"twice": {"low": 0, "high": 20, "bins": 5}, "source_bytes": {}}
    result = shop.search(
        iterations=len(replies),
        models={name: provider.table(model=name) for name in ("cheap", "strong")},
        proposer={"parents": "diverse", "islands": 2, "features": features, "baseline": False}
        | {"models": {"cheap": 1, "strong": 1}},
    )

    prompts = [texts_of(request)[-1] for request in provider.requests]
    assert result.outcomes[2].parent_id == "candidate-0001"
    assert all(
        part in prompts[1] for part in ("[oops]", "JSONDecodeError", "Repair candidate-0001")
    )
    assert all(
        part in prompts[3] for part in ("<b>edit</b>", "has no edit", "candidate-0003 meant")
    )
    asked = [request["model"] for request in provider.requests]
    assert {each.model: each.proposals for each in result.earnings} == {
        name: asked.count(name) for name in ("cheap", "strong")
    }
    assert abs(sum(each.cost_usd for each in result.earnings) - float(provider.bill)) < 1e-9
    lab.cli("report", "run")
    page = next((lab.folder / "run").rglob("*.html")).read_text()
    for part in ("each niche", "Gain per $", "Against its parent, candidate-0001", "Repair candi"):
        assert part in page
    assert "<b>edit</b>" not in page


def test_with_the_default_parents_a_model_sees_the_code_that_failed(shop, provider):
    provider.reply = lambda _: reply("[oops]")

    result = shop.search(
        iterations=2, models={"main": provider.table()}, proposer={"baseline": False}
    )

    assert "+[oops]" in texts_of(provider.requests[1])[-1]
    assert result.outcomes[2].parent_id == "candidate-0000"


def test_layout_is_scored_once_unless_it_matters_or_the_search_began_before(lab, shop, monkeypatch):
    def reused(run_dir):
        return [each.reused_from for each in shop.run(run_dir).outcomes[1:]]

    shop.experiment("1", "1\n\n", layout_matters=True)
    assert reused("matters") == [None, None]
    shop.experiment("1", "1\n\n")
    assert reused("run") == [None, "candidate-0001"]
    lab.cli("verify", "run")

    with monkeypatch.context() as patch:
        patch.setattr(resume_policy, "LATEST_RULES", 2)
        shop.experiment("1", "1\n\n", max_new_iterations=1)
        assert len(shop.run("older").outcomes) == 2
    assert reused("older") == [None, None]


def test_compare_tests_a_setting_over_seeds_and_says_when_it_cannot(lab, shop):
    def compared(*names):
        return compare_runs([RunDirectory(lab.folder / name) for name in names])

    for seed in range(5):
        for iterations in (0, 1):
            shop.experiment("1", seed=seed, iterations=iterations)
            assert scores(shop.run(f"{iterations}-{seed}"))[-1] == iterations
    every = [f"{iterations}-{seed}" for iterations in (0, 1) for seed in range(5)]
    shop.experiment("1", tasks=["other"])
    shop.run("other")

    printed = json.loads(lab.cli("compare", *every, "--json").stdout)

    assert printed["winner"] == "iterations = 1"
    assert [each["score"]["values"] for each in printed["settings"]] == [[0] * 5, [1] * 5]
    assert "has 4 seeds, and a verdict needs 5" in compared(*every[1:]).verdict
    assert "differ in their task list" in compared(*every, "other").verdict
    assert compared(*every, "other").winner is None
