"""Scoring one cell with the real handler and a real sandbox, but no fleet."""

import hashlib
from types import SimpleNamespace

from pydantic import TypeAdapter

from explore_cluster.fleet.protocol.handlers import Attempt
from explore_cluster.kinds.search.scoring.cells import (
    Cell,
    CellResult,
    ScorerOptions,
    ScorerSettings,
)
from explore_cluster.models.metering import for_program
from explore_cluster.models.table import Tables
from explore_workers.scorer.handler import ScorerHandler


class Scoring:
    def __init__(self, folder):
        self.folder, self._models, self._slot = folder, {}, None

    def use_model(self, table, limiter):
        """The limiter answers the scorer directly, as it would through a slot."""
        self._models = for_program(TypeAdapter(Tables).validate_python({"main": table}))
        self._slot = SimpleNamespace(request=lambda _, q: limiter.ask(q), tell=limiter.tell)

    def python(self, function, tree, cell=(), **options):
        settings = ScorerSettings(kind="python", options=ScorerOptions(**options))
        return self._score(settings, function, tree, cell)

    def openevolve(self, files, tree, cell=(), executable=(), **options):
        settings = ScorerSettings(
            kind="openevolve",
            options=ScorerOptions(**options),
            evaluator="evaluator.py",
            files=self._store(files),
            executable=executable,
        )
        return self._score(settings, None, tree, cell)

    def _score(self, settings, function, tree, cell):
        """The cell's result, or else the outcome that says why it has none."""
        program = SimpleNamespace(settings=settings.model_dump_json(), models=self._models)
        handler = ScorerHandler(SimpleNamespace(program=program, plugin=lambda _: function))
        payload = Cell(tree=self._store(tree), **dict(cell)).model_dump_json().encode()
        attempt = Attempt(payload, 1, self.folder / "outbox", self.folder, self._slot)
        outcome, body = handler(attempt)
        return CellResult.model_validate_json(body) if outcome.status == "ok" else outcome

    def _store(self, files):
        digests = {path: hashlib.sha256(text.encode()).hexdigest() for path, text in files.items()}
        for path, digest in digests.items():
            (self.folder / digest).write_text(files[path], encoding="utf-8")
        return digests
