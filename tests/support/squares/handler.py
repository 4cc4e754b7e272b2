"""What runs on nodes."""

from explore_cluster.fleet.protocol.units import AttemptOutcome


def make_handler(context):
    return lambda attempt: (AttemptOutcome(status="ok"), b"%d" % int(attempt.payload) ** 2)
