"""How a local cluster starts a node, without the imports of the command line."""

import os

from explore_cluster.base.forks import fork_spares
from explore_cluster.fleet.node.supervisor import run_node
from explore_cluster.fleet.protocol.messages import LOCAL_VARIABLE, LocalNode
from explore_cluster.fleet.protocol.settings import NodeSettings, read_settings
from explore_cluster.fleet.store.address import Address


def main() -> None:
    address = Address.given(None)
    assert address is not None
    local = LocalNode.model_validate_json(os.environ.pop(LOCAL_VARIABLE))
    fork_spares("explore_cluster.fleet.consumer")
    run_node(read_settings(NodeSettings), address, local=local)


if __name__ == "__main__":
    main()
