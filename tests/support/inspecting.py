"""An adapter that reports what its unit was given: devices, threads, data and packages."""

import hashlib
import importlib
import os
import sys
import time
from pathlib import Path


class Inspecting:
    def __init__(self, items):
        self.items = items

    def list_seed_items(self):
        return self.items

    def execute(self, item, **context):
        began = time.monotonic()
        if "say" in item:
            print(item["say"])
        held = b"x" * item.get("hold_mib", 0) * 2**20
        time.sleep(item.get("sleep", 0))
        if item.get("do") == "raise":
            raise ValueError("as asked")
        if item.get("do") == "abort":
            os.abort()
        alive = [pid for pid in _runners_before(item) if Path(f"/proc/{pid}").exists()]
        return {
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "threads": os.environ.get("OMP_NUM_THREADS"),
            "pid": os.getpid(),
            "span": [began, time.monotonic()],
            "held": len(held),
            "others_alive": alive,
            "context": sorted(context),
            "data": {name: _describe(name, path) for name, path in context.get("data", {}).items()},
            "version": "package" in item and importlib.import_module(item["package"]).VERSION,
            "python": sys.executable,
        }


def _runners_before(item):
    """The other runners that have noted themselves in the same file."""
    if "sign" not in item:
        return []
    with Path(item["sign"]).open("a+") as file:
        file.write(f"{os.getpid()}\n")
        file.seek(0)
        return sorted({*map(int, file)} - {os.getpid()})


def _describe(name, path):
    assert os.environ[f"EXPLORE_DATA_{name.upper()}"] == str(path)
    return {"path": str(path), "files": contents(path)}


def contents(path):
    """Each file's hash and whether it is executable, by its path."""
    files = [path] if path.is_file() else [each for each in path.rglob("*") if each.is_file()]
    found = {}
    for each in files:
        with each.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        found[os.path.relpath(each, path)] = [digest, bool(each.stat().st_mode & 0o100)]
    return found
