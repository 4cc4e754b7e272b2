"""The `agent` proposer's part in the sandbox: it starts the agent, and reads its edit."""

import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from explore_cluster.kinds.search.proposers.scratch import read_edit
from explore_cluster.kinds.search.trees import BadTree, Tree
from explore_workers.kernel import cell

NOT_FOUND = 127


def namespace(order: str) -> dict[str, Callable[[], None]]:
    command, variables, source, executable, ignore = json.loads(order)
    parent, folder = Tree(Tree.read(Path(source)).files, executable), Path.cwd() / "tree"
    parent.write(folder, durable=False)
    # What a tool keeps in its home is no part of the edit. Some refuse a home that is temporary.
    own = {"HOME": f"{Path.cwd()}/home", "TMPDIR": f"{os.environ['TMPDIR']}/tmp"}
    for path in own.values():
        Path(path).mkdir()

    def edit() -> None:
        environment = os.environ | variables | own | {"PWD": str(folder)}
        try:
            status = subprocess.call(command, cwd=folder, env=environment)
        except OSError as error:
            print(error)
            status = NOT_FOUND
        cell.set_state(status=status)
        try:
            tree = read_edit(folder, parent, ignore)
        except BadTree as error:
            cell.set_state(problem=str(error))
        except OSError as error:
            cell.set_state(problem=f"the tree cannot be read: {error.strerror}")
        else:
            cell.set_state(files=[(p, len(c), p in tree.executable) for p, c in tree.files.items()])
            cell.attach("files", b"".join(tree.files.values()))

    return {"edit": edit}
