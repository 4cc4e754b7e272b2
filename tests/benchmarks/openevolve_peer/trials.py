"""OpenEvolve's side: `trials.py FOLDER…` runs the project in each, and writes its `best.json`."""

import json
import sys
from pathlib import Path

from openevolve import run_evolution

if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        files = (folder / name for name in ("main.py", "evaluator.py", "config.yaml"))
        result = run_evolution(*files, output_dir=str(folder / "output"))
        (folder / "best.json").write_text(json.dumps(result.best_score))
