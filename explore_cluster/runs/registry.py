"""The kinds of run that there are. To add one, make `kinds/NAME/kind.py` and list NAME here."""

from importlib import import_module
from typing import Literal, get_args

from explore_cluster.fleet.protocol.built_ins import BuiltIns
from explore_cluster.runs.kind import Kind

KindName = Literal["arms", "search", "episodes"]
"""A kind's package in `kinds`, and also the folder of a run directory that holds its tracks."""

KINDS: dict[KindName, Kind] = {
    name: import_module(f"explore_cluster.kinds.{name}.kind").KIND for name in get_args(KindName)
}

BUILT_INS = BuiltIns.merged([kind.built_ins for kind in KINDS.values()])
