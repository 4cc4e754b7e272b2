import os

import pytest

from explore_cluster.base.cache import Cache, CacheFull

MIB = 2**20


def add(cache, name, mib=1):
    return cache.get(name, mib * MIB, lambda folder: (folder / "file").write_text(name))


def present(cache):
    return sorted(path.name for path in cache.root.iterdir() if path.is_dir())


def test_the_entry_unused_for_longest_goes_first_and_one_in_use_never(tmp_path):
    cache = Cache(tmp_path, limit_mib=3)
    in_use = add(cache, "oldest")
    for name, last_use in {"recent": 2000, "stale": 1000}.items():
        add(cache, name).close()
        os.utime(tmp_path / f"{name}.size", (last_use, last_use))
    os.utime(tmp_path / "oldest.size", (0, 0))

    add(cache, "new").close()

    assert present(cache) == ["new", "oldest", "recent"]
    assert cache.find("stale") is None
    with pytest.raises(CacheFull, match="3 MiB do not fit beside the 1 MiB in use"):
        add(cache, "huge", 3)
    assert (in_use.path / "file").read_text() == "oldest"


def test_an_entry_that_was_cut_short_is_not_found_and_its_next_filling_sees_what_it_left(tmp_path):
    cache, seen = Cache(tmp_path, limit_mib=1), []

    def cut_short(folder):
        (folder / "part").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.get("entry", 10, cut_short)
    assert cache.find("entry") is None

    for _ in range(2):
        cache.get("entry", 10, lambda folder: seen.extend(folder.iterdir())).close()
    assert seen == [tmp_path / "entry/part"]
