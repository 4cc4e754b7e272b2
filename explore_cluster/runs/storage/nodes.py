"""`nodes.jsonl`: the Python and the packages with which each node has worked for the run."""

from pydantic import ValidationError

from explore_cluster.base.files import append_durably, drop_tail
from explore_cluster.fleet.protocol.units import Software
from explore_cluster.runs.storage.directory import RunDirectory, damaged

NODES = "nodes.jsonl"


class NodeSoftware(Software):
    node: str


def read_nodes(directory: RunDirectory) -> list[NodeSoftware]:
    """A node is listed again if its software changed during the run."""
    try:
        return [*map(NodeSoftware.model_validate_json, _whole_lines(directory).splitlines())]
    except ValidationError:
        raise damaged(directory / NODES, "is damaged") from None


class NodeLog:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory, whole = directory, _whole_lines(directory)
        drop_tail(directory / NODES, len(whole))
        self._lines = set(whole.splitlines())

    def note(self, node: str, software: Software) -> None:
        line = NodeSoftware(node=node, **dict(software)).model_dump_json().encode()
        if line not in self._lines:
            append_durably(self._directory / NODES, [line + b"\n"])
            self._lines.add(line)


def _whole_lines(directory: RunDirectory) -> bytes:
    """A crash may have left part of a last line."""
    content = (directory / NODES).read_bytes() if (directory / NODES).exists() else b""
    return content[: content.rfind(b"\n") + 1]
