"""`serve`: one command on one machine, and one pasted line on each other."""

import re
import signal
import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest
import redis

from explore_cluster.base.errors import InputError
from explore_cluster.fleet.local.credentials import Credentials
from explore_cluster.fleet.local.serving import serve
from explore_cluster.fleet.store.address import Address
from tests.support.hosts import Network, make_etc, skewed_clock
from tests.support.lab import items, words_of
from tests.support.secured import make_secrets
from tests.support.server import free_port
from tests.support.waiting import wait_for

URL = "EXPLORE_CLUSTER_REDIS_URL"


def start_server(lab, *words, **options):
    server = lab.start("serve", "fleet", *words, **options)
    wait_for(lambda: server.stdout.endswith("\n"), lambda: server.stderr)
    return server


def answer(client, *words):
    try:
        return client.execute_command(*words)
    except redis.ConnectionError:
        return None


def test_one_pasted_line_joins_a_host_with_a_slow_clock_over_tls(lab):
    with Network() as network:
        etc = {"/etc": make_etc(lab.folder / "etc", {})}
        hub, far = network.hub.prefix(etc), network.add_host("far").prefix(etc)
        line = start_server(lab, "--host", "0.0.0.0", prefix=hub).stdout
        url = subprocess.check_output(["sh", "-c", f"{line}printenv {URL}"], text=True).strip()
        lab.environment[URL] = url
        slow = skewed_clock(lab.folder, -3600)
        lab.start_node("far", "--accept-code", allow=None, prefix=far, environment=slow)
        corpus = lab.write("corpus", "x" * 5_000_000)
        lab.experiment(items(1), data={"corpus": corpus.name})
        by_name = {URL: url.replace("192.0.2.1", "fleet.test")}
        impostor = lab.start("status", prefix=far, environment=by_name)
        lab.run(prefix=hub)
        checks = lab.cli("doctor", "--json", prefix=far).json["checks"]

        assert url.startswith("rediss://node:")
        assert [(r["node"], r["execution_status"]) for r in lab.records()] == [("far", "ok")]
        sound = {check["name"] for check in checks if check["status"] == "ok"}
        assert {"eviction", "persistence", "password", "encryption"} <= sound
        assert "Hostname mismatch" in impostor.finish(2).stderr


def test_the_url_and_the_data_outlast_the_server_and_the_server_never_outlasts_the_command(lab):
    options = ("--port", free_port(), "--json")
    first = start_server(lab, *options)
    url = first.json["url"]
    rival = lab.start("serve", "fleet", "--port", 0)
    with Address(url).connect() as client:
        client.set("xc:kept", 1)
        with pytest.raises(redis.exceptions.NoPermissionError):
            client.flushall()
        with Address(url).without_login().connect() as guest, pytest.raises(redis.RedisError):
            guest.get("xc:kept")
        assert urlsplit(url).password not in str([words_of(each) for each in first.family()])
        first.family()[-1].kill()
        first.wait_to_say("starting it again")
        assert wait_for(lambda: answer(client, "GET", "xc:kept"), "a new server") == b"1"
        assert "already runs in" in rival.finish(2).stderr

        family = first.family()
        first.signal(signal.SIGKILL)
        second = start_server(lab, *options)

        assert url.startswith("redis://node:")
        assert (
            second.json == {"url": url} == {"url": (lab.folder / "fleet/url").read_text().strip()}
        )
        assert wait_for(lambda: answer(client, "GET", "xc:kept"), "the data") == b"1"
        assert not psutil.pid_exists(family[-1].pid)
        second.signal(signal.SIGTERM)
        second.finish(130)
        assert answer(client, "PING") is None
    assert {path.stat().st_mode & 0o077 for path in (lab.folder / "fleet").rglob("*")} == {0}


def test_a_server_that_cannot_load_its_data_says_why_and_leaves_the_data(lab):
    damaged = lab.write("fleet/redis/appendonly.aof", "not a log\r\n")

    failure = lab.cli("serve", "fleet", "--port", 0, status=1)

    assert re.search("did not start; .*server.log ends with: .*append only file", failure.stderr)
    assert [p.read_bytes() for p in damaged.parent.rglob(damaged.name)] == [b"not a log\r\n"]


@pytest.mark.parametrize(
    ("host", "advertise", "cause"),
    [
        ("localhost:7000", None, "--host localhost:7000: give a host's name or address, with no"),
        ("localhost", "a, DNS:b", "--advertise a, DNS:b: give a host's name"),
        ("localhost", None, "Address already in use; use another --port"),
    ],
)
def test_a_bad_address_is_refused_before_any_secret_is_made(
    tmp_path, monkeypatch, host, advertise, cause
):
    monkeypatch.setattr("os.umask", lambda _: 0)
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=cause):
        serve(tmp_path, host, taken.getsockname()[1], advertise, print)

    assert not (tmp_path / "private").exists()


def test_a_new_certificate_passes_strict_verification_under_the_old_authority(tmp_path):
    authority = Credentials(tmp_path).authority()
    server = Credentials(tmp_path).write_certificate(["lab.example", "2001:db8::1"])
    (tmp_path / "trusted").write_text(authority)
    verify = ["openssl", "verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", "trusted"]

    for name in (["-verify_hostname", "lab.example"], ["-verify_ip", "2001:db8::1"]):
        subprocess.run([*verify, *name, server], cwd=tmp_path, check=True)
    assert "PRIVATE" not in authority


def test_redis_py_reads_the_url_and_one_that_was_cut_short_is_refused(tmp_path):
    url = Address.of_server("::1", 7379, "node", "a/b", Credentials(tmp_path).authority()).url
    given = redis.ConnectionPool.from_url(url).connection_kwargs

    assert (given["host"], given["password"]) == ("::1", "a/b")
    assert ssl.create_default_context(cadata=given["ssl_ca_data"]).get_ca_certs()
    with pytest.raises(InputError, match="not a whole certificate; copy the URL again"):
        Address(url[:-40])


def test_its_users_have_the_rules_of_a_deployments(tmp_path):
    ours = Credentials(tmp_path / "ours").write_users()
    theirs = make_secrets(tmp_path / "theirs", "localhost") / "users.acl"

    assert re.sub(r"#\w+", "", ours.read_text()) == re.sub(r"#\w+", "", theirs.read_text())
