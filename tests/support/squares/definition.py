"""What runs in the coordinator: the file's model, and a track of one epoch."""

import math

from pydantic import BaseModel

from explore_cluster.base.inputs import validate
from explore_cluster.fleet.protocol.code import gather
from explore_cluster.fleet.protocol.units import PlanOptions, Route, Unit
from explore_cluster.kinds.source import read_source
from explore_cluster.runs.execution import ExecutionOptions
from explore_cluster.runs.launch import Metering
from explore_cluster.runs.resume_policy import ResumePolicy
from explore_cluster.runs.tracks import Folded, Plan, Stop

from .kind import HANDLER

FOLDER = "squares"


class SquaresFile(ExecutionOptions):
    numbers: list[int]
    offset: int = 0


class Square(BaseModel):
    label: str
    square: int


class Nothing(BaseModel):
    pass


class Squares:
    """Both the `Definition` and, as there is nothing to load, the `Prepared`."""

    kind = name = FOLDER
    resume_policy, longest_minutes = ResumePolicy(), math.inf
    handler, settings, traits, metering = HANDLER, "{}", {}, Metering()

    def __init__(self, source, overrides=()):
        origin, self.folder, fields = read_source(source, overrides)
        self.experiment = validate(SquaresFile, fields, origin)
        self.fields, self.bundle = self.experiment.model_dump(), gather(self.folder, {}, [], [])

    def changed_code(self, directory, stored):
        return []

    def prepare(self, resumed):
        return self

    def first_routes(self):
        return {Route("default")}

    def waves(self, directory, lease, limiter):
        return [[SquaresTrack(self.experiment, lease.program.run)]]


class SquaresTrack:
    folder = title = FOLDER
    budget_seconds, epochs_in_flight = math.inf, 1

    def __init__(self, experiment, run):
        self._numbers = [number + experiment.offset for number in experiment.numbers]
        self.plan_options = PlanOptions(run=run, label={"run": run}, share=FOLDER)

    def plan(self, epoch, seconds, pending):
        if epoch > 1:
            return Stop(reason="done", final=True)
        units = [Unit(label=str(n), payload=str(n), timeout=60) for n in self._numbers]
        return Plan(epoch=epoch, planned_at=seconds, units=units, notes=None)

    def fold(self, epoch):
        units = enumerate(epoch.plan.units)
        squares = [Square(label=unit.label, square=int(epoch.results[n].body)) for n, unit in units]
        return Folded(Nothing(), squares, Nothing())

    def conclude(self, stop):
        return stop

    def figures(self):
        return {}

    def restore(self, checkpoint): ...
    def announce(self, folded): ...
    def retire(self): ...
