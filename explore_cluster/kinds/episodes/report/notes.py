"""What must be said beside a run's success rates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from explore_cluster.base.text import count, shortened
from explore_cluster.kinds.episodes.records import EpisodeSummary

_MOST_ERRORS = 3


def notes_on(episodes: Sequence[EpisodeSummary], planned: int, driver: str | None) -> Iterator[str]:
    yield from _on_policies(episodes)
    failed = [each for each in episodes if each.infrastructure_error]
    if failed:
        yield f"The rates leave out {count(len(failed), 'episode')} whose infrastructure failed."
    for error, times in Counter(each.error for each in failed).most_common(_MOST_ERRORS):
        yield f"In {count(times, 'episode')}: {shortened(error or '', 400)}"
    if owed := planned - len(failed) - sum(each.success is not None for each in episodes):
        yield f"{owed:,} of {count(planned, 'episode')} did not run to the end yet."
    yield from _on_seeds(episodes)
    if used := [each.privileges_used for each in episodes if each.privileges_used]:
        names = ", ".join(sorted({name for each in used for name in each}))
        yield f"{count(len(used), 'episode')} used the simulator's privileged state: {names}."
    if bare := sum(each.unsandboxed for each in episodes):
        yield f"{count(bare, 'episode')} ran with no sandbox, so a program could forge its result."
    for note in dict.fromkeys(note for each in episodes for note in each.notes):
        yield f"{note[:1].upper()}{note[1:]}"
    if driver == "metaworld" and len(failed) < len(episodes):
        yield "These scores are of a joint-control variant of Meta-World."


def _on_policies(episodes: Sequence[EpisodeSummary]) -> Iterator[str]:
    by_policy = defaultdict(list)
    for each in episodes:
        by_policy[each.policy].append(each)
    for policy, own in by_policy.items():
        if faults := [each.policy_fault for each in own if each.policy_fault]:
            yield (
                f"The policy {policy} is at fault in {count(len(faults), 'episode')}. "
                f"In the first, {shortened(faults[0], 400)}"
            )
        if outside := sum(each.out_of_range_actions for each in own):
            actions = count(sum(each.steps for each in own), "action")
            yield f"{outside:,} of the {actions} of {policy} were out of range, and were passed."


def _on_seeds(episodes: Sequence[EpisodeSummary]) -> Iterator[str]:
    """Say so if an environment ignores its seed, which many do."""
    starts: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for each in episodes:
        if each.first_observation_sha256:
            starts[each.task][each.seed].add(each.first_observation_sha256)
    for task, by_seed in starts.items():
        if unequal := sum(len(own) > 1 for own in by_seed.values()):
            yield (
                f"In {task}, the policies began with different observations on "
                f"{count(unequal, 'seed')}, so the seed may not be what sets its scene."
            )
        elif len(by_seed) > 1 and len(set().union(*by_seed.values())) == 1:
            yield (
                f"Every seed of {task} began with the same observation. If it ignores the seed, "
                "these episodes are copies of one, and prove no more than one does."
            )
