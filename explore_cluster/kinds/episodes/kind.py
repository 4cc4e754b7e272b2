"""The `Kind` for runs of robot episodes."""

from explore_cluster.fleet.protocol.built_ins import BuiltInHandler, BuiltInPlugin, BuiltIns, Device
from explore_cluster.runs.kind import Kind

EPISODE_HANDLER = "explore_workers.robot.episode.handler:EpisodeHandler"
POLICY_HANDLER = "explore_workers.robot.policies.handler:PolicyHandler"
ROBOT_ADAPTER = "explore_workers.robot.exploring:Episodes"
ROBOT_QUEUE = "robot"

KIND = Kind(
    command="episodes",
    help="Run a robot episode for each task and seed, or compare policies on them.",
    file_name="episodes",
    marker_fields=frozenset({"tasks", "robot"}),
    model="explore_cluster.kinds.episodes.experiment:EpisodesExperiment",
    definition="explore_cluster.kinds.episodes.definition:EpisodesDefinition",
    reader="explore_cluster.kinds.episodes.report.reader:EpisodesReader",
    contents="explore_cluster.kinds.episodes.report.contents:EpisodesContents",
    built_ins=BuiltIns(
        handlers={
            EPISODE_HANDLER: BuiltInHandler(ROBOT_QUEUE, sandboxed=True),
            POLICY_HANDLER: BuiltInHandler(ROBOT_QUEUE, sandboxed=False),
        },
        plugins={ROBOT_ADAPTER: BuiltInPlugin(ROBOT_QUEUE, requirements=("metaworld",))},
        devices={ROBOT_QUEUE: Device("robot", "--robot PROFILE")},
        extras={"metaworld": "robot", "gymnasium": "robot", "gym-aloha": "aloha"},
    ),
)
