"""The HTTP client for an endpoint, and what it takes from the environment."""

import functools
import ipaddress
import os
import urllib.request
from urllib.parse import urlsplit

import httpx2

from explore_cluster.fleet.protocol.endpoints import Endpoint
from explore_cluster.models.errors import ModelError

_OPENAI_URL = "https://api.openai.com/v1"
_OPENAI_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_NO_KEY = "none"  # Some servers take any key, but refuse a request that has none.


def client_for(base_url: str) -> httpx2.Client:
    """It follows no redirect, which could take a key elsewhere. Raises `ModelError`."""
    proxy = proxy_variable(base_url)
    try:
        return _client(base_url, proxy and os.environ[proxy])
    except ImportError:
        remedy = "install socksio, or add the model's host to no_proxy"
        raise ModelError(
            f"a proxy variable such as {proxy} names a SOCKS proxy; {remedy}"
        ) from None
    except (ValueError, httpx2.InvalidURL):  # Its text may hold the proxy's password.
        raise ModelError(f"{proxy} should be a proxy's URL, like http://proxy:3128") from None
    except OSError as error:
        raise ModelError(f"check SSL_CERT_FILE and SSL_CERT_DIR: {error}") from None


@functools.cache
def _client(base_url: str, proxy: str | None) -> httpx2.Client:
    limits = httpx2.Limits(max_connections=None)
    # Given a transport, the library ignores the proxy variables.
    transport = None if proxy else httpx2.HTTPTransport(limits=limits)
    return httpx2.Client(transport=transport, limits=limits, follow_redirects=False)


def proxy_variable(base_url: str) -> str | None:
    """The proxy variable that applies to this URL. None for loopback, which a proxy cannot
    reach."""
    url = urlsplit(base_url)
    if _is_this_machine(url.hostname or "") or urllib.request.proxy_bypass(url.netloc):
        return None
    names = (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    return next((name for name in names if os.environ.get(name)), None)


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def headers_for(endpoint: Endpoint) -> dict[str, str]:
    """A request's headers. Those from OpenAI's variables go only to `OPENAI_BASE_URL` or OpenAI."""
    headers = {}
    if endpoint.base_url == (os.environ.get("OPENAI_BASE_URL") or _OPENAI_URL).rstrip("/"):
        given = [(header, os.environ.get(name, "")) for name, header in _OPENAI_HEADERS.items()]
        lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
        given += [line.partition(":")[::2] for line in lines]
        headers = {name.strip().lower(): value.strip() for name, value in given if value.strip()}
    if endpoint.api_key_env or "authorization" not in headers:
        headers["authorization"] = f"Bearer {endpoint.key() or _NO_KEY}"
    return headers
