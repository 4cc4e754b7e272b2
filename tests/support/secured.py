"""A server as deploy/ sets it up: TLS only, with users."""

import subprocess
from pathlib import Path

from explore_cluster.fleet.local.installing import require_server
from tests.support.waiting import wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"


def make_secrets(folder, host):
    subprocess.run([DEPLOY / "make-secrets.sh", folder, host], check=True, capture_output=True)
    return folder


def read_variables(path):
    """The variables of an environment file."""
    lines = (line for line in path.read_text().splitlines() if not line.startswith("#"))
    return dict(line.split("=", 1) for line in lines)


def operator_url(secrets):
    script = '. "$0" && printenv EXPLORE_CLUSTER_REDIS_URL'
    return subprocess.check_output(["sh", "-c", script, secrets / "operator.sh"], text=True).strip()


class SecuredServer:
    """`prefix` is a command to run it under. Set it as a lab's `server`, and the lab ends it."""

    def __init__(self, folder, secrets, *options, prefix=()):
        folder.mkdir()
        log = folder / "server.log"
        log.touch()
        files = {
            "tls-cert-file": "server.crt",
            "tls-key-file": "server.key",
            "aclfile": "users.acl",
        }
        paths = [word for option, name in files.items() for word in (f"--{option}", secrets / name)]
        command = [require_server(), DEPLOY / "valkey/valkey.conf", "--logfile", log, *paths]
        self.process = subprocess.Popen([*prefix, *command, *options], cwd=folder)
        self.url = operator_url(secrets)
        wait_for(lambda: "ready to accept" in log.read_text().lower(), log.read_text)

    def kill(self):
        self.process.kill()
        self.process.wait()
