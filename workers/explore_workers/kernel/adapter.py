"""The built-in adapter of the `kernel` queue: each item is a program, run in a fresh kernel."""

import contextlib
from collections.abc import Mapping, Sequence
from importlib.util import decode_source
from pathlib import Path
from typing import Annotated

from pydantic import Field, JsonValue

from explore_cluster.base.errors import InputError
from explore_cluster.base.inputs import Options, validate
from explore_cluster.kinds.arms.items import MAX_ITEM_MIB, Fields
from explore_cluster.kinds.arms.kind import KERNEL_QUEUE
from explore_cluster.models.client import Model
from explore_workers.kernel.host import Kernel
from explore_workers.kernel.spec import Limits

_NAMESPACE = "explore_workers.kernel.inside.program_namespace:namespace"
_Seconds = Annotated[float, Field(gt=0, le=86400)]
# A unit that times out leaves no record of why, so the kernel's own limit must come first.
_MARGIN_SECONDS = 120


class _Options(Options):
    programs: list[Fields] = []
    files: list[str] = []
    """Patterns for files in the experiment's folder, each of which is a program."""
    timeout_seconds: _Seconds = 60
    preload: list[Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")]] = []
    limits: Limits = Limits()
    gateway: str | None = None
    """The model that programs may call."""
    max_calls_per_cell: int | None = Field(default=None, ge=1)
    max_cost_usd_per_cell: float | None = Field(default=None, gt=0)


class _Program(Options):
    code: str
    timeout_seconds: _Seconds | None = None


class Programs:
    """An adapter whose items are Python programs.

    A program starts with the variables `item` and `seed`, and reports what it finds with
    `emit(*keys)` and `flag(name, weight)`.
    """

    def __init__(self, **options: JsonValue) -> None:
        self._options = validate(_Options, options, "adapter_options")
        for number, program in enumerate(self._options.programs):
            _read(program, f"adapter_options.programs[{number}]")

    def list_seed_items(self) -> list[Fields]:
        return [*map(self._item, list_programs(self._options.programs, self._options.files))]

    def compile_variant(self, spec: Fields, seed_item: Fields) -> Fields:
        """The seed's program, with the spec's fields laid over the seed's: `code`, or any other."""
        inherited = {name: value for name, value in seed_item.items() if name != "item_id"}
        inherited["timeout_seconds"] = inherited.pop("program_timeout_seconds")
        return self._item(inherited | spec)

    def execute(self, item: Fields, seed: int, models: Mapping[str, Model] | None = None) -> Fields:
        """A program that raises keeps what it emitted. One that ends its kernel is an error."""
        own = item | {"timeout_seconds": item.get("program_timeout_seconds")}
        program, options = _read(own, "item"), self._options
        start: Fields = {"item": item, "seed": seed}
        gateway = None
        if options.gateway:
            model = (models or {})[options.gateway]
            gateway = model.gateway(options.max_calls_per_cell, options.max_cost_usd_per_cell)
        with (
            gateway or contextlib.nullcontext(),
            Kernel(
                _NAMESPACE, start, limits=options.limits, preload=options.preload, gateway=gateway
            ) as kernel,
        ):
            reply = kernel.run(program.code, program.timeout_seconds or options.timeout_seconds)
        if gateway and gateway.limit:
            reply.status, reply.error = "error", gateway.limit
        used: Fields = {**gateway.metrics()} if gateway else {}
        return used | {
            "observation_keys": reply.state.get("observation_keys"),
            "weighted_flags": reply.state.get("weighted_flags"),
            "accepted": reply.status == "ok",
            "stdout": reply.stdout,
            "error": reply.error,
        }

    def _item(self, program: Fields) -> Fields:
        seconds = _read(program, "item").timeout_seconds or self._options.timeout_seconds
        times = {"program_timeout_seconds": seconds, "timeout_seconds": seconds + _MARGIN_SECONDS}
        return {"queue": KERNEL_QUEUE, **program, **times}


def list_programs(programs: Sequence[Fields], files: Sequence[str]) -> list[Fields]:
    """The inline programs, then those in files, each with an `item_id` and a `family`."""
    listed: list[Fields] = [
        {"item_id": f"program-{number}", **program} for number, program in enumerate(programs, 1)
    ]
    for pattern in files:
        listed += [{"item_id": p.as_posix(), "code": _source(p)} for p in _matches(pattern)]
    return [{"family": program["item_id"]} | program for program in listed]


def _read(program: Fields, source: str) -> _Program:
    known = {name: program[name] for name in _Program.model_fields if name in program}
    return validate(_Program, known, source)


def _matches(pattern: str) -> list[Path]:
    relative = Path(pattern).parts and not Path(pattern).is_absolute()
    if paths := [path for path in Path().glob(pattern) if path.is_file()] if relative else []:
        return sorted(paths)
    raise InputError(f'adapter_options.files: "{pattern}" matches no file in {Path.cwd()}; mend it')


def _source(path: Path) -> str:
    if path.stat().st_size > MAX_ITEM_MIB * 2**20:
        raise InputError(f"{path}: larger than the limit of {MAX_ITEM_MIB} MiB; make it smaller")
    try:
        return decode_source(path.read_bytes())
    except (SyntaxError, UnicodeDecodeError):
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
