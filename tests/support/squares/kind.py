from explore_cluster.fleet.protocol.built_ins import BuiltInHandler, BuiltIns
from explore_cluster.runs.kind import CommandOption, Kind

HANDLER = f"{__package__}.handler:make_handler"

KIND = Kind(
    command="square",
    help="Square some numbers.",
    file_name="squares",
    marker_fields=frozenset({"numbers"}),
    model=f"{__package__}.definition:SquaresFile",
    definition=f"{__package__}.definition:Squares",
    reader=f"{__package__}.reader:SquaresReader",
    options=(CommandOption("offset", "--offset", int, "Add this first.", sets_field=True),),
    built_ins=BuiltIns(handlers={HANDLER: BuiltInHandler("default", sandboxed=False)}),
)
