"""Sending 2 GB of data through a Redis of 64 MB, and building an environment."""

import hashlib
import os
import shutil
import signal
import socket
import tempfile
import threading
import time
from pathlib import Path

import psutil

from explore_cluster.base.cache import Cache
from explore_cluster.fleet.protocol.environments import build_environment
from tests.support.lab import Lab, items
from tests.support.waiting import wait_for

FILES, FILE_BYTES = 20, 100_000_000
SIZE = FILES * FILE_BYTES


def plain_copy(source, target, *, checked):
    """Seconds to copy the files over a loopback socket. `checked` also hashes and syncs them."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def send():
            with socket.create_connection(listener.getsockname()) as connection:
                for path in source.iterdir():
                    with path.open("rb") as file:
                        connection.sendfile(file)

        began, digest = time.monotonic(), hashlib.sha256()
        threading.Thread(target=send).start()
        with listener.accept()[0] as connection, target.open("wb") as file:
            while piece := connection.recv(2**20):
                file.write(piece)
                if checked:
                    digest.update(piece)
            if checked:
                os.fsync(file.fileno())
    seconds = time.monotonic() - began
    target.unlink()
    return seconds


def fetched(lab, node):
    return sum(path.stat().st_size for path in lab.folder.glob(f"cache-{node}/data-*/files/*"))


def start_node(lab, name, queue):
    own = {"EXPLORE_CLUSTER_CACHE_DIR": str(lab.folder / f"cache-{name}")}
    return lab.start_node(name, "--queue", queue, "--queue", "default", environment=own)


def peak_mb(lab):
    peaks = [0]
    for process in lab.processes():
        try:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks.append(int(status.partition("VmHWM:")[2].split()[0]) / 1000)
        except (OSError, IndexError, psutil.Error):
            continue
    return max(peaks)


def send_data(lab):
    data = lab.folder / "data"
    data.mkdir()
    for number in range(FILES):
        (data / str(number)).write_bytes(os.urandom(1_000_000) * (FILE_BYTES // 1_000_000))
    os.sync()
    copies = [plain_copy(data, lab.folder / "copy", checked=each) for each in (False, True)]
    lab.use_server("--maxmemory", "64mb")
    nodes = {name: start_node(lab, name, name) for name in "ab"}

    lab.experiment(items(1, queue="a"), data={"set": "data"})
    alone = lab.start_run(run_dir="alone")
    wait_for(lambda: fetched(lab, "a"), "the first piece")
    began = time.monotonic()
    wait_for(lambda: [*lab.folder.glob("cache-a/data-*.done")], "the data", 600)
    seconds = time.monotonic() - began
    alone.finish()
    print(f"  To one node, hashed and on disk: {SIZE / seconds / 1e6:,.0f} MB/s")
    for name, copy in zip(("A plain copy", "One that hashes and syncs"), copies, strict=True):
        print(f"  {name}: {SIZE / copy / 1e6:,.0f} MB/s; ours ÷ this = {copy / seconds:.2f}")

    time.sleep(3)  # until the node has let go of that run
    shutil.rmtree(lab.folder / "cache-a")
    lab.experiment(items(4, sleep=0.05), "other.toml", arm={"max_epochs": 100_000})
    other = lab.start_run(run_dir="other", file="other.toml")
    work = [{"item_id": name, "family": name, "queue": name, "gate": "end"} for name in "ab"]
    lab.experiment(work, data={"set": "data"})
    both = lab.start_run(run_dir="both")
    wait_for(lambda: fetched(lab, "b") > SIZE / 2, "half of the data", 600)
    peak, before = peak_mb(lab), len(lab.trace.starts())
    nodes["b"].signal_all(signal.SIGKILL)
    start_node(lab, "b", "b")
    wait_for(lambda: lab.trace.starts(item="a") and lab.trace.starts(item="b"), "both", 600)
    peak, beside = max(peak, peak_mb(lab)), len(lab.trace.starts()) - before
    lab.trace.open_gate("end")
    both.finish()
    assert other.process.poll() is None
    info = lab.server.client.info()
    print(
        f"  To two nodes, one killed midway: {info['total_net_output_bytes'] / SIZE - 1:.2f} "
        f"copies sent; Redis peaked at {info['used_memory_peak'] / 1e6:.0f} MB, and no "
        f"process passed {peak:.0f} MB; another run did {beside} units after the kill"
    )


def build_twice(folder):
    for which in ("A first run's", "A second run's"):
        began = time.monotonic()
        build_environment(Cache(folder / "environments", 1024), ["ruamel.yaml"]).close()
        print(f"  {which} environment with ruamel.yaml: {time.monotonic() - began:.3f} s")


def main():
    with tempfile.TemporaryDirectory() as folder:
        build_twice(Path(folder))
        lab = Lab(Path(folder))
        del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
        try:
            send_data(lab)
        finally:
            lab.close()
