"""The side of the check that runs in openpi's environment: `serve PORT FILE` or `call PORT`."""

import runpy
import sys

import numpy as np
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy


class Pushing:
    def infer(self, request):
        assert request["prompt"] == "Push.", "told to fail"
        assert (request["pixels"].shape, request["pixels"].dtype) == ((96, 96, 3), np.uint8)
        step = request["pixels"].mean() / 50
        return {"actions": request["agent_pos"] + np.outer([1, 2, 3, 4], [step, -step])}


def call(port):
    client = WebsocketClientPolicy("127.0.0.1", port)
    assert client.get_server_metadata() == {"name": "ours"}
    request = {"state": np.arange(3, dtype=np.float32), "gain": np.float32(2), "prompt": "Go."}
    broker = ActionChunkBroker(client, action_horizon=2)
    actions = [broker.infer(request)["actions"] for _ in range(3)]
    assert [each.tolist() for each in actions] == [[0, 2, 4], [0, -2, -4], [0, 2, 4]]
    assert actions[0].dtype == np.float32
    try:
        client.infer({})
    except RuntimeError as error:
        failure = str(error)
    assert "KeyError: 'state'" in failure


if sys.argv[1] == "call":
    call(int(sys.argv[2]))
else:
    server = runpy.run_path(sys.argv[3])["WebsocketPolicyServer"]
    server(Pushing(), "127.0.0.1", int(sys.argv[2])).serve_forever()
