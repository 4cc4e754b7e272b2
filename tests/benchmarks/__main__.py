"""Run the named benchmarks, or all. Each module here that has a `main` is one."""

import importlib
import os
import platform
import subprocess
import sys
from pathlib import Path

# Only the one that runs is imported, as a child's peak memory starts at that of its parent.
files = sorted(Path(__file__).parent.glob("[!_]*.py"))
benchmarks = [file.stem for file in files if "\ndef main(" in file.read_text()]
if unknown := set(sys.argv[1:]) - set(benchmarks):
    sys.exit(f"there is no benchmark {min(unknown)}; choose from: {', '.join(benchmarks)}")
if len(names := sys.argv[1:] or benchmarks) > 1:
    sys.exit(any(subprocess.call([sys.executable, "-m", __package__, name]) for name in names))
(name,) = names
module = importlib.import_module(f"{__package__}.{name}")
print(f"\n{name}: {module.__doc__.splitlines()[0]}")
print(f"  ({os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()})")
sys.stdout.flush()
module.main()
