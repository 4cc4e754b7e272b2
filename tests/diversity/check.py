"""The `diversity` example with pyribs, which is too slow to import for the usual suite."""

from explore_cluster import load_run

SMALL = ["replicates=1", "arms.map_elites.max_epochs=12", "arms.random.max_epochs=12"]


def test_map_elites_reaches_more_cells_than_random_poses_and_resumes_exactly(lab):
    lab.cli("init", "diversity", ".")
    words = [word for each in SMALL for word in ("--set", each)]

    lab.run(*words, "--set", "arms.map_elites.max_epochs=6")
    grown = lab.run(*words)

    assert "proposed other items" not in grown.stderr
    elites, random = load_run(lab.folder / "run").arms
    assert (elites.unit_count, elites.error_count) == (random.unit_count, 0)
    assert elites.novel_value_total > random.novel_value_total
