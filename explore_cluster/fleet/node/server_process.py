"""One server on demand: how it is started, and its process."""

import contextlib
import http.client
import re
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from explore_cluster.base.child import Child
from explore_cluster.base.machine import with_gpus
from explore_cluster.fleet.protocol.data import data_variables
from explore_cluster.fleet.protocol.environments import activated, python_of
from explore_cluster.fleet.protocol.resources import WHOLE_GPU, in_thousandths
from explore_cluster.fleet.protocol.servers import HOST, ServerOptions
from explore_cluster.fleet.protocol.settings import child_environment
from explore_cluster.fleet.slot.runner_output import RunnerOutput

_GRACE_SECONDS = 2
_PROBE_SECONDS = 0.5
_LAST_WORDS = 600
_PLACEHOLDER = re.compile(r"\{(port|data\.[\w-]+)\}")


@dataclass(frozen=True, eq=False)
class ServerSpec:
    """Claims that lead to the same spec share one process."""

    name: str
    options: ServerOptions
    folder: Path
    environment: Path | None = None
    data: Mapping[str, Path] = field(default_factory=dict)

    @property
    def gpu_count(self) -> int:
        return -(-in_thousandths(self.options.gpus) // WHOLE_GPU)

    @property
    def gpu_share(self) -> int:
        """The thousandths that it takes of each of its GPUs."""
        return min(WHOLE_GPU, in_thousandths(self.options.gpus))


class ServerProcess:
    """It dies with the node, however that ends."""

    def __init__(self, spec: ServerSpec, devices: Sequence[str], *, hides_gpus: bool) -> None:
        self._spec, self.started = spec, time.monotonic()
        with socket.create_server((HOST, 0)) as unused:
            self.port: int = unused.getsockname()[1]
        values = {"port": str(self.port)} | {f"data.{n}": str(p) for n, p in spec.data.items()}
        words = spec.options.command or ()
        command = [_PLACEHOLDER.sub(lambda at: values.get(at[1], at[0]), word) for word in words]
        if command[0] == "python":
            command[0] = python_of(spec.environment)
        variables = activated(spec.environment, child_environment()) | data_variables(spec.data)
        variables |= {"PYTHONUNBUFFERED": "1"}
        self._output = RunnerOutput(slots=1)
        self._child = Child(
            command,
            environment=with_gpus(variables, devices) if devices or hides_gpus else variables,
            output=self._output.pipe,
            folder=spec.folder,
            grace=_GRACE_SECONDS,
        )

    @property
    def alive(self) -> bool:
        return self._child.alive

    def is_healthy(self) -> bool:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=_PROBE_SECONDS)
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(connection),
        ):
            connection.connect()
            if path := self._spec.options.health_path:
                connection.request("GET", path)
                return connection.getresponse().status == http.HTTPStatus.OK
            return True
        return False

    def close(self) -> tuple[str, str]:
        """End it. Returns how it ended, and the last of what it printed."""
        ending = self._child.close()
        printed = " ".join(self._output.of_unit().split())[-_LAST_WORDS:]
        self._output.close()
        return ending, printed
