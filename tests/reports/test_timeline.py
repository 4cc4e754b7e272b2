import random
from collections import Counter

import pytest

from explore_cluster.reports.html.timeline import Timeline


def test_a_timeline_keeps_every_busy_second_in_a_bounded_number_of_bins():
    rng, timeline, expected = random.Random(0), Timeline(), Counter()
    for _ in range(5000):
        place, seconds = (rng.choice("mn"), rng.choice("ab")), 10 ** rng.uniform(-4, 3)
        timeline.add(*place, rng.randrange(86_400_000), seconds)
        expected[place] += seconds

    rows, found = list(timeline.chart("arm", {}).rows()), Counter()

    for _, seconds, node, arm, slots in rows:
        found[node, arm] += seconds * slots
    assert found == pytest.approx(expected)
    assert 100 < len({row[0] for row in rows}) <= 320


def test_units_that_overlap_show_as_that_many_slots():
    timeline = Timeline()
    for _ in range(3):
        timeline.add("n", "a", 0, 60)
    assert max(row[-1] for row in timeline.chart("arm", {}).rows()) == pytest.approx(3)


def test_a_day_of_downtime_is_left_out_and_costs_no_detail():
    timeline = Timeline()
    timeline.add("n", "a", 0, 60)
    timeline.add("n", "a", 86_400_000, 60)

    chart = timeline.chart("arm", {})

    assert "left out" in chart.caption
    assert len(list(chart.rows())) > 100
