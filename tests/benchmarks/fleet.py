"""1,000 simulated nodes of 8 slots in real time, under a real coordinator; then a tenth die.

For another size: python -m tests.benchmarks.fleet --nodes 100 --minutes 0.5
"""

import argparse
import contextlib
import gc
import resource
import threading
import time
from collections import Counter
from statistics import median

import psutil

from explore_cluster.fleet.store.address import Address
from explore_cluster.fleet.store.connection import Store
from tests.benchmarks._schedulers import default_lab, longest_script
from tests.benchmarks._simulated_nodes import SLOTS, SimulatedNode, Simulation

UNIT_SECONDS = 10
ADAPTER = "adapters:Keyed"
SAMPLE_SECONDS = 10
TRAFFIC_SECONDS = 30
SPARE_FILES = 200
COORDINATORS = {"beat", "survey_nodes", "collect_mail", "submit", "drop", "remember", "XREAD"}
COORDINATORS |= {"forget_table", "list_plans"}


def start_run(lab, nodes):
    """An epoch has two items for each slot. The same item holds the same key in every epoch."""
    options = {"count": 2 * nodes * SLOTS, "seconds": UNIT_SECONDS}
    arm = {"max_epochs": 1000, "epochs_in_flight": 3}
    lab.experiment([], adapter=ADAPTER, adapter_options=options, arm=arm)
    return lab.start_run()


@contextlib.contextmanager
def simulated(lab, nodes, connections):
    with (
        Store.reach(Address(lab.server.url)) as store,
        contextlib.closing(Simulation(store, lab.server.port)) as simulation,
    ):
        members = [SimulatedNode(simulation, f"n{n:03}", connections) for n in range(nodes)]
        for node in members:
            node.start()
        yield simulation, members


def run_until(simulation, condition, run, patience=60):
    give_up = time.monotonic() + patience
    while not condition():
        assert run.process.poll() is None, run.stderr
        assert time.monotonic() < give_up, f"gave up waiting\n{run.stderr}"
        simulation.run(0.1)


def traffic(lab, pass_time):
    """The commands and the bytes that a node sends while every slot is at work, by kind."""
    commands, sizes, lines = Counter(), Counter(), []

    def listen():
        while '"ECHO"' not in (line := monitor.connection.read_response().decode()):
            lines.append(line)

    while lab.server.client.zcard("xc:leases") < SLOTS:
        pass_time(0.1)
    pass_time(1.5 * UNIT_SECONDS)  # By then each slot has made all its connections.
    with lab.server.client.monitor() as monitor:
        listener = threading.Thread(target=listen)
        listener.start()
        pass_time(TRAFFIC_SECONDS)
        lab.server.client.echo("end")
        listener.join()
    for line in (line for line in lines if " lua] " not in line):
        words = line.partition('] "')[2][:-1].split('" "')
        kind = words[3] if words[0].startswith("EVAL") else words[0]
        kind += f" {words[1].rpartition('/')[2]}" if kind == "PUBLISH" else ""
        if kind not in COORDINATORS:
            commands[kind] += 1
            sizes[kind] += sum(len(word.encode().decode("unicode_escape")) for word in words)
    return commands, sizes


def compare_with_a_real_node():
    """Returns how many connections the real one has."""
    with default_lab() as lab:
        start_run(lab, 1)
        node = lab.nodes("n000", slots=SLOTS, allow=ADAPTER)["n000"]
        real = traffic(lab, time.sleep)
        ends = (each.raddr for process in node.family() for each in process.net_connections())
        connections = sum(end[1:] == (lab.server.port,) for end in ends)
    with default_lab() as lab, simulated(lab, 1, connections) as (simulation, _):
        start_run(lab, 1)
        ours = traffic(lab, simulation.run)
    print(f"  What one node sends in a second, real and simulated, on {connections} connections")
    print(f"    {'':26}{'commands':>16}{'bytes':>16}")
    for kind in [*sorted(real[0] | ours[0]), "all"]:
        counts = (real[0], ours[0], real[1], ours[1])
        a, b, c, d = ((n.total() if kind == "all" else n[kind]) / TRAFFIC_SECONDS for n in counts)
        print(f"    {kind:26}{a:8.2f}{b:8.2f}{c:8.0f}{d:8.0f}")
    return connections


def cpu_seconds(process):
    """With that of its children, as Redis forks to rewrite its append-only file."""
    return sum(process.cpu_times()[:4])


def hold_steady(lab, simulation, run, slots, seconds):
    processes = [psutil.Process(pid) for pid in (lab.server.process.pid, run.pid, None)]

    def reading():
        counts = (simulation.slot_seconds / slots, simulation.commits)
        return time.monotonic(), *counts, *map(cpu_seconds, processes)

    def rates(first, last):
        return [(b - a) / (last[0] - first[0]) for a, b in zip(first[1:], last[1:], strict=True)]

    readings = [reading()]
    for _ in range(max(1, round(seconds / SAMPLE_SECONDS))):
        simulation.run(SAMPLE_SECONDS)
        readings.append(reading())
    assert run.process.poll() is None, run.stderr
    busy, units, server, coordinator, simulator = rates(readings[0], readings[-1])
    samples = list(map(rates, readings, readings[1:]))
    worst = f"in the worst {SAMPLE_SECONDS} s"
    print(f"    for {readings[-1][0] - readings[0][0]:.0f} s: {units:,.0f} units a second")
    lost = int(lab.server.client.hget("xc:fleet", "lost") or 0)
    print(f"    leases lost: {lost}; results refused: {simulation.refusals}")
    print(f"    restarts of a Celery that took no task in a lease: {simulation.restarts}")
    print(f"    slots busy: {busy:.1%} ({min(each[0] for each in samples):.1%} {worst})")
    print(f"    the server: {server:.0%} of a core ({max(s[2] for s in samples):.0%} {worst})")
    print(f"    the coordinator: {coordinator:.0%}; the simulator: {simulator:.0%}")
    memory = lab.server.client.info("memory")["used_memory_peak"] / 2**20
    print(f"    the server's peak: {memory:,.0f} MiB; longest script: {longest_script(lab.server)}")


def kill_a_tenth(lab, simulation, run, members):
    victims, died = members[::10], time.monotonic()
    for node in victims:
        node.die()
    simulation.run(1)  # Their last commits arrive, and no lease has yet run out.
    together = lab.server.client.pipeline(transaction=False)
    for node in victims:
        together.hkeys(f"xc:grants:{node.name}")
    units = [unit.decode() for held in together.execute() for unit in held]
    run_until(simulation, lambda: all(simulation.began.get(u, 0) > died for u in units), run)
    waits = [simulation.began[unit] - died for unit in units]
    print(f"    {len(victims)} nodes die, and their {len(units)} units run again after", end=" ")
    print(f"{median(waits):.1f} s (median), {max(waits):.1f} s (the last)")


def large_fleet(nodes, minutes, connections):
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    allowed, slots = min(connections, (files - SPARE_FILES) // nodes), nodes * SLOTS
    assert allowed >= SLOTS + 4, f"{nodes:,} nodes need more than {files:,} open files"
    print(f"  {nodes:,} nodes of {SLOTS} slots, on {allowed} connections each", end="")
    print(f", as a process may open {files:,} files" * (allowed < connections), flush=True)
    with (
        default_lab("--maxclients", str(allowed * nodes + SPARE_FILES // 2)) as lab,
        simulated(lab, nodes, allowed) as (simulation, members),
    ):
        gc.freeze()  # A collection would stop every node at once.
        simulation.run(simulation.store.lease)  # A new server grants nothing for this long.
        run = start_run(lab, nodes)
        run_until(simulation, lambda: len(simulation.began) >= slots, run)
        ramp = time.monotonic() - min(simulation.began.values())
        print(f"    the first {slots:,} units began within {ramp:.1f} s", flush=True)
        hold_steady(lab, simulation, run, slots, 60 * minutes)
        kill_a_tenth(lab, simulation, run, members)
        gc.unfreeze()


def main(nodes=1000, minutes=5.0, connections=None):
    large_fleet(nodes, minutes, connections or compare_with_a_real_node())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--connections", type=int, help="a node's; skips the real node")
    main(**vars(parser.parse_args()))
