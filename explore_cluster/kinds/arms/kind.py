"""The `Kind` for runs of arms."""

from pathlib import Path

from explore_cluster.fleet.protocol.built_ins import BuiltInHandler, BuiltInPlugin, BuiltIns
from explore_cluster.runs.kind import CommandOption, Kind

ADAPTER_HANDLER = "explore_workers.adapter.handler:AdapterHandler"
KERNEL_ADAPTER = "explore_workers.kernel:Programs"
KERNEL_QUEUE = "kernel"

KIND = Kind(
    command="run",
    help="Run the arms of an experiment.",
    file_name="experiment",
    marker_fields=frozenset({"adapter", "arms"}),
    model="explore_cluster.kinds.arms.experiment:ArmsExperiment",
    definition="explore_cluster.kinds.arms.definition:ArmsDefinition",
    reader="explore_cluster.kinds.arms.report.reader:ArmsReader",
    contents="explore_cluster.kinds.arms.report.contents:ArmsContents",
    options=(
        CommandOption(
            "start_from",
            "--from",
            Path,
            "Start with all that another run has seen, and with its follow-ups.",
            metavar="RUN_DIR",
        ),
        CommandOption(
            "retry_failed",
            "--retry-failed",
            bool,
            "Add an epoch of the items that ended in an error.",
        ),
    ),
    built_ins=BuiltIns(
        handlers={ADAPTER_HANDLER: BuiltInHandler("default", sandboxed=False)},
        plugins={KERNEL_ADAPTER: BuiltInPlugin(KERNEL_QUEUE)},
    ),
)
