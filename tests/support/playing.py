"""Episodes with no fleet: the real loop, sandbox and robot server, called from this process."""

from pydantic import TypeAdapter

from explore_cluster.kinds.episodes.options import EpisodeOptions
from explore_cluster.models.client import Models
from explore_cluster.models.table import Tables
from explore_cluster.runs.spend.reservations import Account
from explore_workers.robot.episode.loop import run_episode

PICK_AND_PLACE = "pick('object'); place('goal', release=False); finish()"


class Stage:
    def __init__(self, control, limiter):
        self.control, self.limiter = control, limiter

    def play(self, *replies, task="reach-v3", seed=0, options=(), models=(), **more):
        """A reply that has no `<` at its start is a program."""
        script = [each if each.startswith("<") else f"<python>{each}</python>" for each in replies]
        tables = TypeAdapter(Tables).validate_python({"main": {"replies": script}} | dict(models))
        callers = Models(tables, self.limiter, Account(), "agent")
        return run_episode(
            self.control, callers, task, seed, EpisodeOptions(**dict(options)), **more
        )

    def turns(self, *replies, **more):
        return self.play(*replies, **more).trace.turns[: len(replies)]


def kinds(turn):
    return [execution.event.kind for execution in turn.executions]
