"""A slot's claims on the node's servers, for the unit that it is running."""

import select
import socket
from collections.abc import Iterator

from explore_cluster.fleet.protocol.requests import RunnerRequest
from explore_cluster.fleet.protocol.servers import MAX_MESSAGE_BYTES, ServerAnswer, ServerClaim
from explore_cluster.fleet.protocol.units import Work

_NO_SUPERVISOR = ServerAnswer(problem="the node is stopping").model_dump_json().encode()


class ServerClaims:
    """A claim is a socket, so it also ends if this process is killed."""

    def __init__(self, supervisor: socket.socket | None) -> None:
        self._supervisor = supervisor
        self._held: list[socket.socket] = []
        self.unanswered: dict[socket.socket, RunnerRequest] = {}

    def claim(self, work: Work, request: RunnerRequest) -> None:
        name, devices = request.body.decode(errors="replace")[:100], [*(work.devices or ())]
        claim = ServerClaim(program=work.program, name=name, token=work.token, devices=devices)
        ours, theirs = socket.socketpair()
        with theirs:
            if self._supervisor:
                socket.send_fds(
                    self._supervisor, [claim.model_dump_json().encode()], [theirs.fileno()]
                )
        self._held.append(ours)
        self.unanswered[ours] = request

    def answers(self, wait: float) -> Iterator[tuple[RunnerRequest, bytes]]:
        for each in select.select(list(self.unanswered), [], [], wait)[0]:
            yield self.unanswered.pop(each), each.recv(MAX_MESSAGE_BYTES) or _NO_SUPERVISOR

    def close(self) -> None:
        """End every claim. It can be used again."""
        self.unanswered.clear()
        while self._held:
            self._held.pop().close()
