"""The passwords and certificates of a server that `serve` runs."""

import hashlib
import ipaddress
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from explore_cluster.base.errors import ExploreClusterError, InputError
from explore_cluster.base.files import write_atomically

NODE_USER = "node"
# deploy/make-secrets.sh gives its users the same rules, and says why.
_RULES = {
    NODE_USER: "~xc:* &* -@all +@connection +@keyspace +@string +@hash +@list +@set +@sortedset "
    "+@stream +@pubsub +@transaction -@admin -@dangerous +eval +evalsha +script|load +info +time",
    "admin": "~* &* +@all",
}
_BEGIN_CERTIFICATE = "-----BEGIN CERTIFICATE-----"
# Only `openssl ca` can date a certificate back, for hosts whose clocks are slow.
_VALIDITY = ("-startdate", "20250101000000Z", "-days", "7300")
# From Python 3.13, a client insists on the key usages and identifiers.
_OPENSSL_CONFIG = """
[req]
distinguished_name = subject
[ca]
default_ca = signing
[signing]
database = index
serial = serial
new_certs_dir = .
default_md = sha256
policy = subject
x509_extensions = extensions
[subject]
commonName = supplied
[extensions]
subjectKeyIdentifier = hash
"""
_OF_AN_AUTHORITY = """
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
"""
_OF_A_SERVER = """
authorityKeyIdentifier = keyid
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth
subjectAltName = {names}
"""


class Credentials:
    """What a URL holds is made once and kept, so that the URL outlasts the server."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        self._authority = folder / "authority.pem"

    def password(self, user: str) -> str:
        path = self._folder / f"{user}.password"
        if not path.exists():
            write_atomically(path, f"{secrets.token_hex(24)}\n".encode())
        if password := path.read_text("utf-8-sig", "replace").strip():
            return password
        raise InputError(f"{path} is empty; remove it to get a new password")

    def write_users(self) -> Path:
        """The server's ACL file."""
        lines = ["user default off\n"]
        for user, rules in _RULES.items():
            hashed = hashlib.sha256(self.password(user).encode()).hexdigest()
            lines.append(f"user {user} on #{hashed} {rules}\n")
        write_atomically(path := self._folder / "users.acl", "".join(lines).encode())
        return path

    def authority(self) -> str:
        """The certificate that clients trust, without its key."""
        if not self._authority.exists():
            self._issue(self._authority, "Explore Cluster", _OF_AN_AUTHORITY, signer=None)
        _, begin, rest = self._authority.read_text("ascii", "replace").partition(_BEGIN_CERTIFICATE)
        if not begin:
            raise InputError(f"{self._authority} holds no certificate; remove it to get a new one")
        return begin + rest

    def write_certificate(self, hosts: Iterable[str]) -> Path:
        """A new key and certificate for these names and addresses, in one file."""
        self.authority()
        extensions = _OF_A_SERVER.format(names=", ".join(map(_alternative_name, hosts)))
        self._issue(path := self._folder / "server.pem", "server", extensions, self._authority)
        return path

    def _issue(self, path: Path, name: str, extensions: str, signer: Path | None) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder) as temporary:
            scratch = Path(temporary)
            (scratch / "config").write_text(_OPENSSL_CONFIG + extensions, "ascii")
            (scratch / "index").touch()
            _openssl(
                scratch,
                *("req", "-new", "-nodes", "-subj", f"/CN={name}", "-keyout", "key"),
                *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-out", "request"),
            )
            signing = ("-cert", str(signer)) if signer else ("-selfsign",)
            _openssl(
                scratch,
                *("ca", "-batch", "-notext", "-rand_serial", *_VALIDITY, *signing),
                *("-keyfile", str(signer or "key"), "-in", "request", "-out", "certificate"),
            )
            write_atomically(path, [(scratch / n).read_bytes() for n in ("key", "certificate")])


def _alternative_name(host: str) -> str:
    try:
        return f"IP:{ipaddress.ip_address(host)}"
    except ValueError:
        return f"DNS:{host}"


def _openssl(folder: Path, *words: str) -> None:
    if not shutil.which("openssl"):
        raise InputError("TLS needs a certificate, which openssl makes; install openssl")
    command = ["openssl", *words, "-config", "config"]
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if done.returncode:
        cause = " ".join(done.stderr.split())
        raise ExploreClusterError(f"openssl made no certificate in {folder.parent}: {cause}")
