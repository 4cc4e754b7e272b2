"""The `Kind` for searches."""

from pathlib import Path

from explore_cluster.fleet.protocol.built_ins import BuiltInHandler, BuiltIns
from explore_cluster.kinds.episodes.kind import ROBOT_QUEUE
from explore_cluster.runs.kind import CommandOption, Kind

SCORER_HANDLER = "explore_workers.scorer.handler:ScorerHandler"
SCORER_QUEUE = "scorer"
HARNESS_HANDLER = "explore_workers.scorer.harness:HarnessHandler"

KIND = Kind(
    command="optimize",
    help="Run a search over source trees.",
    file_name="optimize",
    marker_fields=frozenset({"source", "scorer"}),
    model="explore_cluster.kinds.search.experiment:SearchExperiment",
    definition="explore_cluster.kinds.search.definition:SearchDefinition",
    reader="explore_cluster.kinds.search.report.reader:SearchReader",
    contents="explore_cluster.kinds.search.report.contents:SearchContents",
    options=(
        CommandOption(
            "start_from",
            "--from",
            Path,
            "Take another search's champion as the seed.",
            metavar="RUN_DIR",
        ),
        CommandOption(
            "max_new_iterations",
            "--max-new-iterations",
            int,
            "Stop, resumably, after so many more.",
            metavar="N",
            minimum=0,
            sets_field=True,
        ),
    ),
    built_ins=BuiltIns(
        handlers={
            SCORER_HANDLER: BuiltInHandler(SCORER_QUEUE, sandboxed=True),
            HARNESS_HANDLER: BuiltInHandler(ROBOT_QUEUE, sandboxed=True),
        }
    ),
)
