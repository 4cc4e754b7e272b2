"""A run's accounting: in a folder with no fleet, and in experiments that call models."""

import json
import shutil
from decimal import Decimal

from pydantic import TypeAdapter

from explore_cluster.models.client import Models
from explore_cluster.models.table import Tables
from explore_cluster.runs.caps import Caps
from explore_cluster.runs.clock import Clock
from explore_cluster.runs.spend.limiter import SpendLimiter
from explore_cluster.runs.spend.reservations import Account
from explore_cluster.runs.storage.directory import RunDirectory
from tests.support import caller

CALLER = "caller:Caller"


def limiter_in(folder, counted=0, tracks=(), clock=None, **caps):
    """`tracks` gives the caps of each track that has some."""
    track_caps = {track: Caps(**own) for track, own in dict(tracks).items()}
    return SpendLimiter(
        RunDirectory(folder), counted, Caps(**caps), track_caps, clock or Clock(0, {})
    )


def model_for(limiter, table, kind="agent"):
    tables = TypeAdapter(Tables).validate_python({"main": table})
    return Models(tables, limiter, Account(), kind)["main"]


def calling_experiment(lab, items, table, *, arm=(), **fields):
    """Write an experiment whose items call a model. By default it is one epoch of a sweep."""
    shutil.copy(caller.__file__, lab.folder)
    own = {"adapter": CALLER, "adapter_options": {"items": items}, "models": {"main": table}}
    return lab.experiment([], arm=arm, **own | fields)


def journal_of(run_dir):
    lines = (run_dir / "accounting.jsonl").read_bytes().split(b"\n")[:-1]
    return [json.loads(line) for line in lines]


def cost_in(journal):
    return sum(Decimal(entry["change"].get("cost_usd", 0)) for entry in journal)
