from explore_cluster.kinds.arms.experiment import ArmsExperiment
from explore_cluster.kinds.arms.groups import form_groups
from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.unit_builder import UnitBuilder


def seed(name, **fields):
    return Item.read({"item_id": name} | fields)


def variant(name, of, **fields):
    return seed(name, is_variant=True, seed_item_id=of, **fields)


def shape(listed, compiled):
    """A group is its members' ids, and a refusal its id and stage."""
    return [
        (draft.refusal.item_id, draft.refusal.episode_stage)
        if draft.refusal
        else [member.identity.item_id for member in draft.members]
        for draft in form_groups(listed, compiled)
    ]


def test_variants_join_their_seed_whether_listed_or_compiled():
    listed = [variant("early", "b"), seed("a"), seed("b")]

    assert shape(listed, [variant("late", "b")]) == [["a"], ["b", "early", "late"]]


def test_invalid_items_keep_their_places():
    listed = [seed("twin"), seed(" "), seed("a"), seed("twin ")]
    compiled = [
        variant(*names)
        for names in [("", "a"), ("a", "a"), ("v", "a"), ("v", "a"), ("w", "twin"), ("x", "ghost")]
    ]

    stage = "group_validation"
    assert shape(listed, compiled) == [
        *[("twin", stage), (" ", stage), ["a", "v"], ("twin ", stage)],
        *[(name, stage) for name in ["", "a", "v", "w", "x"]],
    ]


def test_a_malformed_seed_takes_no_variants():
    assert shape([seed("a", queue=3)], [variant("v", "a")]) == [
        ("a", None),
        ("v", "group_validation"),
    ]


def test_a_group_is_one_unit_with_all_its_members_keys_and_time():
    experiment = ArmsExperiment(adapter="a:A", arms={"main": {"budget_minutes": 1}})
    maker = UnitBuilder(experiment, "run", "main", 0, "record", grouped=True)
    drafts = form_groups(
        [seed("a", concurrency_keys=["rig", "camera"], queue="lab")],
        [variant("v", "a", concurrency_keys=["rig", "light"], timeout_seconds=5)],
    )

    (unit,) = maker.units(1, drafts)

    assert (unit.keys, unit.queue, unit.timeout) == (["camera", "light", "rig"], "lab", 605)
