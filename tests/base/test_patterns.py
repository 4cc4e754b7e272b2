import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_no_pattern_repeats_a_group_possessively():
    """Debian 12's Python 3.11.2 matches those wrongly. An atomic group does the same job."""
    sources = [*ROOT.glob("explore_cluster/**/*.py"), *ROOT.glob("workers/**/*.py")]

    assert sources
    assert [path for path in sources if re.search(r"[^\\]\)[*+?]\+", path.read_text())] == []
