"""What a robot's server can answer in place of a result. The kernel imports this module."""

from explore_cluster.base.errors import ExploreClusterError


class RobotError(Exception):
    """The request was wrong or not allowed, and changed nothing."""


class ShieldRejected(RobotError):
    """The shield refused a command. The message starts with the rule's name."""


class EpisodeEnded(RobotError):
    """The episode has used its steps, or its outcome has been read."""


class BadSetup(RobotError):
    """The driver, its options or the task are wrong. Another attempt would fail too."""


class RobotFault(RobotError):
    """The driver or the server failed. The episode has no score."""


class RobotStopped(RobotFault):
    """A physical robot is disarmed. The episode has no score."""


class PluginFailed(ExploreClusterError):
    """A plug-in, or a model's server, failed in the runner. The episode has no score."""

    retryable_infra_error = False


BY_NAME = {
    kind.__name__: kind
    for kind in (RobotError, ShieldRejected, EpisodeEnded, BadSetup, RobotFault, RobotStopped)
}
