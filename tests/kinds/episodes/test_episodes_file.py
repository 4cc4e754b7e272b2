import re
from importlib import metadata

import pytest

from explore_cluster import InputError, run_episodes
from explore_cluster.kinds.episodes.library import Library

POLICY = {"script": None, "policies": {"a": {"url": "ws://127.0.0.1:1"}}}
GYMNASIUM = POLICY | {"robot": {"driver": "gymnasium"}}
GOOD = {"tasks": ["reach-v3"], "script": {"replies": []}}
MODEL = {"base_url": "http://127.0.0.1:1/v1", "model": "unknown-1"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"tasks": ["reach-v2"]},
            'no task "reach-v2"; did you mean "reach-v3"',
        ),
        ({"tasks": []}, "tasks: List should have at least 1"),
        ({"seeds": [1, 1]}, "seeds: 1 stands 2 times"),
        ({"seeds": [-1]}, "seeds[0]: should be greater"),
        ({"seeds": list(range(100_001))}, "over the limit"),
        ({"script": None}, "add [models.main] or [script]"),
        ({"script": {}}, "script: give either replies or replay"),
        ({"script": {"replay": "."}}, "has no recording of reach-v3, seed 0"),
        ({"robot": {"driver": "lerobot"}}, "give a physical robot's name"),
        ({"robot": {"driver": "metaworld", "name": "a"}}, "robot: a named robot's profile"),
        ({"robot": {"options": {"camera": []}}}, 'did you mean "cameras"'),
        ({"models": {"verifer": MODEL}}, 'did you mean "verifier"'),
        ({"models": {"vision": MODEL}, "episode": {"max_cost_usd": 1}}, "no price is known"),
        ({"robot": {"driver": "aloha"}}, 'ALOHA has no task "reach-v3"'),
        ({"robot": {"driver": "gymnasium"}}, "has no skills for a model"),
        ({"stop_at_success": True}, "only for [policies]"),
        ({"services": {"segmenter": {"server": "sam"}}}, "no table [servers.sam]"),
        ({"services": {"segmenter": "sam"}}, 'services.segmenter: write "sam" as module:attr'),
        ({"services": {"segmenter": {"uri": "x"}}}, "services.segmenter.uri: unknown option"),
        ({"policies": POLICY["policies"]}, "[script] is for a model"),
        (POLICY | {"episode": {"rung": "R0"}}, "episode.rung is for a model"),
        (POLICY | {"policies": {"a": {}}}, "policies.a: give exactly one of plugin, server, url"),
        (POLICY | {"policies": {"a": {"url": "host:1"}}}, 'write it like "ws://'),
        (POLICY | {"instructions": {"reach": "Go."}}, 'did you mean "reach-v3"'),
        (POLICY | {"tasks": ["a:B-v0"]}, 'set robot.driver = "gymnasium"'),
        (POLICY | {"robot": {"name": "a"}, "stop_at_success": True}, "is judged at the end"),
        (GYMNASIUM | {"tasks": ["absent:B-v0"]}, "there is no module absent"),
        (GYMNASIUM | {"tasks": ["a b:B-v0"]}, "as module:id"),
        ({"library": {"path": "nowhere"}}, "has none of prompt.md"),
        ({"library": {"path": "."}}, "guards.py is not Python"),
        ({"library": {"path": ".", "attach": ["notes"], "sha256": "0" * 64}}, "has changed"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "guards.py").write_text("when(")
    (tmp_path / "notes.md").write_text("A note.")
    with pytest.raises(InputError, match=re.escape(message)):
        run_episodes(GOOD | changes, "run")
    assert not (tmp_path / "run").exists()


def test_without_the_extra_the_message_says_what_to_install(tmp_path, monkeypatch):
    def absent(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", absent)
    monkeypatch.delenv("EXPLORE_CLUSTER_REDIS_URL", raising=False)
    with pytest.raises(InputError, match=r"pip install .\.\[robot\]"):
        run_episodes(GOOD, tmp_path / "run")


def test_a_library_has_one_hash_however_its_files_were_saved(tmp_path):
    for folder, content in {"unix": b"a\nb\n", "windows": b"\xef\xbb\xbfa\r\nb\r\n"}.items():
        (tmp_path / folder / "notes").mkdir(parents=True)
        (tmp_path / folder / "notes/one.md").write_bytes(content)
    (tmp_path / "windows/notes/._one.md").write_bytes(b"\xff")
    unix, windows = (Library.read(tmp_path / folder) for folder in ("unix", "windows"))
    assert (unix.sha256, unix.files) == (windows.sha256, {"notes/one.md": "a\nb\n"})
