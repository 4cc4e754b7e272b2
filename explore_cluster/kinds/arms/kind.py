"""The `Kind` for runs of arms."""

from explore_cluster.fleet.protocol.built_ins import BuiltInHandler, BuiltInPlugin, BuiltIns
from explore_cluster.runs.kind import Kind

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
    built_ins=BuiltIns(
        handlers={ADAPTER_HANDLER: BuiltInHandler("default", sandboxed=False)},
        plugins={KERNEL_ADAPTER: BuiltInPlugin(KERNEL_QUEUE)},
    ),
)
