"""`EXPLORE_HISTORY`: the earlier candidates as files, with nothing from beyond the train split."""

import json
import os
import re
import shutil
import tempfile
import threading
from pathlib import Path

from explore_cluster.kinds.search.population import Member
from explore_cluster.kinds.search.proposers.request import ProposalRequest
from explore_cluster.kinds.search.scoring.scores import ScoredCell
from explore_cluster.models.transcript import TRANSCRIPT

_OF_A_CELL = {"score", "passed", "failure", "metrics", "feedback", "stdout"}


class HistoryFiles:
    """Each candidate is written once. A proposal gets hard links to those that it may see."""

    def __init__(self) -> None:
        self._store: tempfile.TemporaryDirectory[str] | None = None
        self._lock, self._written = threading.Lock(), set[str]()

    def link_into(self, folder: Path, request: ProposalRequest) -> None:
        """`folder` must be on the file system of the temporary folder."""
        with self._lock:
            self._store = self._store or tempfile.TemporaryDirectory(prefix="explore-history-")
            for member in request.population:
                kept = Path(self._store.name, member.candidate_id)
                if member.candidate_id not in self._written:
                    _write_candidate(kept, member, request)
                    self._written.add(member.candidate_id)
                shutil.copytree(kept, folder / member.candidate_id, copy_function=os.link)


def _write_candidate(folder: Path, member: Member, request: ProposalRequest) -> None:
    index = request.index
    _write(folder / "scores.json", member.model_dump_json(indent=1))
    if member.kind == "scored":
        index.tree(member.iteration).write(folder / "source", durable=False)
    report = index.report("search", member.iteration)
    for number, cell in enumerate(report.of("train") if report else (), 1):
        own = folder / "cells" / _file_name(number, cell.position.task)
        _write_cell(own, cell, request)


def _write_cell(folder: Path, cell: ScoredCell, request: ProposalRequest) -> None:
    _, profile, task, attempt = cell.position
    place = {"task_id": task, "task": request.tasks[task], "profile": profile, "attempt": attempt}
    fields = place | cell.model_dump(mode="json", include=_OF_A_CELL)
    _write(folder / "cell.json", json.dumps(fields, indent=1, ensure_ascii=False))
    run = request.index.history.directory
    if cell.transcript:
        shutil.copyfile(run / cell.transcript, folder / TRANSCRIPT)
    for number, name in enumerate(cell.artifacts | cell.files, 1):
        target = folder / "artifacts" / _file_name(number, name)
        _write(target, cell.artifacts.get(name, ""))
        if name in cell.files:
            shutil.copyfile(run / cell.files[name], target)


def _file_name(number: int, name: str) -> str:
    """A name from a task or a scorer may be any text, and the number keeps two such apart."""
    return f"{number:03}-{re.sub(r'[^A-Za-z0-9._-]+', '_', name)[-100:]}"


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
