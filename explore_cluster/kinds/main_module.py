"""Plug-ins that no module holds: those of a script, a notebook cell or a function.

Each is pickled, with all that it refers to, into a small module of its own. From there on it is
hashed, sent and imported like any other code.
"""

import base64
import dis
import hashlib
import io
import os
import pickle
import platform
import re
import sys
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from explore_cluster.base.errors import InputError, describe
from explore_cluster.base.files import write_atomically
from explore_cluster.fleet.protocol.code import PICKLED_PREFIX
from explore_cluster.fleet.protocol.settings import MachineSettings, read_settings

_TRACKING_ID = re.compile(r"[0-9a-f]{32}")
_MODULE = '''"""{name}, from a script or a notebook."""

import base64
import pickle
import platform

if platform.python_version_tuple()[:2] != {python}:
    raise ImportError("{name} came from a script or a notebook, and needs Python {version}")
if False:  # So that the user's own among these are sent too.
    import {imports}

{name} = pickle.loads(base64.b64decode("{pickled}"))
'''


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: object) -> Any:
        """Without the id by which cloudpickle tracks a class. With it, loading the pickle in this
        process would replace the methods of the user's own class."""
        reduced = super().reducer_override(thing)
        if not isinstance(thing, type) or reduced is NotImplemented:
            return reduced
        make, given, *rest = reduced
        own = (None if type(a) is str and _TRACKING_ID.fullmatch(a) else a for a in given)
        return make, tuple(own), *rest


class _Fingerprinter(_Pickler):
    """Leaves out what differs between two starts of one program: the order of sets, which texts
    are one object, and the file and line of code. It also notes the modules that are needed."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules = {"cloudpickle"}

    def persistent_id(self, thing: object) -> object:
        if type(thing) is str:
            return thing.encode(errors="surrogatepass")
        if type(thing) in (set, frozenset):
            return sorted(thing, key=repr)  # type: ignore[call-overload]
        if isinstance(thing, CodeType):
            self.modules.update(_imported_by(thing))
            return [thing.co_code.hex(), *thing.co_consts, *thing.co_names, *thing.co_varnames]
        return None

    def reducer_override(self, thing: Any) -> Any:
        reduced = super().reducer_override(thing)
        if isinstance(thing, ModuleType):
            self.modules.add(thing.__name__)
        elif reduced is NotImplemented and isinstance(home := getattr(thing, "__module__", 0), str):
            self.modules.add(home)
        return reduced


def as_module(plugin: Any, where: str) -> str:
    """Write the module, make it importable in this process, and return its `module:attr`."""
    outline, pickled = io.BytesIO(), io.BytesIO()
    try:
        _Pickler(pickled).dump(plugin)
        (fingerprinter := _Fingerprinter(outline)).dump(plugin)
    except (pickle.PicklingError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{where}: it refers to something that cannot be sent to a node ({describe(error)}); "
            'make that inside a method, or move the code to a file, and give "mine:Name"'
        ) from None
    name = getattr(plugin, "__name__", "")
    name = name if name.isidentifier() else "plugin"
    module = PICKLED_PREFIX + re.sub(r"[^A-Za-z0-9]", "_", where)
    if not re.fullmatch(r"[A-Za-z0-9.]*", where):  # Two arms' names must not come to one module.
        module += hashlib.sha256(ascii(where).encode()).hexdigest()[:8]
    python = platform.python_version_tuple()[:2]
    fingerprint = hashlib.sha256(repr(python).encode() + outline.getvalue()).hexdigest()[:32]
    home = read_settings(MachineSettings).cache().root / "pickled" / module
    # Two pickles of the same code may differ, and a resume compares bytes. So the first one stays.
    if not (file := home / fingerprint / f"{module}.py").exists():
        tops = {each.partition(".")[0] for each in fingerprinter.modules} - {"__main__"}
        source = _MODULE.format(
            name=name,
            python=python,
            version=".".join(python),
            imports=", ".join(sorted(filter(str.isidentifier, tops))),
            pickled=base64.b64encode(pickled.getvalue()).decode(),
        )
        write_atomically(file, source.encode())
    sys.path[:] = [
        *(each for each in sys.path if Path(each).parent != home),
        os.fspath(file.parent),
    ]
    return f"{module}:{name}"


def _imported_by(code: CodeType) -> set[str]:
    steps = dis.get_instructions(code)
    return {step.argval for step in steps if step.opname == "IMPORT_NAME"}
