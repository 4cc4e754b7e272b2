"""Metrics for Prometheus. Each scrape reads Redis, so this process keeps no counts of its own."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from prometheus_client import CollectorRegistry, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.logs import log_to_stderr
from explore_cluster.fleet.store.connection import Store
from explore_cluster.reports.spend import spend_samples
from explore_cluster.reports.status import FleetStatus, NodeStatus, read_status
from explore_cluster.reports.target import Target

_PREFIX = "explore_cluster_"
_OF_A_NODE: dict[str, tuple[Callable[[NodeStatus], float], str]] = {
    "slots": (attrgetter("slots"), "A node's slots."),
    "busy_slots": (attrgetter("busy"), "The slots that a node's grants take."),
    "memory_bytes": (lambda node: node.memory_mib * 2**20, "The memory that a node offers."),
    "granted_memory_bytes": (
        lambda node: node.memory_used_mib * 2**20,
        "What its grants take of it.",
    ),
    "gpus": (lambda node: len(node.gpus), "The GPUs that a node offers."),
    "granted_gpus": (attrgetter("gpus_used"), "What its grants take of them."),
}
_OF_A_QUEUE = {
    "queue_depth": ("waiting", "Units that wait."),
    "queue_oldest_age_seconds": ("oldest_seconds", "How long the oldest waiting unit has waited."),
    "queue_slots": ("slots", "Slots of the working nodes that have joined the queue."),
}
_OF_A_TRACK = {
    "novelty": "Novel value so far.",
    "units": "Units folded so far.",
    "errors": "Error records so far.",
    "epoch": "The oldest epoch in flight.",
}
_OF_SPEND = {
    "spend_usd": ("cost_usd", "The cost of the calls whose cost is known."),
    "spend_reserved_usd": ("reserved_usd", "The worst case of calls that are open or were lost."),
    "model_calls": ("calls", "Attempts to call a model that have ended."),
    "model_unpriced_calls": ("unpriced_calls", "Calls whose cost is not known."),
    "model_input_tokens": ("tokens.input", "Input tokens, cached ones included."),
    "model_output_tokens": ("tokens.output", "Output tokens."),
}

log = logging.getLogger(__name__)


class _FleetCollector(Collector):
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()

    def collect(self) -> Iterator[Metric]:
        try:
            with self._lock:
                status = read_status(Target(self._store.address), self._store)
        except ExploreClusterError as error:
            log.warning("%s", error)
            status = None
        yield _gauge("up", "Whether Redis answered this scrape.", (), [(status is not None,)])
        if status:
            yield from _fleet_metrics(status)
            yield from _run_metrics(status)
            yield from _spend_metrics(status)


def scrape(store: Store) -> str:
    return generate_latest(_registry(store)).decode()


def serve(store: Store, host: str, port: int) -> None:
    """Serve until interrupted."""
    log_to_stderr(store.address.scrub)
    try:
        server, thread = start_http_server(port, host, _registry(store))
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}; use --port") from None
    log.info("Metrics are at http://%s:%s/metrics", host, server.server_port)
    thread.join()


def _registry(store: Store) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_FleetCollector(store))
    return registry


def _fleet_metrics(status: FleetStatus) -> Iterator[Metric]:
    for name, (field, meaning) in _OF_A_QUEUE.items():
        yield _gauge(name, meaning, ["queue"], [(q.name, getattr(q, field)) for q in status.queues])
    nodes = status.nodes
    for name, (read, meaning) in _OF_A_NODE.items():
        yield _gauge(name, meaning, ["node"], [(node.name, read(node)) for node in nodes])
    states = [(node.name, node.state, 1) for node in nodes]
    yield _gauge("node_state", "1 for a node's state.", ["node", "state"], states)
    yield _gauge("quarantined_keys", "Keys in quarantine.", (), [(len(status.quarantined_keys),)])
    yield _gauge("redis_full", "Whether Redis is out of memory.", (), [(status.redis_full,)])
    yield CounterMetricFamily(_PREFIX + "leases_lost", "Leases that ran out.", status.leases_lost)


def _run_metrics(status: FleetStatus) -> Iterator[Metric]:
    states = [(run.run_id, run.status, 1) for run in status.runs]
    yield _gauge("run_state", "1 for a run's state.", ["run", "state"], states)
    tracks = [
        (
            (run.run_id, track.label.get("arm", ""), track.label.get("replicate", "")),
            track.figures | {"epoch": track.epoch},
        )
        for run in status.runs
        for track in run.tracks
    ]
    for name, meaning in _OF_A_TRACK.items():
        samples = [(*labels, figures[name]) for labels, figures in tracks if name in figures]
        yield _gauge(name, meaning, ["run", "arm", "replicate"], samples)


def _spend_metrics(status: FleetStatus) -> Iterator[Metric]:
    for name, (field, meaning) in _OF_SPEND.items():
        read = attrgetter(field)
        samples = [(r.run_id, *each) for r in status.runs for each in spend_samples(r.spend, read)]
        yield _gauge(name, meaning, ["run", "arm", "kind"], samples)


def _gauge(
    name: str, meaning: str, labels: Sequence[str], samples: Iterable[Sequence[str | float]]
) -> Metric:
    """Each sample is its labels' values, then its own."""
    gauge = GaugeMetricFamily(_PREFIX + name, meaning, labels=labels)
    for *values, value in samples:
        gauge.add_metric([str(each) for each in values], float(value))
    return gauge
