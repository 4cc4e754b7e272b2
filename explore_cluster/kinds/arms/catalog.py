"""The variant catalog: a file of specs that people and agents write while an arm runs."""

import json
import logging
import os
from collections import Counter
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue

from explore_cluster.base.errors import InputError
from explore_cluster.base.files import write_atomically
from explore_cluster.base.inputs import MAX_FILE_MIB, read_json, suggest, validate
from explore_cluster.base.locks import take_lock
from explore_cluster.base.plain import Malformed, plain
from explore_cluster.kinds.arms.items import Fields

_LOCK_PATIENCE_SECONDS = 30

log = logging.getLogger(__name__)

Name = Annotated[
    str,
    BeforeValidator(
        lambda given: str(given) if type(given) is int else given, json_schema_input_type=str | int
    ),
]


class Spec(BaseModel):
    """What we read of a spec. The adapter gets all of it, as it was written."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, use_attribute_docstrings=True)

    spec_id: Name = Field(min_length=1, max_length=1000)
    """Unique. Each replicate runs a spec once, so a changed spec needs a new id."""

    seed_family: Name = Field(min_length=1)
    """The family whose seed item the spec is compiled against."""

    seed_item_id: Name | None = None
    """Which seed item to compile against. If it is not set or not listed, the family's first."""

    priority: float | None = None
    """Within a family, higher goes first. If not set, 0."""


class CatalogFile(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    specs: list[Spec] = Field(fail_fast=True)  # A million errors would fill the memory.
    """The variants to try. The adapter gets each as written, with any other fields."""


class Catalog:
    """The valid contents of a catalog file."""

    def __init__(self, document: object, source: object) -> None:
        if not isinstance(document, dict):
            raise InputError(f'{source}: a catalog is a JSON object, like {{"specs": []}}')
        try:
            self.document = plain(document, "catalog")
        except Malformed as error:
            raise InputError(f"{source}: {error}") from None
        if "specs" not in document:
            near = [name for name in document if suggest(name, ["specs"]).endswith("?")]
            hint = f'rename "{near[0]}"' if near else 'write it like {"specs": []}'
            raise InputError(f"{source}: specs: this is required; {hint}")
        self.specs = validate(CatalogFile, self.document, source).specs
        self.written: dict[str, Fields] = {
            spec.spec_id: fields for spec, fields in zip(self.specs, document["specs"], strict=True)
        }
        if len(self.written) < len(self.specs):
            ((repeated, _),) = Counter(spec.spec_id for spec in self.specs).most_common(1)
            raise InputError(f'{source}: spec_id "{repeated}" is used twice; give each its own')

    @classmethod
    def read(cls, path: Path) -> "Catalog":
        return cls(read_json(path), path)

    @classmethod
    def empty(cls) -> "Catalog":
        return cls({"specs": []}, "")

    def as_bytes(self) -> bytes:
        return json.dumps(self.document, indent=2, ensure_ascii=False).encode() + b"\n"


class WatchedCatalog:
    """Rereads the catalog at `path` when it changes, and saves its last valid contents at `copy`.

    If it is `frozen`, a change is reported as a problem and not used.
    """

    def __init__(self, path: Path, contents: Catalog, copy: Path, *, frozen: bool) -> None:
        self.path, self._contents, self._copy, self.frozen = path, contents, copy, frozen
        self._seen: object = None
        self.problem: str | None = None
        """What is wrong with the file now."""
        write_atomically(copy, contents.as_bytes())

    def current(self) -> Catalog:
        try:
            facts = self.path.stat()
            seen = facts.st_ino, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_size
        except OSError:
            seen = (0, 0, 0, 0)
        # A broken file is read every time, as a quick fix may not change a coarse timestamp.
        if seen != self._seen or self.problem:
            self._seen = seen
            self._reread()
        return self._contents

    def _reread(self) -> None:
        before, self.problem = self.problem, None
        try:
            contents = Catalog.read(self.path)
        except InputError as error:
            self.problem = f"{error}. The catalog's last good contents stay in use"
        else:
            if contents.document != self._contents.document:
                self._take(contents)
        if self.problem and self.problem != before:
            log.warning("%s.", self.problem)
        elif before and not self.problem:
            log.info("%s is good again.", self.path)

    def _take(self, contents: Catalog) -> None:
        if self.frozen:
            self.problem = (
                f"{self.path} has changed, but with several replicates the catalog is frozen "
                "when the run starts, so the change is not used"
            )
        else:
            write_atomically(self._copy, contents.as_bytes())
            self._contents = contents


def add_specs(catalog: Path, source: Path) -> tuple[int, int]:
    """Append a file's specs to a catalog, all or none. Returns the number added and the total."""
    given = read_json(source)
    single = isinstance(given, dict) and "specs" not in given and "spec_id" in given
    listed = [given] if single else given
    additions = Catalog({"specs": listed} if isinstance(listed, list) else listed, source)
    catalog = Path(os.path.realpath(catalog))
    try:
        lock = take_lock(catalog.with_name(f".{catalog.name}.lock"), _LOCK_PATIENCE_SECONDS)
        if lock is None:
            raise InputError(f"{catalog} stays locked by another `catalog add`; try again")
        with lock:
            return _append(catalog, additions, source)
    except OSError as error:
        raise InputError(f"{catalog}: {error.strerror}; check the path") from None


def _append(path: Path, additions: Catalog, source: Path) -> tuple[int, int]:
    old = Catalog.read(path) if path.exists() else Catalog.empty()
    for spec_id, fields in additions.written.items():
        if old.written.get(spec_id, fields) != fields:
            raise InputError(
                f'{source}: {path} already has a spec "{spec_id}"; give yours a new id'
            )
    specs: list[JsonValue] = list((old.written | additions.written).values())
    assert isinstance(old.document, dict)
    content = Catalog(old.document | {"specs": specs}, path).as_bytes()
    if len(content) > MAX_FILE_MIB * 2**20:
        raise InputError(
            f"{path} would pass the limit of {MAX_FILE_MIB} MiB; start another catalog"
        )
    mode = path.stat().st_mode if path.exists() else None
    write_atomically(path, content)
    if mode is not None:
        path.chmod(mode)
    return len(specs) - len(old.specs), len(specs)
