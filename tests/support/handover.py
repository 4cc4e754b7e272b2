"""The shipped program that passes ALOHA's cube."""

import tomllib
from importlib.resources import files

_FILE = files("explore_cluster.examples") / "robot/handover.toml"
(HANDOVER,) = tomllib.loads(_FILE.read_text(encoding="utf-8"))["script"]["replies"]


def is_handed_over(scene):
    """Stricter than gym-aloha, for which one touch of a left finger is enough."""
    return [pair for pair in scene.contacts if "cube" in pair] == [["cube", "left_fingers"]]
