"""The command lines of deploy/, with its files and variables, but no container or systemd."""

import contextlib
import fnmatch
import re
import shutil
import signal
import subprocess
import sys

import pytest

from explore_cluster.kinds.arms.kind import KERNEL_ADAPTER
from explore_cluster.kinds.episodes.kind import ROBOT_ADAPTER
from tests.deploy import readers
from tests.support.hosts import Network, make_etc
from tests.support.lab import Command, items
from tests.support.secured import DEPLOY, make_secrets, operator_url
from tests.support.waiting import wait_for

QUEUES = ["default", "kernel", "robot", "scorer"]
PROGRAM = {"code": "emit(6 * 7)"}
SCENE = {"tasks": ["reach-v3"], "programs": [{"code": "wait(0.1)"}]}
FETCH = """
import http.client, sys
connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
connection.request("GET", sys.argv[2])
print(connection.getresponse().read().decode())
"""


class Machine:
    """One test host. Each service on it has an /etc and a /var/lib of its own."""

    def __init__(self, lab, host, ending):
        self._lab, self._host, self._ending, self._count = lab, host, ending, 0

    def start(self, service, words=None):
        self._count += 1
        home = self._lab.folder / f"service-{self._count}"
        etc = make_etc(home / "etc", service.files)
        (home / "state").mkdir()
        prefix = self._host.prefix({"/etc": etc, "/var/lib": home / "state"})
        environment = self._lab.environment | service.environment
        command = Command([*prefix, *(words or service.words)], home, environment, home / "log")
        self._ending.callback(lambda: command.process.poll() is None and _kill(command))
        return command

    def fetch(self, port, path):
        words = [*self._host.entry, sys.executable, "-I", "-c", FETCH, str(port), path]
        return subprocess.check_output(words, text=True)


def _kill(command):
    command.signal_all(signal.SIGKILL)
    command.process.wait()


@pytest.fixture
def deploy(lab):
    copy = shutil.copytree(DEPLOY, lab.folder / "deploy", ignore=shutil.ignore_patterns("secrets"))
    make_secrets(copy / "secrets", "fleet.test")
    return copy


@pytest.mark.parametrize("read", [readers.compose, readers.systemd, readers.kubernetes])
def test_a_deployments_own_command_lines_make_a_fleet_that_runs_experiments(lab, deploy, read):
    del lab.environment["EXPLORE_CLUSTER_LEASE_SECONDS"]
    services = list(read(deploy))
    (server,), nodes, (flower,), (metrics,) = (
        [service for service in services if word in service.words]
        for word in ("valkey-server", "worker", "flower", "metrics")
    )
    with Network() as network, contextlib.ExitStack() as ending:
        machine = Machine(lab, network.hub, ending)
        valkey = machine.start(server)
        wait_for(lambda: "Ready to accept" in valkey.stdout, lambda: valkey.stdout + valkey.stderr)
        workers = [machine.start(node) for node in nodes]
        monitors = [machine.start(flower), machine.start(metrics)]
        for worker in workers:
            worker.wait_to_say('"ready"')
        for monitor in monitors:
            monitor.wait_to_say(" at http://")

        as_operator = {
            "prefix": network.hub.prefix({"/etc": make_etc(lab.folder / "etc", {})}),
            "environment": {"EXPLORE_CLUSTER_REDIS_URL": operator_url(deploy / "secrets")},
        }
        lab.experiment(items(2), data={"corpus": lab.write("corpus", "x" * 20_000_000).name})
        lab.run(**as_operator)
        lab.experiment([], adapter=KERNEL_ADAPTER, adapter_options={"programs": [PROGRAM]})
        lab.run(run_dir="sandboxed", **as_operator)
        lab.experiment([], adapter=ROBOT_ADAPTER, adapter_options=SCENE)
        lab.run(run_dir="simulated", **as_operator)

        assert [record["execution_status"] for record in lab.records()] == ["ok", "ok"]
        assert [record["observation_keys"] for record in lab.records("sandboxed")] == [["42"]]
        assert "reach-v3:event:wait:COMPLETED" in lab.records("simulated")[0]["observation_keys"]
        cached = lab.folder.glob("service-*/state/explore-cluster/cache/**/*")
        assert 20_000_000 in [path.stat().st_size for path in cached]
        scraped = machine.fetch(9464, "/metrics")
        assert re.findall(r'queue_slots{queue="(.*)"} [1-9]', scraped) == QUEUES
        for scaled in readers.kustomized(deploy / "kubernetes/autoscaling"):
            assert f"{scaled['spec']['triggers'][0]['metadata']['valueLocation']} 0.0" in scraped
        assert lab.records()[0]["node"] in machine.fetch(5555, "/workers?json=1")
        if nodes[0].probe:
            assert "takes tasks" in machine.start(nodes[0], nodes[0].probe).finish().stdout
        for commands, status in [(workers, 0), (monitors, 130), ([valkey], 0)]:
            for command in commands:
                command.signal(signal.SIGTERM)
            for command in commands:
                command.finish(status)


def test_each_kind_of_node_is_scaled_on_its_own_queue_by_its_slots(deploy):
    objects = {
        (o["kind"], o["metadata"]["name"]): o for o in readers.kustomized(deploy / "kubernetes")
    }
    exporter, queues = objects["Service", "metrics"], []
    at = f"metrics.{exporter['metadata']['namespace']}.svc:{exporter['spec']['ports'][0]['port']}"

    for scaled in readers.kustomized(deploy / "kubernetes/autoscaling"):
        target, (trigger,) = scaled["spec"]["scaleTargetRef"], scaled["spec"]["triggers"]
        nodes = objects[target["kind"], target["name"]]["spec"]
        words = nodes["template"]["spec"]["containers"][0]["args"]
        queues.append(nodes["template"]["metadata"]["labels"]["queue"])
        assert trigger["metadata"] == {
            "url": f"http://{at}/metrics",
            "format": "prometheus",
            "valueLocation": f'explore_cluster_queue_depth{{queue="{queues[-1]}"}}',
            "targetValue": words[words.index("--slots") + 1],
        }
        assert "replicas" not in nodes
        assert scaled["spec"]["minReplicaCount"] == 1
    assert queues == QUEUES


def test_the_image_is_built_from_files_that_exist_and_from_no_secret():
    copied = re.findall(r"^COPY (?!--)(.*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    sources = " ".join(copied).split()
    first, *rules = re.findall("^[^#].*", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M)
    admitted = [rule.removeprefix("!") for rule in rules if rule.startswith("!")]

    assert first == "*"
    assert "pyproject.toml" in sources
    for source in sources:
        assert (DEPLOY.parent / source).exists()
        assert any(fnmatch.fnmatch(source, rule) for rule in admitted)
    assert not any(fnmatch.fnmatch("deploy", rule) for rule in admitted)


def test_secrets_that_a_fleet_may_depend_on_are_never_replaced(deploy):
    before = (deploy / "secrets/node.env").read_text()

    with pytest.raises(subprocess.CalledProcessError) as refusal:
        make_secrets(deploy / "secrets", "fleet.test")

    assert (refusal.value.returncode, (deploy / "secrets/node.env").read_text()) == (2, before)
    assert (deploy / "secrets").stat().st_mode & 0o077 == 0
