from tests.support.workloads import contended


def test_items_that_share_a_key_never_overlap_and_earn_what_they_do_on_one_slot(lab):
    work = contended(seed=1, seconds=0.005)
    lab.experiment(work)

    lab.run("--local-slots", 8, run_dir="eight")

    assert len(lab.trace.spans()) == 400
    assert lab.trace.overlaps() == []
    assert lab.trace.most_at_once() > 2
    lab.run("--local-slots", 1, run_dir="one")
    assert lab.outcome("eight") == lab.outcome("one")
    assert [record["item_id"] for record in lab.records("eight")] == [i["item_id"] for i in work]
