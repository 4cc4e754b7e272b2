"""The public names, as pairs of an owner and a name. docs/compatibility.md says what they are."""

import ast
import inspect
import itertools
import textwrap
from importlib import import_module
from pathlib import Path
from unittest import mock

from prometheus_client.parser import text_string_to_metric_families
from pydantic import BaseModel

from explore_cluster import load_run
from explore_cluster.base.plugins import load_plugin
from explore_cluster.fleet.protocol.built_ins import built_ins
from explore_cluster.kinds.schemas import MODELS, schema_of
from explore_cluster.reports import metrics
from explore_cluster.reports.status import FleetStatus
from explore_workers.kernel import Kernel
from explore_workers.robot.session import events
from explore_workers.robot.session.skills import BUILT_IN
from tests.release.reference import OTHER_VARIABLES, variables
from tests.release.walking import commands, fields_of, forms_of, options_of

LIST = Path(__file__).with_name("surface.txt")
PUBLIC_MODULES = (
    "explore_cluster",
    "explore_workers.kernel",
    "explore_workers.robot.drivers",
    "explore_workers.robot.exploring",
    "explore_workers.robot.serving",
    "explore_workers.scorer",
)

# Members and parameters of public classes that are there for our own handlers.
_OUR_OWN = {"anonymous", "columns", "exit_status", "keep_spare", "provide", "sockets", "split"}
# What plug-ins implement or are given, without importing it.
_PROTOCOLS = {
    "model": "explore_cluster.models.client:Model",
    "reply": "explore_cluster.models.reply:Reply",
    "planner result": "explore_cluster.kinds.arms.planners.host:ItemResult",
    "hardware": "explore_workers.robot.physical.rig:Hardware",
    "policy observation": "explore_workers.robot.episode.observation:Observation",
    "shield": "explore_workers.robot.shield:Shield",
}
_DOCUMENTS = {
    "json run": "explore_cluster:ArmsResult",
    "json optimize": "explore_cluster:SearchResult",
    "json episodes": "explore_cluster:EpisodesResult",
    "json --dry-run": "explore_cluster.runs.dry_run:Forecast",
    "json crews replay": "explore_cluster.crews.replay:ReplayResult",
    "json drill": "explore_cluster.drill.drill:DrillReport",
    "json status": "explore_cluster.reports.status:FleetStatus",
    "json explain": "explore_cluster.reports.item_history:Story",
    "json findings": "explore_cluster.kinds.arms.report.findings:Findings",
    "json rerun": "explore_cluster.kinds.arms.rerun:Rerun",
    "json compare": "explore_cluster.kinds.arms.report.across_runs:ComparedArms",
    "json verify": "explore_cluster.reports.checks:Verified",
    "json report": "explore_cluster.reports.report:WrittenReport",
    "json list runs[]": "explore_cluster.reports.listing:ListedRun",
    "json doctor checks[]": "explore_cluster.fleet.local.doctor:Check",
    "plug-in proposer context": "explore_cluster.kinds.search.proposers.request:ProposerContext",
    "options of Programs": "explore_workers.kernel.adapter:_Options",
    "options of Episodes": "explore_workers.robot.exploring.items:ExploringOptions",
    "options of aloha": "explore_workers.robot.drivers.aloha.options:AlohaOptions",
    "options of metaworld": "explore_workers.robot.drivers.metaworld.options:MetaWorldOptions",
}


def live():
    return {*_python(), *_plugins(), *_command_line(), *_files(), *_documents(), *_metrics()}


def read_promised():
    lines = LIST.read_text(encoding="utf-8").splitlines() if LIST.exists() else []
    owned = (line.split(": ") for line in lines if not line.startswith("#"))
    return {(owner, name) for owner, names in owned for name in names.split()}


def write_promised(pairs):
    groups = itertools.groupby(sorted(pairs), key=lambda pair: pair[0])
    lines = [f"{owner}: {' '.join(name for _, name in group)}\n" for owner, group in groups]
    head = "# The public names. `make reference` adds new ones, and none may ever be taken out.\n"
    LIST.write_text("".join([head, *lines]), encoding="utf-8")


def _python():
    for path in PUBLIC_MODULES:
        module = import_module(path)
        for name in module.__all__:
            yield f"python {path}", name
            thing = getattr(module, name)
            if f"{path}:{name}" not in built_ins().plugins:  # Users only name these, in files.
                yield from _members(f"python {path}.{name}", thing)
    yield from _members("python explore_workers.kernel.Kernel", Kernel.__init__)


def _plugins():
    for role, name in _PROTOCOLS.items():
        yield from _members(f"plug-in {role}", load_plugin(name))
    for name, skill in BUILT_IN.skills.items():
        yield "skills", name
        yield from _members(f"skill {name}", skill.function)
    yield from (("events", kind) for kind in events.KINDS)


def _members(owner, thing):
    """A function's parameters, or a class's fields and its methods with theirs."""
    if inspect.isfunction(thing):
        names = inspect.signature(thing).parameters.keys() - {"self", "session", *_OUR_OWN}
        yield from ((f"{owner}()", name) for name in names)
    elif inspect.isclass(thing):
        for base in (each for each in thing.__mro__ if each.__module__.startswith("explore_")):
            for name in {*vars(base), *inspect.get_annotations(base)} - _OUR_OWN:
                if not name.startswith("_") and not hasattr(BaseModel, name):
                    yield owner, name
                    yield from _members(f"{owner}.{name}", vars(base).get(name))


def _command_line():
    for name, command in commands().items():
        first, _, second = name.partition(" ")
        yield (f"commands of {first}", second) if second else ("commands", first)
        for option in options_of(command):
            yield from ((f"command {name}", flag) for flag in option.opts + option.secondary_opts)
        yield from ((f"json {name}", key) for key in _emitted_keys(command))
    yield from (("environment", name) for name in [*variables(), *OTHER_VARIABLES])
    yield from (("schemas", name) for name in MODELS)


def _emitted_keys(command):
    """Of a short answer, which the command writes out as a dict and has no model for."""
    source = textwrap.dedent(inspect.getsource(inspect.unwrap(command.callback)))
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Call(func=ast.Name(id="emit"), args=[ast.Dict(keys=keys), *_]):
                yield from (key.value for key in keys if isinstance(key, ast.Constant))


def _files():
    for name in MODELS:
        yield from _fields(f"file {name}", schema_of(name))


def _documents():
    for owner, name in _DOCUMENTS.items():
        yield from _fields(owner, load_plugin(name).model_json_schema(mode="serialization"))
    for run in LIST.parent.glob("format-*/*/finished"):
        for record in load_run(run).records():
            yield from ((f"export of {run.parent.name}", name) for name in record)


def _fields(owner, schema):
    for field in fields_of(schema, schema):
        yield f"{owner} {field.table}".strip(), field.name
        for form in forms_of(field.schema, schema):
            listed = form.get("items") or form.get("propertyNames") or form
            values = [listed["const"]] if "const" in listed else listed.get("enum", ())
            yield from ((f"{owner} {field.path} =", str(each)) for each in values)


def _metrics():
    """From a scrape of a fleet that has one of everything, as only samples have labels."""
    node = {"name": "n", "state": "live", "slots": 1, "busy": 0, "queues": [], "owns": []}
    node |= {"host": "", "pid": 1, "version": "", "refuses": {}}
    track = {"title": "", "label": {}, "epoch": 1, "units_done": 0, "units": 0, "minutes_left": 0}
    track |= {"figures": {"novelty": 0, "units": 0, "errors": 0}, "stop_reason": None}
    run = {"run_id": "r", "status": "running", "tracks": [track]}
    run["spend"] = {"by_kind": {"agent": {"calls": 1}}}
    status = FleetStatus(nodes=[node], queues=[{"name": "q"}], runs=[run])
    with mock.patch.object(metrics, "read_status", return_value=status):
        text = metrics.scrape(mock.Mock())
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            yield "metrics", sample.name
            yield from ((f"metric {sample.name}", label) for label in sample.labels)
