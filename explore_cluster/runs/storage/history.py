"""A track's files: its saved plans, one immutable file for each epoch, and a checkpoint.

An epoch's file is JSON lines: a header that holds the hash of the file before, the entries in fold
order, and last the SHA-256 of all the lines above.
"""

import hashlib
import os
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, JsonValue
from pydantic_core import to_json

from explore_cluster.base.files import remove_unfinished_writes, write_atomically
from explore_cluster.runs.storage.directory import (
    RunDirectory,
    damaged,
    read_stored,
    reading,
    write_stored,
)
from explore_cluster.runs.tracks import Checkpoint, Folded, Plan

Summary = TypeVar("Summary")
Entry = TypeVar("Entry", bound=BaseModel)


class _Header(BaseModel, Generic[Summary]):
    epoch: int
    previous: str
    summary: Summary


class History:
    """Reads and writes the plans, epoch files and checkpoint in one track's folder."""

    def __init__(self, directory: RunDirectory, folder: str) -> None:
        self.directory, self._folder = directory, folder

    @property
    def checkpoint_path(self) -> Path:
        return self.directory / f"{self._folder}/checkpoint.json"

    def epoch_path(self, epoch: int) -> Path:
        return self.directory / f"{self._folder}/epochs/{epoch:06}.jsonl"

    def read_checkpoint(self) -> Checkpoint:
        path = self.checkpoint_path
        return read_stored(Checkpoint, path) if os.path.lexists(path) else Checkpoint()

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        write_stored(self.checkpoint_path, checkpoint)

    def save_plan(self, plan: Plan) -> str:
        """Returns the plan's hash."""
        content = plan.model_dump_json(exclude_defaults=True).encode()
        write_atomically(self._plan_path(plan.epoch), content, immutable=True)
        return self._plan_digest(content)

    def saved_plans(self, checkpoint: Checkpoint) -> Iterator[tuple[Plan, str]]:
        """The plans that are not yet folded, and their hashes."""
        epoch = checkpoint.epoch + 1
        while (path := self._plan_path(epoch)).exists():
            with reading(path):
                content = path.read_bytes()
                yield Plan.model_validate_json(content), self._plan_digest(content)
            epoch += 1

    def write_epoch(self, epoch: int, previous: str, folded: Folded) -> str:
        """Returns the file's hash."""
        if previous and not self.epoch_path(epoch - 1).exists():
            raise damaged(self.epoch_path(epoch - 1), "was removed while the run went on")
        digest = hashlib.sha256()

        def lines() -> Iterator[bytes]:
            header = to_json({"epoch": epoch, "previous": previous, "summary": folded.summary})
            digest.update(header + b"\n")
            yield header + b"\n"
            for entry in folded.entries:
                line = entry.__pydantic_serializer__.to_json(entry, exclude_defaults=True) + b"\n"
                digest.update(line)
                yield line
            yield _seal(digest.hexdigest())

        write_atomically(self.epoch_path(epoch), lines(), immutable=True)
        return digest.hexdigest()

    def forget_plan(self, epoch: int) -> None:
        self._plan_path(epoch).unlink(missing_ok=True)

    def recover(self) -> Checkpoint:
        """Check the chain, and remove what a coordinator that died at a boundary left half done."""
        checkpoint = self.read_checkpoint()
        self.check_chain(checkpoint)
        self.check_end(checkpoint)
        self.epoch_path(checkpoint.epoch + 1).unlink(missing_ok=True)
        self.forget_plan(checkpoint.epoch)
        for folder in ("", "/plans", "/epochs"):
            remove_unfinished_writes(self.directory / f"{self._folder}{folder}")
        return checkpoint

    def check_chain(self, checkpoint: Checkpoint) -> None:
        """Raise `DamagedRunError` for the first epoch file that is not what was written."""
        previous = ""
        for epoch in range(1, checkpoint.epoch + 1):
            digest, header = self._sealed_digest(epoch), self._header(epoch, _Header[JsonValue])
            if header.epoch != epoch:
                raise damaged(self.epoch_path(epoch), f"holds epoch {header.epoch}")
            if header.previous != previous:
                raise damaged(
                    self.epoch_path(max(1, epoch - 1)), "is not the file that was written"
                )
            previous = digest
        if previous != checkpoint.head:
            how = f"does not have the hash that {self.checkpoint_path.name} gives"
            raise damaged(self.epoch_path(checkpoint.epoch), how)

    def check_end(self, checkpoint: Checkpoint) -> None:
        """Check that no epoch file lies past the checkpoint, except one from an unfinished
        boundary."""
        following = checkpoint.epoch + 1
        for epoch in [following + 1] if self._plan_path(following).exists() else [following]:
            if self.epoch_path(epoch).exists():
                state = "is older than" if self.checkpoint_path.exists() else "is missing, beside"
                raise damaged(self.checkpoint_path, f"{state} {self.epoch_path(epoch).name}")

    def summary(self, epoch: int, model: type[Summary]) -> Summary:
        """Reads only the file's first line."""
        return self._header(epoch, _Header[model]).summary  # type: ignore[valid-type]

    def entries(self, epoch: int, model: type[Entry]) -> Iterator[Entry]:
        """An epoch's entries. The file's own hash is checked before the first is given."""
        with reading(self.epoch_path(epoch)):
            yield from map(model.model_validate_json, self._entry_lines(epoch))

    def entries_at(
        self, epoch: int, positions: Container[int], model: type[Entry]
    ) -> dict[int, Entry]:
        """Only some of them, by position. The others are not parsed."""
        with reading(self.epoch_path(epoch)):
            lines = enumerate(self._entry_lines(epoch))
            return {n: model.model_validate_json(line) for n, line in lines if n in positions}

    def _entry_lines(self, epoch: int) -> Iterator[bytes]:
        self._sealed_digest(epoch)
        with self.epoch_path(epoch).open("rb") as file:
            next(file)
            line = next(file)
            for following in file:
                yield line
                line = following

    def _header(self, epoch: int, model: type[_Header[Summary]]) -> _Header[Summary]:
        path = self.epoch_path(epoch)
        with reading(path), path.open("rb") as file:
            return model.model_validate_json(file.readline())

    def _sealed_digest(self, epoch: int) -> str:
        path, digest, last = self.epoch_path(epoch), hashlib.sha256(), b""
        with reading(path), path.open("rb") as file:
            for line in file:
                digest.update(last)
                last = line
        if last != _seal(digest.hexdigest()):
            raise damaged(path, "was changed or cut short: it does not end with its own hash")
        return digest.hexdigest()

    def _plan_path(self, epoch: int) -> Path:
        return self.directory / f"{self._folder}/plans/{epoch:06}.json"

    def _plan_digest(self, content: bytes) -> str:
        return hashlib.sha256(self._folder.encode() + b"\n" + content).hexdigest()


def _seal(digest: str) -> bytes:
    return to_json({"sha256": digest}) + b"\n"
