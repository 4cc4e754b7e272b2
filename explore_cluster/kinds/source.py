"""What every kind of experiment starts from: a file or a mapping, and the code that it names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import apply_override, read_toml
from explore_cluster.base.plain import Malformed, plain
from explore_cluster.models.table import inline_model_files

Source = str | os.PathLike[str] | Mapping[str, Any]


def read_source(source: Source, overrides: Sequence[str]) -> tuple[str, Path, dict[str, Any]]:
    """Read an experiment. Returns its name for errors, the folder of its paths, and its fields."""
    if isinstance(source, Mapping):
        origin, folder = "the experiment", Path.cwd()
        try:
            fields = cast(dict[str, Any], plain(dict(source), "experiment"))
        except Malformed as error:
            raise InputError(str(error)) from None
    else:
        path = Path(source).expanduser()
        origin, folder, fields = str(path), path.absolute().parent, read_toml(path)
    for assignment in overrides:
        apply_override(fields, assignment)
    inline_model_files(fields, folder, origin)
    return origin, folder, fields


def plugin_name(plugin: object, where: str) -> object:
    """A class or function as `module:attr`. Whatever else is given is left to be validated."""
    if callable(plugin):
        name = f"{plugin.__module__}:{getattr(plugin, '__qualname__', '<instance>')}"
        if not (name.startswith("__main__:") or "<" in name):
            return name
        from explore_cluster.kinds.main_module import as_module

        return as_module(plugin, where)
    if isinstance(plugin, str) and plugin.startswith("__main__:"):
        raise InputError(f"{where}: nodes cannot import {plugin}; give the class, and not its name")
    return plugin
