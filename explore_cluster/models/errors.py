"""How a call to a model fails. No message holds a key."""

from explore_cluster.base.errors import ExploreClusterError


class ModelError(ExploreClusterError):
    """The call failed, and would fail again."""


class ContextOverflow(ModelError):
    """The prompt and the room for the reply do not fit the model's context."""


class ModelUnavailable(ModelError):
    """Every retry failed. That says nothing about the work, which may be tried again."""

    retryable_infra_error = True
