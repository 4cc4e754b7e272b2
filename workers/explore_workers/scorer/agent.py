"""Running an `agent` proposer in a sandbox, from the coordinator."""

import json

from explore_cluster.kinds.search.proposers.agent import AgentJob
from explore_cluster.kinds.search.proposers.request import ProposalResult
from explore_cluster.kinds.search.proposers.scratch import SCRATCH_REMEDY
from explore_cluster.kinds.search.trees import BadTree, Tree
from explore_cluster.runs.tracks import RunFailure
from explore_workers.kernel import Kernel, KernelDied, Limits, Reply
from explore_workers.kernel.error_hints import explained
from explore_workers.scorer import agent_inside

_TEMPORARY_FAILURE = 75
_NOT_FOUND_REMEDY = (
    "the sandbox has only the files that the command names, so put a tool's whole folder, with "
    "any interpreter that it links to, in [data]"
)


def run_agent(job: AgentJob) -> ProposalResult:
    """Raises `RunFailure` for a failure that is not the agent's, and so is worth another try."""
    options = job.options
    limits = Limits(**options.model_dump(include=set(Limits.model_fields)))
    order = (job.command, job.variables, str(job.tree), job.executable, options.ignore)
    try:
        with Kernel(
            f"{agent_inside.__name__}:namespace",
            {"order": json.dumps(order)},
            limits=limits,
            gateway=job.gateway,
            readable=job.readable,
            keep_spare=False,
        ) as kernel:
            reply = kernel.run("edit()", options.timeout_seconds)
    except KernelDied as death:
        if death.retryable_infra_error:
            raise RunFailure(str(death), death.stdout) from None
        return ProposalResult(invalid=str(death), evidence=death.stdout, crashed=True)
    status = reply.state.get("status", "unknown")
    if status == agent_inside.NOT_FOUND:
        raise RunFailure(f"the agent did not find a program: {_NOT_FOUND_REMEDY}", reply.stdout)
    if status == _TEMPORARY_FAILURE:
        raise RunFailure(f"the agent exited with status {status}", reply.stdout)
    if status != 0:
        evidence = explained(reply.stdout + (reply.error or ""), limits, kernel.mode, gateway=True)
        return ProposalResult(
            invalid=f"the agent exited with status {status}", evidence=evidence, crashed=True
        )
    try:
        return ProposalResult(_tree_in(reply), evidence=reply.stdout)
    except BadTree as error:
        return ProposalResult(invalid=str(error), evidence=f"{reply.stdout}\n({SCRATCH_REMEDY})")


def _tree_in(reply: Reply) -> Tree:
    """The agent could have written this reply itself, so it is checked as any tree is."""
    listing, content = reply.state.get("files"), b"".join(each.data for each in reply.attachments)
    if not isinstance(listing, list):
        raise BadTree(str(reply.state.get("problem") or reply.error))
    files, executable, start = {}, [], 0
    for entry in listing:
        match entry:
            case [str(path), int(size), bool(is_executable)] if size >= 0:
                files[path], start = content[start : start + size], start + size
                executable += [path] if is_executable else []
            case _:
                raise BadTree("the agent's tree cannot be read")
    return Tree(files, executable)
