"""The `command` proposer: any program, which edits a copy of the parent's tree in place."""

import contextlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from explore_cluster.base.errors import InputError
from explore_cluster.base.text import count
from explore_cluster.kinds.search.experiment import Proposer
from explore_cluster.kinds.search.proposers.process import POLL_SECONDS, ProposerProcess
from explore_cluster.kinds.search.proposers.request import ProposalRequest, ProposalResult
from explore_cluster.kinds.search.proposers.scratch import SCRATCH_REMEDY, read_edit
from explore_cluster.kinds.search.trees import BadTree, Tree
from explore_cluster.runs.tracks import RunFailure

_SUCCESS = "exited with status 0"
# Exits that are retried, and are not an invalid proposal. 75 is sysexits.h's EX_TEMPFAIL, and 127
# is "command not found" from a shell or from the keeper process.
_NOT_ITS_FAULT = ("exited with status 75", "exited with status 127")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30


class CommandProposer:
    def __init__(self, options: Proposer, folder: Path, seed: Tree, tries: int) -> None:
        self._options, self._tries = options, tries
        first, *rest = options.command or []
        self._command = [program_of(first, folder), *arguments_of(rest, folder, seed)]

    def __call__(self, request: ProposalRequest) -> ProposalResult:
        return with_retries(lambda: self._try(request), self._tries)

    def _try(self, request: ProposalRequest) -> ProposalResult:
        request.check()
        with tempfile.TemporaryDirectory(prefix="explore-", ignore_cleanup_errors=True) as made:
            folder, context = Path(made, "tree"), Path(made, "context.json")
            request.tree.write(folder, durable=False)
            context.write_bytes(
                request.context(self._options.instructions).model_dump_json().encode()
            )
            variables = request.variables(context) | {"PWD": str(folder)}
            with ProposerProcess(
                self._command, folder, variables, self._options.timeout_seconds
            ) as job:
                while job.goes_on(request):
                    time.sleep(POLL_SECONDS)
            if job.ending in _NOT_ITS_FAULT or job.was_interfered_with:
                raise RunFailure(f"the command {job.ending}", job.output)
            if job.ending != _SUCCESS:
                return ProposalResult(
                    invalid=f"the command {job.ending}", evidence=job.output, crashed=True
                )
            try:
                edit = read_edit(folder, request.tree, self._options.ignore)
                return ProposalResult(edit, evidence=job.output)
            except BadTree as error:
                return ProposalResult(
                    invalid=str(error), evidence=f"{job.output}\n({SCRATCH_REMEDY})"
                )
            except (FileNotFoundError, PermissionError) as error:
                return ProposalResult(
                    invalid=f"the tree cannot be read: {error.strerror}", evidence=job.output
                )


def with_retries(attempt: Callable[[], ProposalResult], tries: int) -> ProposalResult:
    """The first result. An attempt raises `RunFailure` for what is not the proposer's fault."""
    for tried in range(tries):
        if tried:
            time.sleep(min(_LONGEST_PAUSE_SECONDS, _FIRST_PAUSE_SECONDS * 2**tried))
        try:
            return attempt()
        except RunFailure as failure:
            last = failure
    raise RunFailure(f"{last}, in each of {count(tries, 'attempt')}", last.trace)


def program_of(first: str, folder: Path) -> str:
    """The absolute path of a command's program."""
    program = shutil.which(first) if "/" not in first else None
    program = program or shutil.which(folder / Path(first).expanduser())
    program = program or (sys.executable if first == "python" else None)
    if program is None:
        raise InputError(
            f'proposer.command: "{first:.200}" is no program on PATH or in {folder}; give the '
            'program and each argument apart, like ["python", "propose.py"]'
        )
    return str(Path(program).absolute())


def arguments_of(words: Sequence[str], folder: Path, seed: Tree) -> Iterator[str]:
    """With absolute paths for files beside the experiment, unless the tree has them too."""
    for place, word in enumerate(words):
        in_tree, beside = os.path.normpath(word) in seed.files, False
        with contextlib.suppress(OSError):  # A prompt may be too long for a file's name.
            beside = (folder / word).is_file()
        if place == 0 and word.endswith((".py", ".sh")) and not (in_tree or beside):
            raise InputError(f"proposer.command: there is no {word:.200} in {folder}; correct it")
        yield str(folder / word) if beside and not in_tree else word
