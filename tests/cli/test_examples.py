"""What a new user types first."""

import shlex

ARMS = ("sweep", "router", "adaptive")
SMALL = [
    *("--set", "replicates=1"),
    *(word for arm in ARMS for word in ("--set", f"arms.{arm}.budget_minutes=10")),
    *(word for arm in ARMS for word in ("--set", f"arms.{arm}.max_epochs=4")),
]


def test_the_demo_compares_three_planners_and_its_copy_gives_the_same_records(lab):
    result = lab.cli("demo", "--run-dir", "demo", "--local-slots", 2, "--json", *SMALL).json

    arms = {arm["arm_key"]: arm for arm in result["arms"]}
    assert result["status"] == "passed"
    assert sorted(arms, key=lambda key: arms[key]["novel_value_total"]) == list(ARMS)
    assert [(arm["coverage_count"], arm["error_count"]) for arm in arms.values()] == [(7, 0)] * 3
    variants = {record["variant_spec_id"] for record in lab.records("demo") if record["is_variant"]}
    assert len(variants) == 4

    advice = lab.cli("init", "parsers", "my copy").stdout.splitlines()[-1]
    _, *words = shlex.split(advice)
    lab.cli(*words, "--local-slots", 1, *SMALL)

    assert lab.outcome("my copy/runs/first") == lab.outcome("demo")
    assert not lab.processes()


def test_init_leaves_an_edited_copy_alone(lab):
    edited = lab.write("copy/parsers.py", "# mine")

    refusal = lab.cli("init", "parsers", "copy", status=2)

    assert "already has parsers.py" in refusal.stderr
    assert edited.read_text() == "# mine"
