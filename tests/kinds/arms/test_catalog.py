import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from explore_cluster.base.errors import InputError
from explore_cluster.kinds.arms.catalog import Catalog, WatchedCatalog, add_specs
from explore_cluster.kinds.arms.items import Item
from explore_cluster.kinds.arms.planners.router import Router
from explore_cluster.kinds.arms.variants import choose, pending_specs


def spec(name, family="f", **fields):
    return {"spec_id": name, "seed_family": family} | fields


def listing(*specs):
    return json.dumps({"specs": specs})


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


def ids(catalog):
    return [each.spec_id for each in catalog.specs]


BROKEN = [
    (listing(spec("a"))[:-9], "not valid JSON"),
    ("", "is empty"),
    (f"```json\n{listing()}\n```", "line 1 column 1 .*\n    ```json"),
    ("[]", "a catalog is a JSON object"),
    ('{"spec": []}', 'rename "spec"'),
    ('{"specs": [], "specs": []}', '"specs" stands twice'),
    (listing(None), r"specs\[0\]: should be a table"),
    (listing(spec("a", priority="high")), r"specs\[0\].priority: should be a valid number"),
    (listing(spec("a", priority=float("nan"))), r"specs\[0\].priority is nan"),
    (listing({"spec_id": "a"}), r"specs\[0\].seed_family: this is required"),
    (listing(spec(1), spec("1")), 'spec_id "1" is used twice'),
    (listing(spec("\ud800")), "spec_id holds a lone surrogate"),
]


@pytest.fixture
def path(tmp_path):
    return written(tmp_path / "catalog.json", listing(spec("old")))


def watch(path, frozen=False):
    return WatchedCatalog(path, Catalog.read(path), path.with_name("kept.json"), frozen=frozen)


@pytest.mark.parametrize(("text", "cause"), BROKEN)
def test_a_broken_catalog_is_refused_with_its_cause(path, text, cause):
    with pytest.raises(InputError, match=f"catalog.json: .*{cause}"):
        Catalog.read(written(path, text))


@pytest.mark.parametrize("text", [None, *(text for text, _ in BROKEN)])
def test_a_catalog_that_breaks_warns_once_and_serves_its_last_good_contents(path, text, caplog):
    watched = watch(path)

    path.unlink() if text is None else written(path, text)

    assert ids(watched.current()) == ids(watched.current()) == ["old"]
    assert caplog.messages == [f"{watched.problem}."]
    written(path, listing(spec("new")))
    assert ids(watched.current()) == ids(Catalog.read(path.with_name("kept.json"))) == ["new"]
    assert watched.problem is None


def test_a_frozen_catalog_says_that_it_ignores_a_change(path):
    watched = watch(path, frozen=True)

    written(path, listing(spec("old"), spec("new")))

    assert ids(watched.current()) == ["old"]
    assert "frozen" in watched.problem


@pytest.mark.parametrize("given", [{"specs": [spec("é")]}, [spec("é")], spec("é")])
def test_adding_keeps_the_rest_of_the_file_and_can_be_repeated(path, given):
    written(path, "\ufeff" + json.dumps({"schema_version": "v0", "specs": [spec("old", ops=[1])]}))
    path.chmod(0o664)
    source = written(path.with_name("new.json"), json.dumps(given))

    assert [add_specs(path, source), add_specs(path, source)] == [(1, 2), (0, 2)]
    specs = [spec("old", ops=[1]), spec("é")]
    assert json.loads(path.read_bytes()) == {"schema_version": "v0", "specs": specs}
    assert path.stat().st_mode & 0o777 == 0o664


@pytest.mark.parametrize("bad", [None, spec("x", priority="high"), spec("old", ops="other")])
def test_one_bad_spec_keeps_all_from_being_added(path, bad):
    before = path.read_bytes()

    with pytest.raises(InputError, match=r"new\.json"):
        add_specs(path, written(path.with_name("new.json"), listing(spec("good"), bad)))

    assert path.read_bytes() == before


def test_adding_never_replaces_a_broken_catalog(path):
    written(path, '{"specs": [')

    with pytest.raises(InputError, match=r"catalog\.json: not valid JSON"):
        add_specs(path, written(path.with_name("new.json"), listing(spec("good"))))

    assert path.read_text() == '{"specs": ['


def test_writers_that_add_at_once_lose_nothing(tmp_path):
    path, names = tmp_path / "catalog.json", [f"s{n:02}" for n in range(24)]
    sources = [written(tmp_path / name, listing(spec(name))) for name in names]

    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(lambda source: add_specs(path, source), sources))

    assert sorted(counts) == [(1, total) for total in range(1, 25)]
    assert sorted(ids(Catalog.read(path))) == names


@pytest.mark.parametrize(("named", "used"), [("second", "second"), (None, "first"), ("x", "first")])
def test_a_spec_compiles_against_the_seed_it_names_or_its_familys_first(named, used):
    seeds = [
        Item.read({"item_id": name, "family": family})
        for name, family in [("other", "g"), ("first", "f"), ("second", "f")]
    ]
    pending = pending_specs(Catalog({"specs": [spec("s", seed_item_id=named)]}, ""), taken=())

    ((_, seed, _),) = choose(pending, seeds, Router(), epoch=1, lanes=2)

    assert seed.identity.item_id == used
