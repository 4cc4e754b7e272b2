"""What Compose, systemd and Kubernetes would start from deploy/, read with their own tools."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.secured import read_variables

_INSTALLED = "/opt/explore-cluster/bin"
_SETTINGS = "/etc/explore-cluster"


@dataclass
class Service:
    words: list[str]
    environment: dict[str, str]
    files: dict[str, Path]
    """The source of each file that it is given under /etc."""
    probe: list[str] | None = None


def _output(*words):
    done = subprocess.run(words, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def _search_path(path):
    """With this environment in place of the one that a deployment installs."""
    return path.replace(_INSTALLED, str(Path(sys.executable).parent)) + ":" + os.environ["PATH"]


def _in_image(deploy, image, words):
    """A container's whole command, and its image's environment."""
    if image.startswith("valkey/"):
        return words, {}
    dockerfile = (deploy / "Dockerfile").read_text()
    variables = dict(re.findall(r"^ENV (\w+)=(.*)$", dockerfile, re.MULTILINE))
    variables["PATH"] = _search_path(variables["PATH"].removesuffix(":$PATH"))
    entry = json.loads(re.search(r"^ENTRYPOINT (.*)$", dockerfile, re.MULTILINE)[1])
    return [*entry, *words], variables


def compose(deploy):
    project = json.loads(
        _output("docker-compose", "--file", deploy / "compose.yaml", "config", "--format", "json")
    )
    for service in project["services"].values():
        words, variables = _in_image(deploy, service["image"], service["command"])
        files = {s["target"]: project["secrets"][s["source"]]["file"] for s in service["secrets"]}
        binds = (volume for volume in service.get("volumes", ()) if volume["type"] == "bind")
        files |= {volume["target"]: volume["source"] for volume in binds}
        check = service.get("healthcheck")
        probe = check and ["sh", "-c", check["test"][1].replace("$$", "$")]
        yield Service(words, variables | service.get("environment", {}), files, probe)


def systemd(deploy):
    folder = deploy / "systemd"
    units = sorted(folder.glob("*.service"))
    _output("systemd-analyze", "verify", *units)
    installed = [
        *(deploy / "secrets").iterdir(),
        *folder.glob("*.env"),
        deploy / "valkey/valkey.conf",
    ]
    files = {f"{_SETTINGS}/{path.name}": path for path in installed}
    queues = [path.stem.removeprefix("node-") for path in sorted(folder.glob("node-*.env"))]
    for unit in units:
        for instance in queues if "@" in unit.name else [""]:
            yield _unit(unit.read_text(), instance, files)


def _unit(text, instance, files):
    host = socket.gethostname().partition(".")[0]
    for mark, meaning in {"\\\n": " ", "%i": instance, "%l": host, "%S": "/var/lib"}.items():
        text = text.replace(mark, meaning)

    def values(setting):
        return re.findall(f"^{setting}=(.*)$", text, re.MULTILINE)

    variables = dict(word.split("=", 1) for line in values("Environment") for word in line.split())
    variables["PATH"] = _search_path(variables.get("PATH", "/usr/bin"))
    for path in values("EnvironmentFile"):
        variables |= read_variables(files[path])
    credentials = dict(line.split(":") for line in values("LoadCredential"))
    variables["CREDENTIALS_DIRECTORY"] = "/etc/credentials"
    files = files | {f"/etc/credentials/{name}": files[at] for name, at in credentials.items()}
    (line,) = values("ExecStart")
    return Service(
        shlex.split(re.sub(r"\${?(\w+)}?", lambda m: variables[m[1]], line)), variables, files
    )


def kustomized(folder):
    return list(yaml.safe_load_all(_output("kubectl", "kustomize", folder)))


def kubernetes(deploy):
    objects = kustomized(deploy / "kubernetes")
    # The two secrets that docs/deploy.md creates, and the generated config maps.
    variables = {"redis-url": read_variables(deploy / "secrets/container.env")}
    files = {"files": {path.name: path for path in (deploy / "secrets").iterdir()}}
    for config in (each for each in objects if each["kind"] == "ConfigMap"):
        sources = files[config["metadata"]["name"]] = {k: deploy / k for k in config["data"]}
        for key, path in sources.items():
            path.write_text(config["data"][key])
    for workload in (each for each in objects if "template" in each.get("spec", ())):
        pod = workload["spec"]["template"]
        fields = {f"metadata.labels['{k}']": v for k, v in pod["metadata"]["labels"].items()}
        fields["metadata.name"] = workload["metadata"]["name"] + "-0"
        volumes = {v["name"]: _volume_files(v, files) for v in pod["spec"]["volumes"]}
        for container in pod["spec"]["containers"]:
            yield _container(deploy, container, fields, volumes, variables)


def _volume_files(volume, files):
    found = {}
    for source in volume.get("projected", {}).get("sources", [volume]):
        if about := source.get("secret") or source.get("configMap"):
            held = files[about.get("name") or about["secretName"]]
            found |= {i["path"]: held[i["key"]] for i in about.get("items", ())} or held
    return found


def _container(deploy, container, fields, volumes, secrets):
    variables = {}
    for source in container.get("envFrom", ()):
        variables |= secrets[source["secretRef"]["name"]]
    for each in container.get("env", ()):
        variables[each["name"]] = (
            each.get("value") or fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        )
    words = [re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], word) for word in container["args"]]
    words, of_image = _in_image(deploy, container["image"], words)
    files = {
        f"{mount['mountPath']}/{name}": source
        for mount in container["volumeMounts"]
        for name, source in volumes.get(mount["name"], {}).items()
    }
    probe = container.get("readinessProbe", {}).get("exec", {}).get("command")
    return Service(words, of_image | variables, files, probe)
