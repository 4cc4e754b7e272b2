"""A small mistake in an experiment gets the file, the field or line, and what to do."""

import re

import pytest

from explore_cluster import InputError
from explore_cluster.kinds.arms.definition import ArmsDefinition

ADAPTER = """
class Mine:
    def __init__(self, pause=0): ...
    def list_seed_items(self): ...
    def compile_variant(self, spec, seed_item): ...
    def execute(self, item): ...
"""
FILES = {
    "mine.py": ADAPTER,
    "ideas.json": '{"specs": [{"spec_id": "a", "seed_family": "f"}]}',
    "e.toml": """adapter = "mine:Mine"
seed = 1
[adapter_options]
pause = 1
[arms.a]
planner = "router"
budget_minutes = 1
variant_catalog = "ideas.json"
""",
}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[arms.a]", "[arms.a]\nreplicates = 5", "arms.a.replicates: .* move it to the top"),
        ("seed = 1", "max_epochs = 1", re.escape("move it under [arms.NAME]")),
        ("seed = 1", "max_cost_usd = 1", re.escape("move it under [spend]")),
        ("seed = 1", 'seed = "1"', "seed: .* remove the quotation marks"),
        ("seed = 1", "seed =\xa01", "line 2.* no-break space"),
        ('"router"', "“router”", "line 6.* left double quotation mark"),
        ("mine:", "mine.py:", 'write "mine:Mine"'),
        ("pause = 1", "paus = 1", 'adapter_options.paus: .* did you mean "pause"'),
        ("ideas.json", "idea.json", 'did you mean "ideas.json"'),
        ("ideas.json", r"ideas\u0000", "control characters"),
        ("seed_family", "seed_famly", r'specs\[0\].seed_family: .* rename "seed_famly"'),
    ],
)
def test_a_near_miss_is_refused_with_its_remedy(tmp_path, old, new, message):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text.replace(old, new), encoding="utf-8")

    with pytest.raises(InputError, match=rf"e\.toml: .*{message}"):
        ArmsDefinition(tmp_path / "e.toml").prepare(None)
