"""Run the named benchmarks, or all. Each module here that has a `main` is one."""

import importlib
import os
import pkgutil
import platform
import subprocess
import sys
from pathlib import Path

modules = pkgutil.iter_modules([str(Path(__file__).parent)])
found = {
    m.name: importlib.import_module(f"{__package__}.{m.name}") for m in modules if m.name[0] != "_"
}
benchmarks = {name: module for name, module in found.items() if hasattr(module, "main")}
if unknown := set(sys.argv[1:]) - set(benchmarks):
    sys.exit(f"there is no benchmark {min(unknown)}; choose from: {', '.join(benchmarks)}")
if len(names := sys.argv[1:] or list(benchmarks)) > 1:
    # Each in a new process, as a child's peak memory starts at that of its parent.
    sys.exit(any(subprocess.call([sys.executable, "-m", __package__, name]) for name in names))
(name,) = names
print(f"\n{name}: {benchmarks[name].__doc__.splitlines()[0]}")
print(f"  ({os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()})")
sys.stdout.flush()
benchmarks[name].main()
