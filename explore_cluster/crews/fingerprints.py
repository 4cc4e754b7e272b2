"""Short stand-ins for the names of nodes, for logs that will be published."""

import functools
import hmac

from explore_cluster.crews.decisions import Decision, Provenance
from explore_cluster.crews.history import Rename, SelectorFile

_DIGITS = 12


def fingerprinter(salt: str) -> Rename:
    @functools.cache
    def fingerprint(name: str) -> str:
        return hmac.digest(salt.encode(), name.encode(), "sha256").hex()[:_DIGITS]

    return fingerprint


def disguised(content: SelectorFile, rename: Rename) -> SelectorFile:
    """A copy with fingerprints for node names. It omits reasons and URLs, which may name nodes."""

    def decision(made: Decision) -> Decision:
        deaths = made.state.deaths and {rename(n): times for n, times in made.state.deaths.items()}
        state = made.state.model_copy(update={"deaths": deaths})
        choice = list(map(rename, made.choice))
        return made.model_copy(update={"state": state, "choice": choice, "reason": None})

    def provenance(known: Provenance) -> Provenance:
        return known.model_copy(update={"base_url": None})

    hidden = {
        "decisions": list(map(decision, content.decisions)),
        "provenance": content.provenance and provenance(content.provenance),
        "arms": {arm: list(map(provenance, each)) for arm, each in content.arms.items()},
    }
    return content.model_copy(update=hidden)
