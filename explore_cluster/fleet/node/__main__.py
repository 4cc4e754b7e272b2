"""How a local cluster starts a node, without the imports of the command line."""

import os

from explore_cluster.fleet.node.supervisor import run_node
from explore_cluster.fleet.protocol.messages import LOCAL_VARIABLE, LocalNode
from explore_cluster.fleet.protocol.settings import NodeSettings, read_settings
from explore_cluster.fleet.store.address import Address

if __name__ == "__main__":
    _address = Address.given(None)
    assert _address is not None
    _local = LocalNode.model_validate_json(os.environ.pop(LOCAL_VARIABLE))
    run_node(read_settings(NodeSettings), _address, local=_local)
